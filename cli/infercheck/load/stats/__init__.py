"""Computes the figures of a stage from its records."""
