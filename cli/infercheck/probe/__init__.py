"""Runs the checks against an endpoint and gathers findings."""
