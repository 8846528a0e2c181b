"""Sends a request and returns what came back, byte for byte."""
