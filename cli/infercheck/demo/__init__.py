"""A small model server with five planted faults. It shares no code with the judge, so mistakes cannot cancel out."""

from infercheck.demo.completion import MODEL
from infercheck.demo.server import DemoServer

__all__ = ["MODEL", "DemoServer"]
