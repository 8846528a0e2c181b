"""The small valid requests that several checks look at."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infercheck.probe.check import Fault
from infercheck.probe.surface import Surface
from infercheck.probe.traffic import Stopped
from infercheck.probe.trial import Declined, Inconclusive, Purpose, Trial, answer_or_inconclusive
from infercheck.protocols.ask import Ask, Option, Tool
from infercheck.protocols.base import Task
from infercheck.protocols.reply import Finish, Flaw, Reply

GREEDY_CAP = 16
LONG_ANSWER_PROMPTS = (
    "Write a long story about a lighthouse keeper. Once upon a time there was",
    "Explain at length how bread is made. The first thing that a baker does is",
)

WEATHER_TOOL = Tool(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string", "enum": ["Oslo", "Lima"]}}, "required": ["city"]},
)
WEATHER_PROMPT = "Call get_weather to find the weather in Oslo."
TOOL_CAP = 40
_CAP_FOR_REASONING = 192


def streams_text(surface: Surface) -> bool:
    return surface.works and surface.protocol.streams and surface.protocol.task is Task.GENERATE


def cap_of(trial: Trial) -> int:
    return trial.attempt.ask.max_tokens if trial.attempt.ask else 0


def options_of(trial: Trial) -> Mapping[Option, Any]:
    return trial.attempt.ask.options if trial.attempt.ask else {}


def written(trial: Trial) -> str:
    """All that the model wrote, reasoning included. Some servers put the prompt before it."""
    prompt = trial.attempt.ask.prompt if trial.attempt.ask else ""
    return "".join(trial.reply.reasoning) + trial.reply.text.removeprefix(prompt)


def reached_cap(trial: Trial) -> bool:
    """By the counts too, since the finish reason may be wrong."""
    reply = trial.reply
    return reply.finish is Finish.LENGTH or (reply.output_tokens or len(reply.output_times)) >= cap_of(trial)


def answer_unless_declined(trial: Trial) -> Reply:
    if trial.refused:
        raise Declined(f"{trial.case}: refused with {trial.exchange.status_name}")
    return answer_or_inconclusive(trial)


def ask_past_reasoning(surface: Surface, case: str, ask: Ask) -> Trial:
    """If reasoning uses up the cap, asks again with more room; on one route only, as that is costly."""
    trial = surface.ask(case, ask)
    if surface.leads and trial.reply.ok and reached_cap(trial) and trial.reply.first_answer_at is None:
        return surface.ask(case, replace(ask, max_tokens=_CAP_FOR_REASONING))
    return trial


def everyday_requests(surface: Surface) -> list[Trial]:
    """Make sure that the route's plain uses have been tried, and give every valid request sent so far."""
    with suppress(Stopped, Inconclusive):
        if surface.works and surface.protocol.streams:
            surface.streamed_baseline()
        if surface.works and surface.protocol.task is Task.GENERATE:
            for stream in (surface.protocol.streams, False):
                surface.ask("a cap of 3 tokens", surface.small(3, stream=stream))
    return surface.sent(Purpose.VALID)


def greedy(surface: Surface, stream: bool = False, prompt: str = LONG_ANSWER_PROMPTS[0]) -> Trial:
    options = surface.accepted(Option.TEMPERATURE, *[Option.USAGE] * stream)
    return surface.ask("a greedy answer", surface.small(GREEDY_CAP, prompt=prompt, stream=stream, options=options))


def two_choices(surface: Surface) -> Trial:
    options = {Option.CHOICES: 2, **surface.accepted(Option.USAGE)}
    return surface.ask("two choices", surface.small(3, stream=surface.protocol.streams, options=options))


def forced_tool_call(surface: Surface) -> Trial:
    options = {Option.TOOL: WEATHER_TOOL, Option.TOOL_CHOICE: "named", **surface.accepted(Option.TEMPERATURE)}
    ask = surface.small(TOOL_CAP, prompt="Say hello.", stream=surface.protocol.streams, options=options)
    return ask_past_reasoning(surface, "a forced tool call", ask)


def any_tool_call(surface: Surface) -> Trial:
    """Forced if the server can force one, and otherwise only invited."""
    if Option.TOOL_CHOICE in surface.protocol.options and (forced := forced_tool_call(surface)).reply.tool_calls:
        return forced
    options = {Option.TOOL: WEATHER_TOOL, **surface.accepted(Option.TEMPERATURE)}
    ask = surface.small(TOOL_CAP, prompt=WEATHER_PROMPT, stream=surface.protocol.streams, options=options)
    return surface.ask("a tool call", ask)


def flawed(surface: Surface, flaw: Flaw, expected: str, streamed: bool) -> Iterator[Fault]:
    """A fault for each answer, of the given mode, in which the protocol's reader noticed this flaw."""
    sent = [trial for trial in everyday_requests(surface) if trial.streamed == streamed]
    answered = [trial for trial in sent if trial.exchange.succeeded]
    if sent and not answered:
        reason = Declined if all(trial.refused for trial in sent) else Inconclusive
        raise reason(f"no {'streamed' if streamed else 'unstreamed'} request was answered")
    for trial in answered:
        details = [anomaly.detail for anomaly in trial.reply.anomalies if anomaly.flaw is flaw]
        if details and not trial.hid_an_error:
            yield Fault(trial, expected, "; ".join(details[:6]))
