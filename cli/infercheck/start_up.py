"""Shortens the start and the exit of infercheck's own processes. The API must not use this in a caller's process."""

import atexit
import gc
import sys


def trim_process() -> None:
    # httpx would load its own command line, and with it click, rich and pygments. It allows for that import to fail.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Imports make many objects and little garbage, and under load a collection stalls every stream.
    gc.set_threshold(10_000, 100, 100)
    atexit.register(gc.freeze)
