"""The user's own requests in a probe: sending, judging and shrinking them."""
