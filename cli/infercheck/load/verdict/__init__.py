"""Checks the figures of a load run against its gates, and finds its problems and warnings."""
