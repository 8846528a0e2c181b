"""Threads that share their caller's context variables, and so know which secrets to remove."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Generic, TypeVar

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


def all_in_parallel(work: Callable[[T], R], items: Iterable[T], width: int) -> list[R]:
    """Like `in_parallel`, but raises the first exception only once all the work has ended."""

    def settle(item: T) -> Future[R]:
        outcome: Future[R] = Future()
        try:
            outcome.set_result(work(item))
        except Exception as error:
            outcome.set_exception(error)
        return outcome

    return [outcome.result() for outcome in in_parallel(settle, items, width)]


class Background(Generic[R]):
    """Starts `work` in a thread that does not keep the process alive."""

    def __init__(self, work: Callable[[], R]) -> None:
        self._outcome: Future[R] = Future()
        self._ended = threading.Event()
        threading.Thread(target=copy_context().run, args=(self._run, work), daemon=True).start()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Returns whether the work has ended."""
        return self._ended.wait(timeout_s)

    def result(self) -> R:
        """Returns what the work returned, or raises what it raised."""
        return self._outcome.result()

    def _run(self, work: Callable[[], R]) -> None:
        try:
            self._outcome.set_result(work())
        except BaseException as error:
            self._outcome.set_exception(error)
        self._ended.set()


@contextmanager
def repeated(work: Callable[[], None], interval_s: float) -> Iterator[None]:
    """Calls `work` at intervals while the block runs. No call is under way once the block has ended."""
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(interval_s):
            work()

    running = Background(repeat)
    try:
        yield
    finally:
        stopped.set()
        running.wait()
