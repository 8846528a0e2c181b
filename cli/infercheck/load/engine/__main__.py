"""A child process: `python -m infercheck.load.engine`. It lives only as long as its standard input stays open."""

import functools
import gc
import importlib.metadata
import sys


def _start() -> None:
    # These two save a fifth of the start-up: gevent would look through every installed package for plug-ins 25 times.
    gc.disable()
    importlib.metadata.entry_points = functools.cache(importlib.metadata.entry_points)  # type: ignore[assignment]
    # httpx would load its own command line, and with it rich and pygments. It allows for that import to fail.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]

    # Locust patches the standard library, which must happen before anything else imports `ssl`.
    import locust  # noqa: F401

    from infercheck.load.engine.process import main

    main()


_start()
