"""What every API call does on its way in and out: it gets its own secrets, and lets none of them out."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar

from infercheck.errors import InfercheckError, own_failure
from infercheck.results.events import Event, Listener
from infercheck.results.redaction import redact, secret_scope

T = TypeVar("T")


class _ListenerFailed(BaseException):
    """Carries the caller's own exception past the handlers that would report it as a failed check."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def api_call(progress: Listener | None = None) -> Iterator[Listener]:
    """Gives the listener for the call's events. It may be called from any thread, and passes on one at a time."""
    turn, ended = threading.Lock(), threading.Event()

    def emit(event: Event) -> None:
        with turn:
            # A request that was abandoned after Ctrl-C may end after the call has.
            if progress and not ended.is_set():
                try:
                    progress(without_secrets(event))
                except Exception as error:
                    raise _ListenerFailed(error) from None

    with secret_scope():
        try:
            yield emit
        except _ListenerFailed as failed:
            raise failed.error from None
        except Exception as raised:
            error = raised if isinstance(raised, InfercheckError) else own_failure(raised)
            error.message, error.hint = without_secrets(error.message), without_secrets(error.hint)
            error.args = (error.with_hint,)
            # The exception that caused it may quote a key, and a traceback would show that.
            raise error from None
        finally:
            ended.set()


def without_secrets(value: T) -> T:
    """A copy of a result, an event or a text. Lone surrogates are escaped too, since no file could hold them."""
    from pydantic import BaseModel

    def clean(node: Any) -> Any:
        if isinstance(node, str):
            text = redact(node).encode(errors="backslashreplace").decode()
            return node if text == node else text
        if isinstance(node, BaseModel):
            return node.model_copy(update={name: clean(field) for name, field in node})
        if isinstance(node, Event):
            return replace(node, **{field.name: clean(getattr(node, field.name)) for field in fields(node)})
        if isinstance(node, dict):
            return {clean(key): clean(item) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return type(node)(map(clean, node))
        return node

    cleaned: T = clean(value)
    return cleaned
