"""The `panel` job."""
