"""Finds outages and stuck requests in the records of a stage."""
