"""Checks what replies say under load: canaries, checks of ordinary replies, and a sample of replies. No I/O."""
