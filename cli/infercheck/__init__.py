"""Find what is misconfigured in a model server, and measure how much load it takes."""

__version__ = "0.2.0"
