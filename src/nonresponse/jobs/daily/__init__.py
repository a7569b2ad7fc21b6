"""The `daily` job."""
