"""Sends the probe's requests, retries them, and remembers what came back."""
