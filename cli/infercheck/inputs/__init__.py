"""Reads what users write: YAML files, durations and other quantities."""
