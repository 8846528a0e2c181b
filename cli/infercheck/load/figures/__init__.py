"""From the records of a run to its figures, gates and verdict."""
