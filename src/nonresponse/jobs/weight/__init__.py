"""The `weight` job."""
