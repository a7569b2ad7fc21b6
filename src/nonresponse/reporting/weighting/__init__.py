"""The weighting report."""
