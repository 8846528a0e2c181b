"""Turns a scenario's workload into requests."""
