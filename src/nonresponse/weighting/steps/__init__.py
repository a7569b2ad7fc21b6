"""The steps of a weighting pipeline."""
