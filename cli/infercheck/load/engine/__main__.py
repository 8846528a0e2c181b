"""A child process: `python -m infercheck.load.engine`. It lives only as long as its standard input stays open."""

# Locust patches the standard library, which must happen before anything else imports `ssl`.
import locust  # noqa: F401

from infercheck.load.engine.process import main

main()
