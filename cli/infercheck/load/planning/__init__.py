"""Fits a model of the engine to measured stages, and simulates other traffic on it to size a deployment."""
