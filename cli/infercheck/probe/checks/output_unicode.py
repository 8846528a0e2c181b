"""Whether multi-byte characters are decoded rightly. `stream.split-character` compares streamed with unstreamed."""

import re
from collections.abc import Iterator

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import find_marker
from infercheck.probe.cases.known_answers import generates, modes, plain_answers
from infercheck.probe.cases.rare_characters import OTHER_RARE, RARE, repeat_rare_characters
from infercheck.probe.cases.valid_requests import answer_unless_declined
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute

# These are the first two bytes of an emoji, read as Latin-1 or Windows-1252.
_MISREAD = re.compile("\u00f0[\u009f\u0178]")


def _text(route: ModelRoute, stream: bool, characters: str) -> str:
    return answer_unless_declined(repeat_rare_characters(route, stream, characters)).text


def _damage(route: ModelRoute, stream: bool, characters: str) -> str | None:
    text = _text(route, stream, characters)
    if _MISREAD.search(text):
        return "UTF-8 that was read as Latin-1"
    if find_marker(DefectKind.TOKENIZER_MARKS, text):
        return "byte tokens that were not decoded"
    # A model can write stray bytes by itself, but one that copies well does not lose every character that way.
    is_lost = "\ufffd" in text.rstrip("\ufffd") and text.replace("\ufffd", "").isascii()
    if is_lost and not stream and route.protocol.takes_messages and plain_answers(route)[0].is_right:
        return "the replacement character U+FFFD in place of every one"
    return None


@check(
    "output.unicode",
    "error",
    "Emoji and other multi-byte characters arrive damaged",
    why="Replies in English look right, while those with emoji, accents or Asian scripts are corrupted.",
    fix="Decode the bytes of all tokens together, with the model's own tokenizer. In a gateway, read bodies as UTF-8.",
    phase=Phase.ANSWERS,
    applies=lambda route: route.works and generates(route),
    harm="wrong-answer",
)
def unicode(route: ModelRoute) -> Iterator[Fault]:
    # Other routes are spared the unstreamed request, since they share the primary route's tokenizer.
    tried = modes(route) if route.is_primary else modes(route)[-1:]
    for stream in tried:
        if (damage := _damage(route, stream, RARE)) and _damage(route, stream, OTHER_RARE):
            observation = repeat_rare_characters(route, stream)
            yield Fault(observation, f'the characters "{RARE}"', damage, answer=observation.reply.text)
            return
    if all(_text(route, stream, RARE).isascii() for stream in tried):
        raise Inconclusive("the model did not repeat the rare characters")
