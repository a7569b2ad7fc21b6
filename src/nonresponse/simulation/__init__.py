"""Simulation studies of sampling designs and of weighting methods."""
