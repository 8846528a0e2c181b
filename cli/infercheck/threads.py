"""Threads that share their caller's context variables, and so know which secrets to remove."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T], width: int) -> list[R]:
    """Calls `work` on each item, `width` at a time, and returns the results in order."""
    context, pool = copy_context(), ThreadPoolExecutor(width)
    try:
        return list(pool.map(lambda item: context.copy().run(work, item), items))
    finally:
        # After an interrupt, requests in flight are not waited for.
        pool.shutdown(wait=False, cancel_futures=True)
