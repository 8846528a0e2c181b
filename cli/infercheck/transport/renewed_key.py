"""An API key that is replaced while a run goes on."""

import base64
import json
import threading
import time
from collections.abc import Callable
from typing import Self

from infercheck.errors import InputError
from infercheck.results.redaction import redacting_logger
from infercheck.threads import Background
from infercheck.transport.key_source import KeySource

KEY_REFUSALS = (401, 402, 403)
"""The statuses that an expired, revoked or used-up key gets."""

EXPIRED_HINT = (
    "Check whether the key has expired or used up its quota. For a token that expires, use --api-key-file or "
    "--api-key-command."
)

_GRACE_S = 2.0
"""How long the source may lag behind the server before a refusal stands."""
_SHORTEST_LIFE_S = 1.0
"""A key that is refused sooner than this after it replaced a refused one has not expired."""

_log = redacting_logger(__name__)


class ChangingKey:
    """What an endpoint holds in place of a fixed key."""

    value: str
    problem: str | None = None
    """Why the latest attempt to read the key failed."""

    def replace_refused(self, refused: str) -> bool:
        """Waits briefly for a key other than this one, and returns whether there is one."""
        raise NotImplementedError


class RenewedKey(ChangingKey):
    """Only a background thread reads the source again: ahead of expiry, and when the server refuses the key."""

    def __init__(self, source: KeySource) -> None:
        self.value = source.read()
        self._source = source
        self._listeners: list[Callable[[], None]] = []
        self._changed = threading.Condition()
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._awaited: str | None = None
        """The refused key for which callers are waiting now."""
        self._given_up: str | None = None
        self._replaced_at = -_SHORTEST_LIFE_S
        if source.can_repeat:
            Background(self._keep_fresh)
        else:
            self._closed.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._wanted.set()
        with self._changed:
            self._changed.notify_all()

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def replace_refused(self, refused: str) -> bool:
        with self._changed:
            if refused == self.value and time.monotonic() - self._replaced_at >= _SHORTEST_LIFE_S:
                # Each key is waited for once, so that a server's own refusals do not slow every request.
                if refused != self._given_up:
                    self._awaited = refused
                self._wanted.set()
                self._changed.wait_for(lambda: self._awaited != refused or self._closed.is_set())
            return self.value != refused

    def _keep_fresh(self) -> None:
        while True:
            self._wanted.wait(self._interval_s())
            if self._closed.is_set():
                return
            self._wanted.clear()
            give_up_at = time.monotonic() + _GRACE_S
            self._read()
            while self._awaited == self.value and time.monotonic() < give_up_at:
                if self._closed.wait(self._source.retry_s):
                    return
                self._read()
            with self._changed:
                if self._awaited == self.value:
                    self._given_up = self.value
                elif self._awaited:
                    self._replaced_at = time.monotonic()
                self._awaited = None
                self._changed.notify_all()
            self._closed.wait(self._source.retry_s)

    def _read(self) -> None:
        before = self.value, self.problem
        try:
            self.value, self.problem = self._source.read(), None
        except (InputError, OSError) as error:
            # The key in hand may have a long time left, so this matters only if it is refused.
            self.problem = str(error)
        if (self.value, self.problem) != before:
            _log.debug("%s", self.problem or f"{self._source.flag} gave a new key")
            for listener in self._listeners:
                listener()

    def _interval_s(self) -> float:
        left_s = _seconds_left(self.value)
        return self._source.interval_s if left_s is None else min(self._source.interval_s, left_s / 2)


def _seconds_left(key: str) -> float | None:
    """A JSON Web Token states when it expires. None for any other key, or one that has expired by our clock."""
    try:
        _, claims, _ = key.split(".")
        left_s = float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"]) - time.time()
    except (ValueError, LookupError, TypeError):
        return None
    return left_s if left_s > 0 else None


def expired_hint(key: ChangingKey | None) -> str:
    if key is None:
        return EXPIRED_HINT
    if key.problem:
        return f"No new key could be read: {key.problem}."
    return "The file or command gave no working key in time. It must give a new one before the old one expires."
