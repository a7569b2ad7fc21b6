"""Tests weighting methods on a population whose response is simulated."""
