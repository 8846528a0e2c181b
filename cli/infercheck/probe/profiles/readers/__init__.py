"""Reads a reply as one client would: only what it would see, and failing where it would fail. No I/O."""
