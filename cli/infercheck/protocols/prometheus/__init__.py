"""Reads model servers' Prometheus metrics under common names."""
