"""The `simulate designs` job."""
