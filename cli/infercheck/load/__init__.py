"""Drives load and measures it."""
