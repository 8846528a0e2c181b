"""Client profiles: what real libraries and agents send, and how strictly they read."""
