"""Takes fingerprints, and compares them with a reference, a baseline or each other."""
