"""What the distribution means: estimates with error bars, findings, and tuning."""
