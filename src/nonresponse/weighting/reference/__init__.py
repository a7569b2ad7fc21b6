"""Weighting a sample to a reference survey or a population file."""
