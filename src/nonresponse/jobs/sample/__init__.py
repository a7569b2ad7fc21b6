"""The `sample` job."""
