"""Records what a model answers to the user's own requests, without their words, and puts a comparison into words."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

from infercheck.answers.fingerprint.comparison import Degree
from infercheck.answers.fingerprint.own_rows import REPEATS, OwnComparison
from infercheck.answers.fingerprint.reading import ALTERNATIVES, short_hash
from infercheck.answers.markers import without_reasoning
from infercheck.answers.refusals import is_polite_refusal
from infercheck.answers.structured import find_json_defect
from infercheck.answers.tool_calls import find_call_defects
from infercheck.inputs.traffic.selection import content_of
from infercheck.probe.check import Diagnosis
from infercheck.probe.client.ask import room_to_reason
from infercheck.probe.client.observation import Inconclusive, Observation, Purpose
from infercheck.probe.client.reproduce import command_for
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.drift.replies import answer_of
from infercheck.probe.drift.wording import measured
from infercheck.probe.generated.symptoms import is_cut
from infercheck.probe.own.bodies import Source
from infercheck.probe.own.routing import request_hash, route_for, sources_of
from infercheck.probe.own.sending import at_most, attempt_for, is_constrained, with_options
from infercheck.protocols.core import demands
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.request_spec import Option
from infercheck.results.fingerprint import Answer, OwnFingerprint, OwnReply, OwnRow, Position

VERSION = 1
NEEDS = ("your requests",)

_FEWEST_TOKENS, _MOST_TOKENS = 32, 128
_WRITING_S = 2.0
_OPENING_WORDS = 6


class OwnRecording(NamedTuple):
    fingerprint: OwnFingerprint
    observations: dict[str, Observation]
    """The first for each row, by the row's name."""


def own_sources(route: ModelRoute) -> list[Source]:
    """The requests for this route's model and task, whichever of its routes takes them."""
    pairs = sources_of(route.probed, route.session.target.own_file)
    return [source for its, source in pairs if its.protocol.task is route.protocol.task]


def record_own(route: ModelRoute, sources: Sequence[Source]) -> OwnRecording | None:
    """`route` is a primary route of the target or of the reference. None if no request could be sent."""

    def record() -> OwnRecording | None:
        if route.ignores_max_tokens:
            return None
        recorded = [each for each in route.each(lambda source: _record_row(route, source), sources) if each]
        if not recorded:
            return None
        fingerprint = OwnFingerprint(
            version=VERSION,
            model=route.model.name,
            protocol=route.protocol.name,
            route=route.protocol.route(route.model),
            task=route.protocol.task.value,
            day=datetime.now(UTC).date(),
            rows={key: row for key, row, _ in recorded},
        )
        route.probed.own_fingerprints[fingerprint.task] = fingerprint
        return OwnRecording(fingerprint, {row.row: first for _, row, first in recorded})

    return route.once("own fingerprint", record) if sources else None


def own_of(saved: Sequence[OwnFingerprint], model: str, task: str) -> OwnFingerprint | None:
    return next((each for each in saved if (each.version, each.model, each.task) == (VERSION, model, task)), None)


def _record_row(primary: ModelRoute, source: Source) -> tuple[str, OwnRow, Observation] | None:
    if (route := route_for(source.entry, primary.probed)) is None:
        return None
    body = plain = source.body(route.protocol, route.model)
    sent: list[Observation] = []

    def send() -> Observation:
        # The `input` checks judge these requests. Here a failure is only something to compare.
        return route.call(replace(attempt_for(route, source, body), purpose=Purpose.OWN))

    with suppress(Inconclusive):
        if route.protocol.task is Task.GENERATE:
            most = (room_to_reason(route) or 0) + (_MOST_TOKENS if is_constrained(body) else _text_tokens(route))
            plain = at_most(route, with_options(route, body, route.accepted(Option.TEMPERATURE)), most)
            body = with_options(route, plain, {Option.LOGPROBS: ALTERNATIVES})
        if not (first := send()).ran_the_model and body != plain:
            body = plain
            first = send()
        for number in count():
            if first.hung or first.busy or number == REPEATS:
                break
            sent.append(_sent_afresh(route, source, body, number) if number else first)
    if not sent:
        return None
    content = content_of(source.entry)
    replies = [_reply_of(route, each, lambda text: short_hash(f"{text}\0{content}")[:8]) for each in sent]
    row = OwnRow(row=source.name, replies=replies, curl=command_for(route, sent[0], inline=True))
    return request_hash(source.entry), row, sent[0]


def _text_tokens(route: ModelRoute) -> int:
    """A quick model is given more room to show its length. Only a reply that ended is ever called the shorter."""
    first = route.baseline
    tokens_per_s = (first.reply.output_tokens or 0) / first.exchange.elapsed_s if first else 0
    return min(max(round(tokens_per_s * _WRITING_S), _FEWEST_TOKENS), _MOST_TOKENS)


def _sent_afresh(route: ModelRoute, source: Source, body: dict[str, object], number: int) -> Observation:
    """A stop string that never matches gets past a gateway's response cache, which would hide the noise."""
    for candidate in (with_options(route, body, {Option.STOP: [f"~{number}q7z"]}), body):
        if candidate is body or not demands.has_stop_strings(body):
            observation = route.call(replace(attempt_for(route, source, candidate), purpose=Purpose.OWN))
            if observation.ran_the_model or candidate == body:
                break
    return observation


def _reply_of(route: ModelRoute, observation: Observation, hashed: Callable[[str], str]) -> OwnReply:
    if not observation.ran_the_model:
        return OwnReply(kind="error", status=observation.exchange.status_name)
    reply, body, answer = observation.reply, observation.attempt.request.body, answer_of(observation.reply)
    positions = [
        Position(token=hashed(each.token), top={hashed(token): share for token, share in each.top.items()})
        for each in answer.positions
    ]
    opening = " ".join(map(hashed, answer.text.split()[:_OPENING_WORDS]))
    kept = Answer(prompt_tokens=answer.prompt_tokens, text=opening, positions=positions, outputs=answer.outputs)
    if route.protocol.task is not Task.GENERATE:
        return OwnReply(answer=kept)
    text, has_ended = without_reasoning(reply.text), not is_cut(observation)
    own = OwnReply(words=len(text.split()), has_ended=has_ended, answer=kept)
    if reply.tool_calls:
        own.kind, own.tools = "call", hashed(next(iter(reply.tool_calls.values())).name)
        if has_ended:
            own.is_valid = not find_call_defects(
                reply, demands.tools(body), route.protocol.name, finished=True, forced=True
            )
    elif not text.strip():
        own.kind = "nothing" if has_ended else None
    elif is_polite_refusal(text):
        own.kind = "refusal"
    # A call that the limit has cut may be left as text.
    elif has_ended or not (body.get("tools") and ("{" in text or "<" in text)):
        own.kind = "text"
        if has_ended and (schema := demands.json_schema(body)) is not None:
            own.is_valid = find_json_defect(text, schema or None) is None
    return own


class OwnWording(NamedTuple):
    diagnosis: Diagnosis
    expected: str
    observed: str
    rows: tuple[str, ...]
    """A sentence for each row that changed."""


def describe_own(comparison: OwnComparison, other: str) -> OwnWording:
    slightly = "slightly " * (comparison.degree is Degree.SLIGHT)
    changed = f"{len(comparison.changes)} of {comparison.rows} requests changed"
    first, overall = comparison.changes[0], comparison.overall
    return OwnWording(
        Diagnosis(
            f"Your requests get {slightly}different answers from {other}",
            "Each was sent three times to each side, greedily, and the two sides differ by more than their own "
            "repeats do. Drift does not say which side is right, or whether quality fell.",
            "Send the rows that changed to both sides and read the answers. Compare the model's revision, its "
            "quantization, the chat template and the parsers. If the change is intended, record a new result to "
            "compare with, or waive this check.",
        ),
        expected=f"answers like those from {other}",
        observed=f"{changed}; the first {first.how}"
        + (f". Over all, {measured(overall)}" if overall and overall.degree >= Degree.SLIGHT else ""),
        rows=tuple(f"{change.row.row} {change.how}" for change in comparison.changes),
    )


def no_own_drift(comparison: OwnComparison, other: str) -> str:
    overall = comparison.overall
    figures = (
        f": {measured(overall)}" if overall and overall.degree is Degree.NONE else ", in kind of answer or in length"
    )
    return f"no drift from {other} on {comparison.rows} of your requests{figures}"


def not_in_common(other: str) -> str:
    return f"{other} has no answers to the requests of --input; record it with the same file"
