"""Whether a parameter that is accepted is also honoured. Refusing one is honest, and passes."""

import math
from collections.abc import Iterator
from typing import Any

from infercheck.probe.check import Fault, Phase, Remark, check, does, offers
from infercheck.probe.samples import (
    GREEDY_CAP,
    LONG_ANSWER_PROMPTS,
    TOOL_CAP,
    WEATHER_PROMPT,
    WEATHER_TOOL,
    everyday_requests,
    forced_tool_call,
    greedy,
    two_choices,
)
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Trial, answer_or_inconclusive, quoted
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.protocols.error_bodies import parse_or_none
from infercheck.protocols.exchange import Ending
from infercheck.protocols.reply import Finish

_HONOUR_OR_REFUSE = "Honour the parameter, or refuse it with a 400. Check that no gateway drops it on the way."
_JSON_CAP = 32
_SCHEMA = {
    "type": "object",
    "properties": {"colour": {"type": "string", "enum": ["red", "blue"]}},
    "required": ["colour"],
    "additionalProperties": False,
}


def _with(surface: Surface, case: str, option: Option, value: Any, cap: int = 3, **changes: Any) -> Trial:
    options = {option: value, **changes.pop("options", {})}
    return surface.ask(case, surface.small(cap, options=options, **changes))


def _declined(trial: Trial) -> Remark:
    return Remark(f"refused with {trial.exchange.status_name}")


def _past_the_cap(trial: Trial) -> str | None:
    """Two signs must agree, or wrong usage and a chatty tokenizer would each be taken for an ignored cap."""
    assert trial.attempt.ask
    reply, cap = trial.reply, trial.attempt.ask.max_tokens
    words = len(reply.text.split())
    if trial.exchange.ending is Ending.LEFT and words > cap:
        return f"still writing after {len(reply.output_times)} events"
    if words > cap and (reply.output_tokens or 0) > (cap + 1) * max(len(reply.finishes), 1):
        return f"{reply.output_tokens} tokens"
    return f"{words} words" if words > 2 * cap + 2 else None


@check(
    "parameter.max-tokens",
    "error",
    "The token cap is ignored",
    why="Cost and latency have no bound, and one request can hold a slot until the context is full.",
    fix=_HONOUR_OR_REFUSE,
    phase=Phase.REVIEW,
    level="gentle",
    applies=does(Task.GENERATE),
)
def max_tokens(surface: Surface) -> Iterator[Fault]:
    for trial in everyday_requests(surface):
        ask = trial.attempt.ask
        if ask and trial.answered and Option.OTHER_CAP_NAME not in ask.options and (excess := _past_the_cap(trial)):
            if not surface.protocol.reports_usage:
                raise Inconclusive("the model defines this route's parameters, and may repeat the prompt in its answer")
            yield Fault(trial, f"at most {ask.max_tokens} tokens", excess, cause="")


@check(
    "parameter.max-completion-tokens",
    "error",
    "`max_completion_tokens` is ignored",
    why="Current OpenAI clients send the cap under this name only, so their requests have no cap at all.",
    fix=_HONOUR_OR_REFUSE,
    applies=offers(Option.OTHER_CAP_NAME),
)
def max_completion_tokens(surface: Surface) -> Iterator[Fault | Remark]:
    # Streamed, so that we can leave if there is no cap.
    changes = {"prompt": LONG_ANSWER_PROMPTS[0], "stream": True, "options": surface.accepted(Option.USAGE)}
    trial = _with(surface, "max_completion_tokens 3", Option.OTHER_CAP_NAME, True, 3, **changes)
    if trial.refused:
        yield _declined(trial)
    elif trial.answered and (excess := _past_the_cap(trial)):
        yield Fault(trial, "at most 3 tokens", excess, cause="")
    else:
        answer_or_inconclusive(trial)


def _stopped(surface: Surface, stream: bool) -> tuple[Trial, str]:
    """Asks again with a stop string cut from the model's own answer, across words so that it spans tokens."""
    text = answer_or_inconclusive(greedy(surface)).text
    words = text.split(" ")
    spans = (" ".join(words[start : start + 3])[:-1] for start in range(2, len(words) - 4))
    stop = next((span for span in spans if len(span) > 6 and span == span.strip() and text.find(span) > 1), None)
    if stop is None:
        raise Inconclusive("the model's answer is too short to choose a stop string from")
    changes = {"prompt": LONG_ANSWER_PROMPTS[0], "stream": stream, "options": surface.accepted(Option.TEMPERATURE)}
    return _with(surface, "a stop string", Option.STOP, [stop], GREEDY_CAP, **changes), stop


@check(
    "parameter.stop",
    "error",
    "A stop string is ignored",
    why="Agents and templates rely on it to end a turn; without it the model writes the other side's lines too.",
    fix="Match stop strings on the decoded text, across token boundaries.",
    applies=offers(Option.STOP),
)
def stop_string(surface: Surface) -> Iterator[Fault | Remark]:
    for stream in (False, True) if surface.protocol.streams else (False,):
        trial, stop = _stopped(surface, stream)
        if trial.refused:
            yield _declined(trial)
            return
        reply = answer_or_inconclusive(trial)
        # Some servers end with the token that completes the stop string, which is a leak but still a stop.
        if len(reply.text.partition(stop)[2].split()) > 1:
            yield Fault(trial, f"an end before {quoted(stop)}", quoted(reply.text, 120), cause="")
        elif stop not in reply.text and reply.finish is Finish.LENGTH:
            raise Inconclusive("the model did not write the stop string again")


@check(
    "parameter.stop-leak",
    "warning",
    "A stop string, or its start, is left in the answer",
    why="Users see half a marker, and streamed answers differ from unstreamed ones.",
    fix="Hold back text that may be the start of a stop string until it is known not to be.",
    applies=lambda surface: offers(Option.STOP)(surface) and not surface.protocol.keeps_stop_string,
)
def stop_leak(surface: Surface) -> Iterator[Fault]:
    (whole, stop), (streamed, _) = _stopped(surface, stream=False), _stopped(surface, stream=True)
    if whole.refused:
        return
    before = answer_or_inconclusive(greedy(surface)).text.partition(stop)[0].strip()
    for trial in (whole, streamed):
        text = answer_or_inconclusive(trial).text.strip()
        extra = text.removeprefix(before).strip()
        leaked = stop.startswith(extra) or extra.startswith(stop)
        if text.startswith(before) and extra and leaked and trial.reply.finish is Finish.STOP:
            yield Fault(trial, f"nothing of {quoted(stop)}", f"the answer ends with {quoted(extra)}", cause="")


@check(
    "parameter.choices",
    "error",
    "`n` is ignored",
    why="Code that votes among several answers gets one, or fails on the second.",
    fix=_HONOUR_OR_REFUSE,
    applies=offers(Option.CHOICES),
)
def choices(surface: Surface) -> Iterator[Fault | Remark]:
    trial = two_choices(surface)
    if trial.refused:
        yield _declined(trial)
    elif sorted(answer_or_inconclusive(trial).finishes) != [0, 1]:
        yield Fault(trial, "the choices 0 and 1", f"only the choices {sorted(trial.reply.finishes)}")


@check(
    "parameter.logprobs",
    "error",
    "A request for log probabilities is ignored",
    why="Evaluation and classification code fails on the missing figures.",
    fix=_HONOUR_OR_REFUSE,
    applies=offers(Option.LOGPROBS),
)
def logprobs(surface: Surface) -> Iterator[Fault | Remark]:
    trial = _with(surface, "logprobs with 2 alternatives", Option.LOGPROBS, 2)
    if trial.refused:
        yield _declined(trial)
    elif not answer_or_inconclusive(trial).text:
        raise Inconclusive("the model wrote no text")
    elif not trial.reply.logprob_counts:
        yield Fault(trial, "log probabilities for each token", "none")
    elif max(trial.reply.logprob_counts) < 2:
        yield Fault(trial, "2 alternatives for each token", "fewer", severity="warning")


def _json_faults(surface: Surface, case: str, option: Option, value: Any) -> Iterator[Fault | Remark]:
    # The word JSON is there because some servers refuse the format without it.
    changes = {"prompt": "Name a colour, in JSON.", "options": surface.accepted(Option.TEMPERATURE)}
    trial = _with(surface, case, option, value, _JSON_CAP, **changes)
    if trial.refused:
        yield _declined(trial)
        return
    text = answer_or_inconclusive(trial).text.strip()
    document = parse_or_none(text.encode())
    if not text or text.startswith("<think") or (text[0] in "{[" and trial.reply.finish is Finish.LENGTH):
        raise Inconclusive("the answer reached the token cap before any JSON was whole")
    if not isinstance(document, dict):
        yield Fault(trial, "a JSON object", quoted(text), cause="")
    elif option is Option.JSON_SCHEMA and document not in ({"colour": "red"}, {"colour": "blue"}):
        yield Fault(trial, "JSON that fits the schema", quoted(text), cause="")


@check(
    "parameter.json-object",
    "error",
    "JSON mode is ignored",
    why="Callers parse the answer without looking, and fail on prose.",
    fix="Enable constrained decoding, or refuse the format with a 400.",
    applies=offers(Option.JSON_OBJECT),
)
def json_object(surface: Surface) -> Iterator[Fault | Remark]:
    return _json_faults(surface, "JSON mode", Option.JSON_OBJECT, True)


@check(
    "parameter.json-schema",
    "error",
    "A JSON schema is ignored",
    why="Callers rely on the schema instead of validating, and pass bad data on.",
    fix="Enable constrained decoding, or refuse the format with a 400.",
    applies=offers(Option.JSON_SCHEMA),
)
def json_schema(surface: Surface) -> Iterator[Fault | Remark]:
    return _json_faults(surface, "a JSON schema", Option.JSON_SCHEMA, _SCHEMA)


@check(
    "parameter.tool-choice",
    "error",
    "`tool_choice` is ignored",
    why="An agent gets prose where it must have a call, or runs a tool that it had ruled out.",
    fix="Enforce the choice, or refuse it with a 400.",
    applies=offers(Option.TOOL_CHOICE),
)
def tool_choice(surface: Surface) -> Iterator[Fault | Remark]:
    forced = forced_tool_call(surface)
    changes = {"prompt": WEATHER_PROMPT, "options": {Option.TOOL: WEATHER_TOOL, **surface.accepted(Option.TEMPERATURE)}}
    forbidden = _with(surface, "tool_choice none", Option.TOOL_CHOICE, "none", TOOL_CAP // 2, **changes)
    if forbidden.reply.tool_calls:
        yield Fault(forbidden, "no tool call", "a tool call", cause="")
    if forced.refused:
        yield _declined(forced)
    elif not answer_or_inconclusive(forced).tool_calls:
        if forced.reply.finish is Finish.LENGTH:
            raise Inconclusive("the answer reached the token cap before any tool call")
        yield Fault(forced, f"a call of {WEATHER_TOOL.name}", f"no call, but {quoted(forced.reply.text)}", cause="")


@check(
    "parameter.base64",
    "error",
    "`encoding_format: base64` is ignored or wrong",
    why="OpenAI's clients ask for it by default, and some decode whatever comes into a shorter, meaningless vector.",
    fix="Send the vector as base64 of little-endian 32-bit floats, or refuse the format with a 400.",
    applies=offers(Option.BASE64),
)
def base64_vectors(surface: Surface) -> Iterator[Fault | Remark]:
    assert surface.baseline
    trial, plain = _with(surface, "base64 vectors", Option.BASE64, True), surface.baseline.reply.vectors[0]
    if trial.refused:
        yield _declined(trial)
    elif not answer_or_inconclusive(trial).base64:
        yield Fault(trial, "a base64 string", "a list of numbers")
    elif len(vector := trial.reply.vectors[0]) != len(plain):
        yield Fault(trial, f"{len(plain)} values, as with floats", f"{len(vector)} values")
    elif not math.dist(vector, plain) <= 0.1 * math.hypot(*plain):
        yield Fault(trial, "the same values as with floats", "other values")


@check(
    "parameter.dimensions",
    "error",
    "`dimensions` is ignored",
    why="The vectors do not fit the index that was made for the size asked.",
    fix=_HONOUR_OR_REFUSE,
    applies=offers(Option.DIMENSIONS),
)
def dimensions(surface: Surface) -> Iterator[Fault | Remark]:
    assert surface.baseline
    half = max(len(surface.baseline.reply.vectors[0]) // 2, 1)
    trial = _with(surface, "half the dimensions", Option.DIMENSIONS, half)
    if trial.refused:
        yield _declined(trial)
    elif (size := len(answer_or_inconclusive(trial).vectors[0])) != half:
        yield Fault(trial, f"{half} values", f"{size} values")


@check(
    "parameter.top-n",
    "error",
    "`top_n` is ignored",
    why="Callers put every result into the next prompt, the irrelevant ones included.",
    fix=_HONOUR_OR_REFUSE,
    applies=offers(Option.TOP_N),
)
def top_n(surface: Surface) -> Iterator[Fault | Remark]:
    trial = _with(surface, "top_n 2", Option.TOP_N, 2)
    if trial.refused:
        yield _declined(trial)
    elif (count := len(answer_or_inconclusive(trial).scores)) != 2:
        yield Fault(trial, "2 results", f"{count} results")
