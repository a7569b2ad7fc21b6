"""The `impute` job."""
