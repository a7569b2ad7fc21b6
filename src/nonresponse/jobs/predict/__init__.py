"""The `predict` job."""
