"""Runs a scenario from the command's process: the preflight, each stage in turn, and the recovery check."""
