"""`diagnose`, and the `Diagnosis` that it gives."""
