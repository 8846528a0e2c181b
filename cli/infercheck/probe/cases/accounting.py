"""Finds out whether each place in a conversation reaches the model, by making its text longer and counting tokens.

A long text is compared with a short one in the same place, never with its absence, because templates add default
system prompts and merge messages.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from infercheck.answers.questions import ANSWER_TOKENS, MARKER_WORDS
from infercheck.probe.cases.conversations import LAST_MESSAGE, ONE_MESSAGE, ONE_TOOL, Conversation
from infercheck.probe.cases.valid_requests import invited_tool_call
from infercheck.probe.client.ask import ask
from infercheck.probe.client.observation import Observation, written
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.request_spec import RequestSpec
from infercheck.results.redaction import redacting_logger

ADDED_WORDS = 40
_CONTROL_WORDS = 16
_TOLERANCE_WORDS = 2
# OpenAI's Responses API refuses a smaller `max_output_tokens`.
_FEWEST_TOKENS_ELSEWHERE = 16

_log = redacting_logger(__name__)


@dataclass(frozen=True)
class Discrepancy:
    place: str
    kind: Literal["lost", "repeated", "not recalled"]
    observation: Observation
    counts: tuple[int, int] | None = None
    """The prompt's tokens with the short text and with the long one."""
    answer: str | None = None
    """What the model said when asked for a word that stood in this place."""

    @property
    def expected(self) -> str:
        if self.counts is None:
            return f"the code word from {self.place}"
        return f"a prompt that grows by about {ADDED_WORDS} words when they are added to {self.place}"

    @property
    def observed(self) -> str:
        if self.counts is None:
            return f"the model recalls a code word from the last message, but not from {self.place}"
        before, after = self.counts
        change = f"stayed at {before} tokens" if before == after else f"went from {before} to {after} tokens"
        return f"with {ADDED_WORDS} more words in {self.place}, the prompt {change}"


def expressible(route: ModelRoute, conversations: tuple[Conversation, ...]) -> list[Conversation]:
    return [each for each in conversations if not each.protocols or route.protocol.name in each.protocols]


def fewest_tokens(route: ModelRoute) -> int:
    """The smallest `max_tokens` that the route takes, for requests whose answer does not matter."""
    spec = replace(ONE_MESSAGE.build(lambda _: padded_note(0)), max_tokens=1)
    return _FEWEST_TOKENS_ELSEWHERE if route.send(ONE_MESSAGE.name, spec).refused else 1


def send_briefly(route: ModelRoute, case: str, spec: RequestSpec) -> Observation:
    return route.send(case, replace(spec, max_tokens=fewest_tokens(route)))


def padded_note(words: int) -> str:
    return f"It is a{' very' * words} nice day."


def send_padded(route: ModelRoute, conversation: Conversation, words: Mapping[str, int] | None = None) -> Observation:
    """Sends the conversation with this many words added to each named place."""
    spec = conversation.build(lambda place: padded_note((words or {}).get(place, 0)))
    return send_briefly(route, conversation.name, spec)


def send_whole(route: ModelRoute, conversation: Conversation) -> Observation:
    """Sends the conversation with words added to every place. That one request clears them all on a healthy server."""
    return send_padded(route, conversation, _words_for_each_place(conversation))


def _words_for_each_place(conversation: Conversation) -> dict[str, int]:
    # The lengths differ, so that a place that is lost cannot be made up for by one that is repeated.
    return {place: 4 + 3 * number for number, place in enumerate(conversation.places)}


def _count(observation: Observation) -> int | None:
    return observation.reply.prompt_tokens if observation.ran_the_model else None


def _is_steady(route: ModelRoute, observation: Observation) -> bool:
    """Whether the request is counted the same a second time. Some servers leave cached tokens out of the count."""
    return route.once(("steady", observation), lambda: _count(route.call(observation.attempt)) == _count(observation))


def tokens_per_word(route: ModelRoute) -> float | None:
    """What one added word costs, or None if the route's counts do not follow the prompt."""
    short, long = send_padded(route, ONE_MESSAGE), send_padded(route, ONE_MESSAGE, {LAST_MESSAGE: _CONTROL_WORDS})
    before, after = _count(short), _count(long)
    if not before or not after or after - before < _CONTROL_WORDS / 2 or not _is_steady(route, long):
        return None
    return (after - before) / _CONTROL_WORDS


def is_counted(route: ModelRoute, conversation: Conversation) -> bool:
    """Whether words added to the conversation's places make the prompt longer."""
    before = _count(send_padded(route, conversation))
    after = _count(send_padded(route, conversation, dict.fromkeys(conversation.places, _CONTROL_WORDS)))
    return bool(before and after and after - before >= _CONTROL_WORDS / 2)


def discrepancies(route: ModelRoute, conversation: Conversation) -> list[Discrepancy]:
    """The places that do not reach the model exactly once. A conversation that is not answered has none."""

    def find() -> list[Discrepancy]:
        if _counts_as_on_a_sound_route(route, conversation):
            return []
        short = send_padded(route, conversation)
        if not short.ran_the_model:
            return []
        rate, before = tokens_per_word(route), _count(short)
        return list(
            _by_count(route, conversation, before, rate) if rate and before else _by_recall(route, conversation)
        )

    return route.once(("discrepancies", conversation.name), find)


def _counts_as_on_a_sound_route(route: ModelRoute, conversation: Conversation) -> bool:
    """Whether the prompt is as long as on the model's first chat route, where every place reached the model."""
    first = next((each for each in route.probed.routes if each.works and each.protocol.takes_messages), route)
    if first is route or not expressible(first, (conversation,)) or not all(map(tokens_per_word, (first, route))):
        return False
    if not send_padded(first, conversation).ran_the_model or discrepancies(first, conversation):
        return False
    count = _count(send_whole(route, conversation))
    return count is not None and count == _count(send_whole(first, conversation))


def _by_count(route: ModelRoute, conversation: Conversation, before: int, rate: float) -> Iterator[Discrepancy]:
    words = _words_for_each_place(conversation)
    together = _count(send_whole(route, conversation))
    if together and abs((together - before) / rate - sum(words.values())) <= _TOLERANCE_WORDS:
        return
    limit = route.probed.limit
    if limit and before + 2 * ADDED_WORDS * rate > limit.tokens:
        _log.debug("%s: too close to the context limit to tell a lost message from truncation", conversation.name)
        return
    for place in conversation.places:
        long = send_padded(route, conversation, {place: ADDED_WORDS})
        if (after := _count(long)) is None:
            continue
        share = (after - before) / (ADDED_WORDS * rate)
        _log.debug("%s: %.0f%% of the added words were counted", place, 100 * share)
        if 0.5 < share < 1.8 or not _is_steady(route, send_padded(route, conversation)):
            continue
        if share > 1:
            yield Discrepancy(place, "repeated", long, (before, after))
            continue
        # A gateway may estimate its counts from a part of the request, so the model's own word outranks them.
        asked, recalled = _recall(route, conversation, place, MARKER_WORDS[0])
        if not recalled:
            yield Discrepancy(place, "lost", long, (before, after), asked.reply.text or None)


def _by_recall(route: ModelRoute, conversation: Conversation) -> Iterator[Discrepancy]:
    if not can_recall(route):
        return
    for place in conversation.places:
        if all(_recall(route, conversation, place, word)[1] is False for word in MARKER_WORDS[:2]):
            asked, _ = _recall(route, conversation, place, MARKER_WORDS[0])
            yield Discrepancy(place, "not recalled", asked, answer=asked.reply.text)


def can_recall(route: ModelRoute) -> bool:
    return all(_recall(route, ONE_MESSAGE, LAST_MESSAGE, word)[1] for word in MARKER_WORDS[:2])


def _recall(route: ModelRoute, conversation: Conversation, place: str, word: str) -> tuple[Observation, bool | None]:
    """Asks for a word that stands only in this place. The verdict is None if the model gave no answer in words."""
    spec = conversation.build(lambda each: f"The code word is {word}." if each == place else padded_note(0))
    observation = ask(route, f"a code word in {place}", replace(spec, max_tokens=ANSWER_TOKENS))
    if word in written(observation).lower():
        return observation, True
    is_an_answer = observation.reply.text and not (observation.reply.tool_calls or observation.declines)
    return observation, False if is_an_answer else None


def lost_tools(route: ModelRoute) -> Discrepancy | None:
    """The evidence that the route takes tools and never shows them to the model."""
    if not tokens_per_word(route):
        return None
    lost = next((each for each in discrepancies(route, ONE_TOOL) if each.kind == "lost"), None)
    return lost if lost and not invited_tool_call(route).reply.tool_calls else None
