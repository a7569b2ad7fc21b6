"""The `simulate weighting` job."""
