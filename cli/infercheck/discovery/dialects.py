"""Learns a server's dialect from what it answers to a small valid request. Both commands use this.

The wording of a refusal only decides what is tried first. A change is kept only if the request then works.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from infercheck.answers.reasoning import LEAST_ROOM, MOST_ROOM
from infercheck.protocols.core.dialect import MAX_TOKENS_NAMES, Dialect
from infercheck.protocols.core.error_bodies import message_of
from infercheck.protocols.core.exchange import Exchange
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.results.redaction import redacting_logger

_log = redacting_logger(__name__)

_USUAL_MINIMUM = 16
_LONGEST_REFUSAL_BYTES = 4000

_ABOUT_MAX_TOKENS = re.compile(
    r"max(imum)?[_ -]?([a-z]+[_ -]?)?tokens?|(output|completion)[_ -](tokens?|length|limit)|token (limit|budget)"
    r"|\bn(um)?_predict",
    re.IGNORECASE,
)
_UNKNOWN_PARAMETER = re.compile(
    r"unsupported|not (be )?(supported|allowed|permitted|accepted|recogni)|unknown|unrecogni|unexpected|deprecated"
    r"|no longer|instead|forbidden|renamed|replaced",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"(?P<above>(?:greater than|more than|larger than|above|exceed|>) ?)?(?<![\w.-])(?P<number>\d{1,4})\b"
)
_WANTS_MORE = re.compile(r"higher|larger|increase|raise|minimum|too (small|low|few|short)", re.IGNORECASE)


def refuses_max_tokens(protocol: Protocol, exchange: Exchange) -> bool:
    is_refusal = exchange.status in (400, 422) and protocol.max_tokens_field is not None
    return is_refusal and _ABOUT_MAX_TOKENS.search(_words_of(exchange)) is not None


def learn_from_refusal(
    protocol: Protocol,
    dialect: Dialect,
    refusal: Exchange,
    send: Callable[[Dialect], Exchange],
    may_rename: bool = True,
) -> Dialect | None:
    """The dialect in which the refused request works, if there is one. `send` repeats the request in a dialect.

    Each change is tried once, and the last request sent is the one that worked.
    """
    tried: list[dict[str, Any]] = []
    while refuses_max_tokens(protocol, refusal):
        changes = _changes(protocol, refusal, may_rename and not dialect.max_tokens_name)
        if (change := next((each for each in changes if each not in tried), None)) is None:
            break
        tried.append(change)
        exchange = send(changed := replace(dialect, **change))
        _log.debug("%s refused the request; with %s it got %s", protocol.label, change, exchange.status_name)
        if exchange.succeeded:
            return changed
        if refuses_max_tokens(protocol, exchange) and _complaint(exchange) != _complaint(refusal):
            dialect, refusal = changed, exchange
    return None


def hides_its_thinking(protocol: Protocol, reply: Reply) -> bool:
    """Whether `max_tokens` was used up before anything showed."""
    ran_out = reply.finish is Finish.LENGTH or (reply.ok and reply.declares_reasoning)
    return protocol.task is Task.GENERATE and ran_out and not reply.has_output and not reply.error_form


def learn_thinking_room(dialect: Dialect, most_tokens: float, send: Callable[[Dialect], Reply]) -> Dialect | None:
    """The dialect with enough room for an answer to show, if `most_tokens` is enough."""
    for room in (LEAST_ROOM, MOST_ROOM):
        reply = send(roomy := replace(dialect, thinking_room=int(min(room, most_tokens))))
        if reply.ok and reply.has_output:
            return roomy
        if room >= most_tokens or reply.finish is not Finish.LENGTH:
            break
    return None


def _changes(protocol: Protocol, refusal: Exchange, may_rename: bool) -> Iterator[dict[str, Any]]:
    """The likeliest first. A new name is the last guess, since a server that ignores it would write without a limit."""
    words, sent = _words_of(refusal), protocol.max_tokens_in(refusal.request) or 1
    usual = (protocol.max_tokens_field or "").rpartition(".")[2]
    others = [name for name in MAX_TOKENS_NAMES if name != usual]
    named = [name for name in others if name in words]
    guessed = others[:1] if protocol.listing == "openai" and usual == "max_tokens" else []
    renames = [{"max_tokens_name": name} for name in (named or guessed)[:1] if may_rename]
    numbers = _NUMBER.finditer(message_of(refusal.body[:_LONGEST_REFUSAL_BYTES]))
    stated = (int(each["number"]) + bool(each["above"]) for each in numbers if int(each["number"]) != refusal.status)
    if least := min((each for each in stated if sent < each <= MOST_ROOM), default=None):
        yield {"least_max_tokens": least}
    if _UNKNOWN_PARAMETER.search(words) and (named or not least) and not _WANTS_MORE.search(words):
        yield from renames
    if sent < _USUAL_MINIMUM:
        yield {"least_max_tokens": _USUAL_MINIMUM}
    if sent < LEAST_ROOM and _WANTS_MORE.search(words):
        yield {"least_max_tokens": LEAST_ROOM}
    yield from renames


def _words_of(exchange: Exchange) -> str:
    """The whole body is included, because many servers name the parameter in a field beside the message."""
    body = exchange.body[:_LONGEST_REFUSAL_BYTES]
    return f"{message_of(body)} {body.decode(errors='replace')}"


def _complaint(exchange: Exchange) -> str:
    """The message without the numbers and ids, which differ between two refusals for the same reason."""
    return re.sub(r"\w*\d\w*", "", message_of(exchange.body[:_LONGEST_REFUSAL_BYTES]))
