"""Passes a renewed key from the process that reads it to that machine's load processes.

A load process never runs the key's command. These messages go only through pipes, and are no `Command` or `Report`,
so they can neither cross Locust's network link nor arrive by it.
"""

import threading
from collections.abc import Callable

import msgspec

from infercheck.results.redaction import keep_secret
from infercheck.transport.renewed_key import ChangingKey

KEY_FRAME = b"key:"
"""Begins a frame about the key. Going up the pipe, the rest is the key that was refused."""


class _Update(msgspec.Struct):
    value: str
    problem: str | None
    is_answer: bool


def update_frame(key: ChangingKey, is_answer: bool = False) -> bytes:
    return KEY_FRAME + msgspec.msgpack.encode(_Update(key.value, key.problem, is_answer))


class ParentsKey(ChangingKey):
    """The key as a load process sees it. Locust has patched `threading`, so waiting holds up only one request."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self.value = ""
        self._send = send
        self._answer: threading.Event | None = None

    def take(self, frame: bytes) -> None:
        update = msgspec.msgpack.decode(frame.removeprefix(KEY_FRAME), type=_Update)
        if update.value != self.value:
            keep_secret(update.value)
        self.value, self.problem = update.value, update.problem
        if update.is_answer and self._answer:
            self._answer.set()
            self._answer = None

    def replace_refused(self, refused: str) -> bool:
        if refused == self.value:
            if self._answer is None:
                self._answer = threading.Event()
                self._send(KEY_FRAME + refused.encode())
            self._answer.wait()
        return self.value != refused
