"""The `estimate` job."""
