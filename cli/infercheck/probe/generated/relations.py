"""Holds a reply against that of its twin: the same request without the features that must change nothing. No I/O.

Streaming is one of those features, so "streamed equals whole" is a case of it. Greedy text may differ by chance, so
text counts only where one reply is the other with parts lost, or the known answer is gone.
"""

import math
from collections.abc import Iterator
from typing import Any

from infercheck.answers.markers import without_reasoning
from infercheck.answers.text import is_subsequence
from infercheck.answers.tool_calls import parsed_calls, shown
from infercheck.answers.vectors import SAME_TEXT_COSINE, cosine
from infercheck.probe.client.observation import Observation, options_of, quoted
from infercheck.probe.generated.features import Effect, Hides, Row, Wording, has, hidden_by, without_orphans
from infercheck.probe.generated.symptoms import FORCED, FORMATTED, OF_ANY_CALL, Kind, Symptom, is_cut
from infercheck.protocols.core.conformance import event_objects
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Option
from infercheck.results.probe import Severity

SEEN_IN_USAGE = ("prompt", "count of output tokens", "count of reasoning tokens")
"""A stream shows these differences only with `include_usage`, which is not their cause."""

_OF_TEXT = ("stream.garbled", "stream.split-character", "output.wrong-answer")
_OF_TEXT_WITH = {
    Option.TOOLS: "tools.plain-answer",
    Option.JSON_SCHEMA: "output.json",
    Option.JSON_OBJECT: "output.json",
}


def twin_of(row: Row) -> Row:
    """A feature stays if another, which does change something, means nothing without it."""
    changing = {feature for feature in row if feature.effect is not Effect.NONE}
    return without_orphans(changing | {feature.parent for feature in changing if feature.parent})


def is_suspect(row: Row, wording: Wording, observation: Observation, model_reasons: bool) -> bool:
    """Whether the reply lacks something that the plain one has, so that its twin is worth a request."""
    reply = observation.reply
    if wording.question is None or not wording.answer or options_of(observation).get(Option.TEMPERATURE) != 0:
        return False
    if model_reasons and observation.streamed and not (reply.reasoning or has(row, "reasoning-off", "thinking-off")):
        return True
    answers_otherwise = has(row, *FORCED, *FORMATTED, "tool-call", "result-last")
    if answers_otherwise or hidden_by(row) is Hides.ALL_CONTENT:
        return False
    return not (is_cut(observation) or reply.tool_calls or wording.question.is_answered_by(reply.text))


def differences(protocol: Protocol, wording: Wording, ours: Observation, twin: Observation) -> Iterator[Symptom]:
    if not (ours.ran_the_model and twin.reply.ok):
        return
    if protocol.task is Task.EMBED:
        yield from _vector_differences(ours.reply, twin.reply)
    elif protocol.task is Task.RANK:
        yield from _ranking_differences(ours.reply, twin.reply)
    else:
        yield from _prompt_differences(ours.reply, twin.reply)
        if options_of(ours).get(Option.TEMPERATURE) == 0:
            yield from _output_differences(wording, ours, twin)


def _differs(
    field: str,
    observed: str,
    known_to: tuple[str, ...] = (),
    severity: Severity | None = None,
    replies: tuple[str, str] | tuple[None, None] = (None, None),
) -> Symptom:
    return Symptom(Kind.DIFFERENCE, field, f"the same {field}", observed, known_to, severity, False, *replies)


def _prompt_differences(ours: Reply, twin: Reply) -> Iterator[Symptom]:
    if ours.prompt_tokens and twin.prompt_tokens and (gap := abs(ours.prompt_tokens - twin.prompt_tokens)):
        observed = f"the prompt counts {ours.prompt_tokens} tokens instead of {twin.prompt_tokens}"
        # A longer prompt has lost nothing, as when a template speaks of tools for an empty list of them.
        is_slight = gap == 1 or ours.prompt_tokens > twin.prompt_tokens
        yield _differs("prompt", observed, ("usage.inconsistent",), "warning" if is_slight else None)


def _output_differences(wording: Wording, observation: Observation, twin_observation: Observation) -> Iterator[Symptom]:
    ours, twin = observation.reply, twin_observation.reply
    any_cut = is_cut(observation) or is_cut(twin_observation)
    thought, twin_thought = ("".join(reply.reasoning).strip() for reply in (ours, twin))
    text, twin_text = ours.text.strip(), twin.text.strip()
    # Some parsers leave reasoning that was cut off in the text.
    if bool(thought) != bool(twin_thought) and not (is_cut(twin_observation) and not twin_thought):
        observed = "reasoning appears" if thought else "the reasoning is missing"
        yield _differs("reasoning", observed, ("output.reasoning-tag",), replies=(thought or text, twin_thought))
        return
    if any_cut:
        is_alike = Option.NO_LIMIT not in options_of(observation) and Option.TOOLS not in options_of(observation)
        if is_alike and (thought, text) == (twin_thought, twin_text):
            yield from _ending_differences(observation, twin_observation)
        return
    if change := _mechanical_change(thought, twin_thought):
        yield _differs("reasoning", f"the reasoning {change}", _OF_TEXT, replies=(thought, twin_thought))
    elif thought != twin_thought:
        return
    elif parsed_calls(ours) != parsed_calls(twin):
        observed = f"there are {len(ours.tool_calls)} calls instead of {len(twin.tool_calls)}"
        observed = (
            "a call has another name or other arguments" if len(ours.tool_calls) == len(twin.tool_calls) else observed
        )
        yield _differs(
            "tool calls", observed, ("tools.stream-differs", *OF_ANY_CALL), replies=(shown(ours), shown(twin))
        )
    elif change := _mechanical_change(text, twin_text) or _lost_answer(wording, text, twin_text):
        known_to = (
            *_OF_TEXT,
            *(_OF_TEXT_WITH[option] for option in options_of(observation) if option in _OF_TEXT_WITH),
        )
        yield _differs("text", f"the text {change}", known_to, replies=(ours.text, twin.text))
    elif text == twin_text:
        yield from _ending_differences(observation, twin_observation)


def _mechanical_change(text: str, twin_text: str) -> str | None:
    if len(text) < len(twin_text) and is_subsequence(text, twin_text):
        return "has lost parts" if text else "is missing"
    if len(text) > len(twin_text) and is_subsequence(twin_text, text):
        return "has parts added or repeated"
    return None


def _lost_answer(wording: Wording, text: str, twin_text: str) -> str | None:
    question = wording.question
    if question and question.is_answered_by(without_reasoning(twin_text)) and not question.is_answered_by(text):
        return f'no longer says "{question.answer}"'
    return None


def _ending_differences(observation: Observation, twin_observation: Observation) -> Iterator[Symptom]:
    """The model wrote the same thing twice, so all that is said about it must be the same too."""
    ours, twin = observation.reply, twin_observation.reply
    if not ours.ok:
        return
    if ours.finish is not twin.finish:
        observed = f"the finish reason is {ours.finish} instead of {twin.finish}"
        yield _differs("finish reason", observed, ("response.finish-reason", "tools.finish-reason"), "warning")
    if ours.output_tokens is not None and twin.output_tokens:
        if abs(ours.output_tokens - twin.output_tokens) > 1:
            observed = f"the output counts {ours.output_tokens} tokens instead of {twin.output_tokens}"
            yield _differs("count of output tokens", observed, ("usage.inconsistent", "usage.wrong-count"))
        if twin.reasoning_tokens and not ours.reasoning_tokens:
            yield _differs("count of reasoning tokens", "the usage counts no reasoning", severity="warning")
    if observation.streamed:
        yield from _field_differences(ours, twin)


def _field_differences(streamed: Reply, whole: Reply) -> Iterator[Symptom]:
    """Fields that our reader merges or skips, and a client reads by name."""
    events = event_objects(streamed)
    names = {get_field(event, path) for event in events for path in ("model", "message.model", "response.model")}
    name, told = get_field(whole.document, "model"), {each for each in names if isinstance(each, str) and each}
    if isinstance(name, str) and told and name not in told:
        yield _differs("model", f"the model is named {quoted(min(told))} instead of {quoted(name)}", severity="warning")
    choices = [get_field(event, "choices.0.delta") for event in events]
    sent = {name for delta in choices for name in _filled_fields(delta)}
    if sent and (lost := _filled_fields(get_field(whole.document, "choices.0.message")) - sent - {"role"}):
        yield _differs("fields", f"the field `{min(lost)}` is missing", severity="warning")


def _filled_fields(message: Any) -> set[str]:
    """Those that hold text or a list. Gateways add objects of their own, such as `provider_specific_fields`."""
    fields = message.items() if isinstance(message, dict) else ()
    return {name for name, value in fields if isinstance(value, str | list) and (str(value).strip() if value else "")}


def _vector_differences(ours: Reply, twin: Reply) -> Iterator[Symptom]:
    """The first text is the same in both."""
    if not (ours.vectors and twin.vectors):
        return
    vector, alone = ours.vectors[0], twin.vectors[0]
    known_to = ("output.embedding-batch", "parameter.base64", "relation.repeat")
    if len(vector) != len(alone):
        yield _differs("vector", f"the vector has {len(vector)} values instead of {len(alone)}", known_to)
    elif (similarity := cosine(vector, alone)) < SAME_TEXT_COSINE and any(alone):
        yield _differs("vector", f"the text's vector has a similarity of only {similarity:.3f} to its own", known_to)
    elif not 0.8 * math.hypot(*alone) <= math.hypot(*vector) <= 1.25 * math.hypot(*alone):
        yield _differs("vector", "the text's vector has another length", (*known_to, "output.shortened-embeddings"))


def _ranking_differences(ours: Reply, twin: Reply) -> Iterator[Symptom]:
    """The first document answers the query. A listwise model may score it otherwise in company, but still best."""
    if ours.scores and twin.scores:
        best, usual = (max(reply.scores, key=lambda pair: pair[1])[0] for reply in (ours, twin))
        if usual == 0 and best != 0:
            known_to = ("output.ranking", "output.ranking-batch", "relation.repeat")
            yield _differs("best document", f"the best document is the one at index {best} instead of 0", known_to)
