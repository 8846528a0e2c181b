"""A child process: `python -m infercheck.load.engine`. It lives only as long as its standard input stays open."""

import functools
import gc
import importlib.metadata
import logging
import sys
from types import SimpleNamespace

from infercheck.start_up import trim_process


def _start() -> None:
    trim_process()
    # Standard error is the user's terminal. No filter can keep warnings out of it, since Locust turns its own back on.
    logging.captureWarnings(True)
    # These two save a fifth of the start-up: gevent would look through every installed package for plug-ins 25 times.
    gc.disable()
    importlib.metadata.entry_points = functools.cache(importlib.metadata.entry_points)  # type: ignore[assignment]
    # Locust imports its live page, and with it Flask, whether or not one is wanted. `_serve_page` imports the real one.
    sys.modules["locust.web"] = SimpleNamespace(WebUI=object)  # type: ignore[assignment]
    # Locust patches the standard library, which must happen before anything else imports `ssl`.
    import locust  # noqa: F401

    from infercheck.load.engine.process import main

    main()


_start()
