"""Sends the same small requests through the target and straight to a live reference, to see what gets lost."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from infercheck.probe.cases.structured_output import COLOUR_SCHEMA
from infercheck.probe.cases.tool_definitions import WEATHER
from infercheck.probe.client.ask import room_to_reason
from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Option, RequestSpec

_PROMPT = "Invent a name for a bakery."
_TOKENS = 6
_WORDS_OF_REASONING = 20
"""Reasoning opens with the same few words at any temperature."""
_SEEDED_PROTOCOLS = ("openai-chat", "openai-completions", "llamacpp")
_STANDARD_FIELDS = (
    "usage.prompt_tokens",
    "usage.completion_tokens",
    "usage.total_tokens",
    "usage.input_tokens",
    "usage.output_tokens",
    "usage.prompt_tokens_details.cached_tokens",
    "usage.completion_tokens_details.reasoning_tokens",
    "usage.input_tokens_details.cached_tokens",
    "usage.output_tokens_details.reasoning_tokens",
    "usage.cache_read_input_tokens",
    "choices.0.finish_reason",
    "stop_reason",
)
"""The fields that clients read. A gateway is free to drop an engine's own additions, such as `timings`."""


@dataclass
class Trial:
    """Tries a parameter on one side. `last` is the request that shows how it went."""

    route: ModelRoute
    sent: list[Observation] = field(default_factory=list)

    @property
    def last(self) -> Observation:
        return self.sent[-1]

    def send(
        self,
        case: str,
        options: dict[Option, Any] | None = None,
        fresh: bool = False,
        reads: bool = True,
        **changes: Any,
    ) -> Observation:
        """`reads` is false where the answer's text does not matter, so that the model needs no room to reason."""
        options = self.route.accepted(Option.TEMPERATURE) | (options or {})
        spec = replace(RequestSpec(_PROMPT, _TOKENS, options=options), **changes)
        route = self.route
        if reads:
            spec = replace(spec, max_tokens=spec.max_tokens + (room_to_reason(route) or 0))
        self.sent.append(route.call(route.attempt(case, spec)) if fresh else route.send(case, spec))
        return self.last

    def plain(self) -> Observation:
        return self.send("a valid request")


Works = Callable[[Trial], bool | None]
"""Whether a parameter had its effect. None if that could not be seen."""


def _max_tokens(trial: Trial) -> bool | None:
    reply = trial.send("max_tokens 2", reads=False, max_tokens=2).reply
    most = max(2, trial.route.model.dialect.least_max_tokens) + 1
    return reply.ok and (reply.output_tokens or len(reply.text.split())) <= most


def _stop(trial: Trial) -> bool | None:
    words = trial.plain().reply.text.split()
    if len(words) < 3 or not trial.plain().reply.ok:
        return None
    observation = trial.send("a stop string", {Option.STOP: [words[1]]})
    return observation.ran_the_model and not observation.reply.text.startswith(trial.sent[0].reply.text)


def _temperature(trial: Trial) -> bool | None:
    """A server's default may be greedy or not, so a high temperature has to vary, and 0 has to repeat."""
    hot = [trial.send("temperature 1.5", {Option.TEMPERATURE: 1.5}, fresh=True).reply for _ in range(3)]
    if not all(each.ok for each in hot):
        return None
    if len({(*each.reasoning, each.text) for each in hot}) == 1 and hot[0].text:
        return None if hot[0].text != trial.plain().reply.text else _stays_greedy(trial)
    return _distinct([trial.send("temperature 0", fresh=True).reply for _ in range(4)]) <= 2


def _distinct(replies: list[Reply]) -> int:
    """Counts by the openings, since batching noise sends any long text another way sooner or later."""
    thoughts = {"".join(each.reasoning) for each in replies}
    texts = thoughts if len(thoughts) > 1 else {each.text for each in replies}
    words = _WORDS_OF_REASONING if len(thoughts) > 1 else _TOKENS
    return len({tuple(text.split()[:words]) for text in texts})


def _stays_greedy(trial: Trial) -> bool | None:
    """A response cache also repeats itself, so this asks with a prompt that is new."""
    prompt = "Write the first line of a poem."
    greedy = trial.send("temperature 0", prompt=prompt).reply.text
    return trial.send("temperature 2", {Option.TEMPERATURE: 2.0}, prompt=prompt).reply.text != greedy


def _seed(trial: Trial) -> bool | None:
    if trial.route.protocol.name not in _SEEDED_PROTOCOLS:
        return None
    hot = {Option.TEMPERATURE: 1.5}
    replies = [trial.send("the same seed, repeated", hot, True, extra={"seed": 7}).reply for _ in range(4)]
    # Batching noise may tip one sample of a seeded request.
    return trial.last.ran_the_model and _distinct(replies) <= 2


def _logprobs(trial: Trial) -> bool | None:
    return any(trial.send("logprobs with 2 alternatives", {Option.LOGPROBS: 2}, max_tokens=2).reply.logprob_counts)


def _choices(trial: Trial) -> bool | None:
    options = {Option.CHOICES: 2, Option.TEMPERATURE: 1.0}
    reply = trial.send("n 2", options, reads=False, max_tokens=2).reply
    return reply.choices > 1


def _json_schema(trial: Trial) -> bool | None:
    observation = trial.send("a JSON schema", {Option.JSON_SCHEMA: COLOUR_SCHEMA})
    text = observation.reply.text.strip()
    return text.startswith("{") if text or observation.refused else None


def _tools(trial: Trial) -> bool | None:
    before = trial.plain().reply.prompt_tokens
    observation = trial.send("a tool", {Option.TOOLS: (WEATHER,)}, reads=False, max_tokens=2)
    after = observation.reply.prompt_tokens
    if observation.refused:
        return False
    return after > before if before and after else None


def _stream_usage(trial: Trial) -> bool | None:
    observation = trial.send("include_usage", {Option.USAGE: True}, reads=False, max_tokens=2, stream=True)
    return bool(observation.reply.output_tokens) if observation.reply.ok or observation.refused else None


def _dimensions(trial: Trial) -> bool | None:
    return [len(each) for each in trial.send("dimensions 8", {Option.DIMENSIONS: 8}).reply.vectors] == [8]


PARAMETERS: dict[str, tuple[Option, Works]] = {
    "max_tokens": (Option.TEMPERATURE, _max_tokens),
    "temperature": (Option.TEMPERATURE, _temperature),
    "seed": (Option.TEMPERATURE, _seed),
    "stop": (Option.STOP, _stop),
    "logprobs": (Option.LOGPROBS, _logprobs),
    "n": (Option.CHOICES, _choices),
    "response_format": (Option.JSON_SCHEMA, _json_schema),
    "tools": (Option.TOOLS, _tools),
    "stream_options": (Option.USAGE, _stream_usage),
    "dimensions": (Option.DIMENSIONS, _dimensions),
}
"""Each is tried where the protocol can express the option."""


def lost_parameters(route: ModelRoute, direct: ModelRoute) -> Iterator[tuple[str, Observation]]:
    """The reference is asked only about those that did not work on the target."""
    for name, (option, works) in PARAMETERS.items():
        if option in route.protocol.options:
            through = Trial(route)
            if works(through) is False and not through.last.failed and works(Trial(direct)):
                yield name, through.last


def lost_fields(route: ModelRoute, direct: ModelRoute) -> tuple[list[str], Observation]:
    through, straight = Trial(route).plain(), Trial(direct).plain()
    if not (through.ran_the_model and straight.reply.ok):
        return [], through
    lost = [
        f"`{path}`"
        for path in _STANDARD_FIELDS
        if _has(straight.reply.document, path) and not _has(through.reply.document, path)
    ]
    if straight.reply.reasoning and not through.reply.reasoning:
        lost.append("the reasoning")
    return lost, through


def _has(document: Any, path: str) -> bool:
    """A count of zero is as good as none, and some gateways leave it out."""
    return get_field(document, path) not in (ABSENT, None, 0)
