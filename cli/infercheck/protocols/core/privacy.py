"""Keeps the user's own prompts, and the replies to them, out of messages.

A request that holds such text has `Request.private`. What is said about it may use the plain words in which errors
are written, and no others. A list of words to hide could not work: an error may quote a reply that we never saw.
"""

import re
from collections.abc import Iterator
from typing import Any

from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.plain_words import PLAIN_WORDS
from infercheck.protocols.core.reply import Reply

WITHHELD = "[private text]"

_CHUNK = re.compile(r"\S+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_A-Za-z]+")
"""Also splits `BadRequestError` and `max_tokens`."""
_COUNT = re.compile(r"[(\[]?(\d{1,7}|\d{1,3},\d{3})[)\].,;:]*")
_INDEX = re.compile(r"(?<=[a-z])(\[\d{1,4}\]|\.\d{1,4}(?=[.:]))")
_QUOTED = re.compile(r"""(?<!\w)(["'])(.+?)(?:\.\.\.)?\1(?!\w)""", re.DOTALL)
_RUN_OF_WITHHELD = re.compile(rf"{re.escape(WITHHELD)}(?:\s+{re.escape(WITHHELD)})+")
_PUNCTUATION = "\"'`()[]{}.,;:"
_ECHO_WORDS = 4
"""This many words in a row that the request also has are an echo of it, however plain they are."""


def plain_opening(message: str, request: Request) -> str:
    """A server's message about a private request, up to the first word that could be private."""
    body, chunks = request.body, list(_CHUNK.finditer(message))
    if isinstance(body, dict):
        # Settings such as `max_tokens` are not private, and errors often repeat them.
        body = [value for value in body.values() if not isinstance(value, int | float)]
    # Under load this runs for each failure, so the request is not split into words.
    sent = " ".join(_texts(body)).lower()
    for index, chunk in enumerate(chunks):
        before = chunks[index - 1][0] if index else ""
        words = [each[0] for each in chunks[index : index + _ECHO_WORDS]]
        if count := _COUNT.fullmatch(chunk[0]):
            # After a colon comes what was quoted, which may be a reply. A status code is spared.
            may_show = not before.endswith(":") or before.lower() == "code:"
            may_show = may_show and not (count[1] in sent and re.search(rf"(?<!\d){count[1]}(?!\d)", sent))
        else:
            may_show = is_plain(chunk[0])
        if not may_show or (len(words) == _ECHO_WORDS and " ".join(words).lower().strip(_PUNCTUATION) in sent):
            return message[: chunk.start()] + WITHHELD
    return message


def without_private_text(sentence: str, request: Request, reply: Reply, received: bytes = b"") -> str:
    """Our own sentence about a request and its reply, less whatever it quotes of them if they are private."""
    if request.private is None:
        return sentence
    calls = [(call.name, call.arguments) for call in reply.tool_calls.values()]
    said = [reply.text, "".join(reply.reasoning), calls, reply.other_choices, reply.document]
    private = _searchable([request.body, said, received])

    def quotation(found: re.Match[str]) -> str:
        is_a_name = " " not in found[2] and is_plain(found[2])
        return WITHHELD if not is_a_name and _searchable(found[2]).strip() in private else found[0]

    def word(found: re.Match[str]) -> str:
        chunk = found[0]
        if (
            is_plain(chunk)
            or chunk in ("4xx", "5xx")
            or (_COUNT.fullmatch(chunk) and len(chunk.strip(_PUNCTUATION)) <= 3)
        ):
            return chunk
        words = _searchable(chunk).split()
        # A word that was cut short still begins a private one. An escape may stand for any character.
        is_private = "\\" in chunk or any(f" {each}" in private for each in words if each not in PLAIN_WORDS)
        return WITHHELD if is_private else chunk

    return _RUN_OF_WITHHELD.sub(WITHHELD, _CHUNK.sub(word, _QUOTED.sub(quotation, sentence)))


def shares_a_word(sentence: str, private: str) -> bool:
    """Plain words and single characters do not count."""
    words = set(_searchable(sentence).split()) & set(_searchable(private).split())
    return any(len(word) > 1 and word not in PLAIN_WORDS for word in words)


def is_plain(chunk: str) -> bool:
    return all(word.lower() in PLAIN_WORDS for word in _WORD.findall(_INDEX.sub("", chunk)))


def _searchable(value: Any) -> str:
    """The words of all the text in a JSON value, in lower case, each between two spaces."""
    return f" {' '.join(word for text in _texts(value) for word in _WORD.findall(text)).lower()} "


def _texts(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            waiting += reversed([*node.items()])
        elif isinstance(node, list | tuple):
            waiting += reversed(node)
        elif isinstance(node, bytes):
            yield node.decode(errors="replace")
        elif isinstance(node, str | int | float):
            yield str(node)
