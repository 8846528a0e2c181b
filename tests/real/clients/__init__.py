"""Runs the real client libraries against a server, to hold the probe's client rows to what happens to them."""
