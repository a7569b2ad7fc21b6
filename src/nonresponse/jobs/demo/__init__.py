"""The `demo` job."""
