"""Simulated surveys, panels, call records and expert answers."""
