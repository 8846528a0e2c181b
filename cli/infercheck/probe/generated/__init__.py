"""Generates requests from named features, judges the replies, and shrinks what fails."""
