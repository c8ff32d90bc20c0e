"""From a prior and data to predictions."""
