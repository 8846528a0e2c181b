"""Fingerprints of a model: the fixed inputs, and how far two sets of answers to them lie apart."""
