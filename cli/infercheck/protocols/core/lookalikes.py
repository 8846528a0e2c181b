"""Reads a run of events that differ from an earlier one only in their text, as nearly all of a stream's do."""

from itertools import repeat, takewhile
from operator import eq, itemgetter

import msgspec

from infercheck.protocols.core.error_bodies import PARSE_ERRORS

_decode_strings = msgspec.json.Decoder(list[str]).decode


def texts_of_lookalikes(model: bytes, text: str, events: list[bytes]) -> list[str]:
    """`model` is a JSON event that holds `text`. Returns the text in its place in each of the leading `events`.

    Every other byte of them is compared with the model's, so whatever was judged of it holds for them.
    """
    quoted = msgspec.json.encode(text)
    if (at := model.find(quoted)) < 0 or at != model.rfind(quoted):
        return []
    before, after = model[: at + 1], model[at + len(quoted) - 1 :]
    texts = list(map(itemgetter(slice(len(before), -len(after))), events))
    if before + (after + before).join(texts) + after != b"".join(events):
        rebuilt = map(bytes.join, texts, repeat((before, after)))
        del texts[sum(takewhile(bool, map(eq, rebuilt, events))) :]
    try:
        # No string can hold a line break, so equal counts show that each event has exactly one string here.
        decoded = _decode_strings(b'["%b"]' % b'"\n,"'.join(texts))
    except PARSE_ERRORS:
        return []
    if len(decoded) != len(texts):
        return []
    return decoded if all(decoded) else decoded[: decoded.index("")]
