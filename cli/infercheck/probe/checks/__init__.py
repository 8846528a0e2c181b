"""The checks, in files named after their family. `probe/registry.py` lists the files."""
