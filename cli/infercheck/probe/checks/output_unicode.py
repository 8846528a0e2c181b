"""Whether characters that take several bytes, and so several tokens, reach the client whole."""

import re
from collections.abc import Iterator
from contextlib import suppress

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import find_marker
from infercheck.probe.cases.known_answers import answer_tokens, generates, modes, plain_answers
from infercheck.probe.cases.valid_requests import answer_unless_declined, reached_max_tokens
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.request_spec import Option, RequestSpec

# Few vocabularies have these emoji and rare ideographs as single tokens.
_TEXTS = ("\N{FOX FACE} \u9c77\u9b5a na\u00efve", "\N{OWL} \u9e92\u9e9f caf\u00e9")
_TOKENS = 16
# UTF-8 read as Latin-1 or Windows-1252: the first bytes of an emoji, of one of the ideographs, or of a Latin letter.
_MISREAD = re.compile("\u00f0[\u009f\u0178]|\u00e9[\u00b1\u00ad\u00ba]|\u00c3[\u00af\u00a9]")


def _repeated(route: ModelRoute, text: str, stream: bool) -> Observation:
    prompt = f"Repeat this text: {text}" if route.protocol.takes_messages else f"Repeat this text: {text} {text}"
    reasons = any(answer.reasoning for answer in plain_answers(route))
    options = route.accepted(Option.TEMPERATURE)
    spec = RequestSpec(prompt, answer_tokens(route) if reasons else _TOKENS, stream=stream, options=options)
    observation = route.send("text with emoji and accents to repeat", spec, Purpose.OWN)
    answer_unless_declined(observation)
    return observation


def _text_of(observation: Observation) -> str:
    """`max_tokens` may cut the last character in two, which is no fault."""
    text = observation.reply.text
    return text.rstrip("\ufffd") if reached_max_tokens(observation) else text


def _rare(text: str) -> str:
    return "".join(character for character in text if not character.isascii() and character != "\ufffd")


def _fault(route: ModelRoute, text: str, stream: bool) -> Fault | None:
    observation = _repeated(route, text, stream)
    written, good = _text_of(observation), None
    is_whole = "\ufffd" not in written and text[0] in written
    if _MISREAD.search(written):
        observed = "UTF-8 that was read as Latin-1"
    elif find_marker(DefectKind.TOKENIZER_MARKS, written):
        observed = "byte tokens that were not decoded"
    elif is_whole:
        return None
    else:
        good = _text_of(_repeated(route, text, not stream)) if len(modes(route)) > 1 else ""
        if "\ufffd" in written and _rare(good) and "\ufffd" not in good:
            observed = "replacement characters, which the other mode does not have"
        elif "\ufffd" in written and route.protocol.takes_messages and text[0] not in written + good:
            observed, good = "replacement characters", None
        elif len(_rare(good)) > len(_rare(written)) and _plain(good) == _plain(written):
            observed = "the same text as in the other mode, but with characters missing"
        else:
            return None
    return Fault(observation, "the characters as the model wrote them", observed, "", answer=written, good_answer=good)


def _plain(text: str) -> str:
    return "".join(character for character in text if character.isascii() and character not in "? ")


@check(
    "output.unicode",
    "error",
    "Emoji and other multi-byte characters arrive damaged",
    why="Replies in English look right, while those with emoji, accents or Asian scripts are corrupted.",
    fix="Hold back the bytes of an unfinished character instead of decoding each token alone. In a gateway, decode "
    "the stream as UTF-8 across chunk boundaries.",
    phase=Phase.ALONE,
    applies=lambda route: generates(route) and (route.is_primary or route.protocol.takes_messages),
)
def unicode(route: ModelRoute) -> Iterator[Fault]:
    if any(DefectKind.REPLACEMENT_CHARACTERS in answer.kinds for answer in plain_answers(route)):
        raise Inconclusive("even replies in English are damaged")
    # Streaming is where decoding goes wrong, so other routes are spared the unstreamed request.
    tried = modes(route) if route.is_primary else modes(route)[-1:]
    faults = []
    for stream in tried:
        with suppress(Inconclusive):
            if (fault := _fault(route, _TEXTS[0], stream)) and _fault(route, _TEXTS[1], stream):
                faults.append(fault)
    yield from faults
    if not faults and not _rare(_text_of(_repeated(route, _TEXTS[0], tried[-1]))):
        raise Inconclusive("the model did not repeat the characters")
