"""Term selection for linear models."""
