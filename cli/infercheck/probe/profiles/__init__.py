"""Client profiles: what real libraries and agents send, how strictly they read, and which findings hurt them."""
