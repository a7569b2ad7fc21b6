"""Samples whose rows are persons, and whose cases are their households."""
