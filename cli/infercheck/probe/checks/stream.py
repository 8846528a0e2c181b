"""Whether a stream is framed well, and carries what would have been answered."""

import itertools
from collections.abc import Iterator

from infercheck.answers.text import is_subsequence
from infercheck.probe.cases.rare_characters import RARE, repeat_rare_characters
from infercheck.probe.cases.valid_requests import (
    LONG_ANSWER_PROMPTS,
    answer_unless_declined,
    any_tool_call,
    deviation_faults,
    greedy,
    ordinary_requests,
    require_a_whole_stream,
    streams_text,
)
from infercheck.probe.check import Check, Fault, Phase, check, streams
from infercheck.probe.client.observation import (
    Inconclusive,
    Observation,
    answer_or_inconclusive,
    max_tokens_of,
    quoted,
    written,
)
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.reply import DeviationKind, Finish
from infercheck.protocols.core.request_spec import Option
from infercheck.results.outcomes import Outcome
from infercheck.results.probe import Severity

_REPLACEMENT = "\ufffd"


def _deviation_check(
    kind: DeviationKind, severity: Severity, title: str, *, expected: str, why: str, fix: str
) -> Check:
    """Makes a check for a deviation that the protocol's own reader notices."""
    declare = check(
        f"stream.{kind}",
        severity,
        title,
        why=why,
        fix=fix,
        phase=Phase.REVIEW,
        level="gentle",
        applies=streams,
        harm="conformance",
    )
    return declare(lambda route: deviation_faults(route, kind, expected, streamed=True))


content_type = _deviation_check(
    DeviationKind.CONTENT_TYPE,
    "error",
    "A stream has the wrong content type",
    expected="the protocol's streaming content type",
    why="Browsers and strict clients refuse it, and proxies buffer it. If it is plain JSON, clients see no events.",
    fix="Honour the request to stream, and label the response text/event-stream (NDJSON for Ollama's routes).",
)
framing = _deviation_check(
    DeviationKind.FRAMING,
    "warning",
    "A stream is framed in a way that some clients misread",
    expected="one `data:` line for each event, closed by a blank line",
    why="Common clients drop or fail on a byte-order mark, multi-line data, stray lines and an unclosed last event.",
    fix="Write each event as `data: <json>` followed by a blank line, and nothing else.",
)
event_order = _deviation_check(
    DeviationKind.EVENT_ORDER,
    "error",
    "Events are missing or out of order",
    expected="the protocol's events, in its order",
    why="Client libraries rely on that order, so they raise an error or drop the rest of the text.",
    fix="Send each item's start event before its deltas, its end event after them, and nothing after the last.",
)
no_terminator = _deviation_check(
    DeviationKind.NO_TERMINATOR,
    "warning",
    "A stream lacks its terminator",
    expected="the protocol's last event",
    why="Clients and gateways that wait for it treat a complete answer as a broken one.",
    fix="End the stream with its terminator, such as `data: [DONE]`.",
)
inconsistent_chunks = _deviation_check(
    DeviationKind.INCONSISTENT_CHUNKS,
    "warning",
    "The chunks of one stream disagree",
    expected="chunks that agree with each other",
    why="Clients that group chunks by id, stop at the finish reason or read the final text get different answers.",
    fix="Make one id for each request, send the finish reason last, and build the final event from the deltas.",
)
missing_field = _deviation_check(
    DeviationKind.MISSING_FIELD,
    "warning",
    "A stream's events lack a required field",
    expected="every field that the protocol requires",
    why="Typed clients and strict gateways reject such events.",
    fix="Add the field in the server, or in the gateway that rewrites its events.",
)
illegal_value = _deviation_check(
    DeviationKind.ILLEGAL_VALUE,
    "warning",
    "A stream has a value that the protocol does not define",
    expected="only values that the protocol defines",
    why="Clients do not know how to handle the value, and typed ones reject it.",
    fix="Map the engine's own values to the protocol's, and send null where there is none yet.",
)
usage_placement = _deviation_check(
    DeviationKind.USAGE_PLACEMENT,
    "warning",
    "Usage is in the wrong place in a stream",
    expected="usage in a last chunk with empty `choices`, and only if asked for",
    why="Code that reads `choices[0]` fails on a chunk it did not ask for, and billing code looks only at the last.",
    fix="Send the usage chunk last, and only when `stream_options.include_usage` is set.",
)


@check(
    "stream.malformed",
    "error",
    "A stream's events cannot be read",
    why="Client libraries raise an error in the middle of the answer, or yield chunks whose fields are missing.",
    fix="Send one whole JSON document of the protocol's shape in each event, with a blank line between events.",
    phase=Phase.REVIEW,
    level="gentle",
    applies=streams,
    harm="conformance",
)
def malformed(route: ModelRoute) -> Iterator[Fault]:
    for observation in ordinary_requests(route):
        mislabelled = any(deviation.kind is DeviationKind.CONTENT_TYPE for deviation in observation.reply.deviations)
        if observation.streamed and observation.reply.outcome is Outcome.MALFORMED and not mislabelled:
            yield Fault(observation, f"events in the format of {route.protocol.name}")
    require_a_whole_stream(route)


@check(
    "stream.garbled",
    "error",
    "The deltas do not join into the answer",
    why="Streaming users read repeated or mangled text, while every test of the unstreamed route passes.",
    fix="Send each piece of text once. Check whether the engine yields deltas or all the text so far, and which of "
    "the two the front end expects.",
    level="gentle",
    applies=streams_text,
    harm="conformance",
)
def garbled(route: ModelRoute) -> Iterator[Fault]:
    faults = []
    # Two answers may differ by chance, so the damage has to show on a second prompt too.
    for prompt in LONG_ANSWER_PROMPTS:
        streamed = greedy(route, stream=True, prompt=prompt)
        whole = greedy(route, prompt=prompt)
        damage = _damage(streamed, whole)
        if damage is None:
            return
        expected = f"text like {quoted(written(whole))}"
        faults.append(Fault(streamed, expected, f"{damage}: {quoted(written(streamed))}", damage))
    yield from faults


def _damage(streamed: Observation, whole: Observation) -> str | None:
    """Finds text lost between two answers. They may differ, but one must not be the other with parts cut out."""
    ours, theirs = answer_unless_declined(streamed), answer_or_inconclusive(whole)
    pieces, joined, text = ours.pieces or ours.reasoning, written(streamed).strip(), written(whole).strip()
    if len(pieces) >= 4 and all(len(b) > len(a) and b.startswith(a) for a, b in itertools.pairwise(pieces)):
        return "each delta repeats all the text before it"
    if len(text) < 20:
        raise Inconclusive("the model's answer is too short to compare")
    counts = {ours.output_tokens, theirs.output_tokens} - {None}
    if ours.finish is not theirs.finish or len(counts) > 1 or bool(ours.reasoning) != bool(theirs.reasoning):
        return None
    may_end_elsewhere = ours.finish is not Finish.LENGTH
    if len(joined) < len(text) - 1 and is_subsequence(joined, text):
        return None if may_end_elsewhere and joined and text.startswith(joined) else "parts of the text are lost"
    if len(joined) > len(text) + 1 and is_subsequence(text, joined):
        went_on = may_end_elsewhere and joined.startswith(text) and joined.count(text) == 1
        return None if went_on else "parts of the text are repeated"
    return None


@check(
    "stream.split-character",
    "error",
    "A character that spans tokens is destroyed in the stream",
    why="Emoji and many scripts arrive as U+FFFD, which no client can repair.",
    fix="Hold back incomplete bytes until the next token completes the character.",
    applies=streams_text,
    harm="conformance",
)
def split_character(route: ModelRoute) -> Iterator[Fault]:
    streamed = repeat_rare_characters(route, stream=True)
    text = answer_unless_declined(streamed).text
    if _REPLACEMENT not in text and any(character in text for character in RARE):
        return
    # max_tokens may cut the very last character.
    whole = answer_or_inconclusive(repeat_rare_characters(route, stream=False)).text.rstrip(_REPLACEMENT)
    if whole.isascii() or _REPLACEMENT in whole:
        raise Inconclusive("the model did not repeat the rare characters")
    # A model can write stray bytes by itself, so the damage has to show twice.
    if _destroys(text, whole) and _destroys(route.call(streamed.attempt).reply.text, whole):
        yield Fault(streamed, f"whole characters, as in {quoted(whole)}", quoted(text), cause="")


def _destroys(streamed: str, whole: str) -> bool:
    """Whether a character is replaced, or is missing from text that is otherwise the same."""
    is_missing = any(not character.isascii() and character not in streamed for character in whole)
    same_otherwise = streamed.encode("ascii", "ignore").split() == whole.encode("ascii", "ignore").split()
    return is_missing and (_REPLACEMENT in streamed or same_otherwise)


@check(
    "stream.tool-call",
    "error",
    "Tool-call deltas do not join into a call",
    why="Client libraries merge the deltas by index; they raise an error, or run the tool with broken arguments.",
    fix="Give every delta an `index`, the first an `id` and a name, and send the arguments' text exactly once.",
    applies=lambda route: streams(route) and Option.TOOLS in route.protocol.options,
    harm="conformance",
)
def tool_call(route: ModelRoute) -> Iterator[Fault]:
    observation = any_tool_call(route)
    reply = answer_unless_declined(observation)
    if not reply.tool_calls:
        raise Inconclusive("the model called no tool")
    for deviation in reply.deviations:
        if deviation.kind is DeviationKind.TOOL_DELTA:
            yield Fault(observation, "deltas that a client can merge", deviation.detail)
    # Near max_tokens, the arguments may be cut off under any finish reason.
    tokens = max(reply.output_tokens or 0, len(reply.output_times))
    reached_max_tokens = reply.finish is Finish.LENGTH or tokens >= max_tokens_of(observation) - 8
    for call in reply.tool_calls.values():
        if not reached_max_tokens and not (
            call.name and isinstance(parse_or_none(call.arguments.encode() or b"{}"), dict)
        ):
            observed = f"the name {quoted(call.name)} and the arguments {quoted(call.arguments)}"
            yield Fault(observation, "a name, and arguments that are a JSON object", observed, cause="")
