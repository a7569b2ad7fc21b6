"""The `compare` job."""
