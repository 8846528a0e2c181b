"""Judges what a reply says, for both commands. Nothing here does I/O or knows a protocol."""
