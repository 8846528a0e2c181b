"""Runs the tool cases, and keeps the defects that show on both wordings of a case."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infercheck.answers.markers import find_markers
from infercheck.answers.tool_calls import CallDefect, Kind, has_miswritten_call, parsed_calls, shown
from infercheck.probe.cases.tool_requests import (
    CHOSEN,
    TYPED,
    CallCase,
    both_ways,
    call_cases,
    defects_of,
    has_sound_call,
    smallest_case,
    tried_to_call,
)
from infercheck.probe.cases.valid_requests import any_tool_call, greedy
from infercheck.probe.check import Diagnosis, Fault, Note
from infercheck.probe.client.observation import Inconclusive, Observation, options_of, reached_max_tokens
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.request_spec import Option

_Found = dict[tuple[Kind, bool], Fault]
"""By the kind of defect, and whether the reply was streamed."""

_REPORTED_FOR_ANY_CALL = {
    Kind.DELTAS: "stream.tool-call",
    Kind.NOT_AN_OBJECT: "stream.tool-call",
    Kind.FINISH: "response.finish-reason",
}
_UNRESOLVED_REFERENCE = Diagnosis(
    "An argument whose schema is a `$ref` comes back as a string",
    "A tool that takes a nested type, such as a pydantic model inside another, rejects the call.",
    "The tool-call parser is the right one, but it does not follow `$ref` to find a value's type, as with "
    "qwen3_coder in vLLM 0.35 and SGLang 1.0. Upgrade the server, or have clients write each definition in its place.",
    fixer="makers",
)
_SOME_CALLS_UNPARSED = Diagnosis(
    "Some tool calls come back as text, or are lost",
    "The tool never runs. The agent stops, or shows the markup to its user.",
    "The tool-call parser is the right one, since it reads a plain call, streamed and not. It fails on the request "
    "that the command sends. Upgrade the server, or have clients avoid what sets that request apart.",
    fixer="makers",
)


def call_faults(route: ModelRoute, *kinds: Kind) -> Iterator[Fault | Note]:
    """The confirmed faults of these kinds. Raises Inconclusive if there are none because the model never calls."""
    cases = call_cases(route)
    route.prepare(lambda case: _confirmed(route, case), cases)
    found = [each for case in cases if case.form is None for each in _confirmed(route, case).items()]
    for case in (each for each in cases if each.form):
        for key, fault in _confirmed(route, case).items():
            # A model that is under no grammar gets a form wrong by itself.
            is_new = key[0] in kinds and all(key[0] is not kind for (kind, _), _ in found)
            if is_new and (case.options or fault.severity is None):
                found.append((key, _shrunk(route, case, key, fault)))
    for (kind, streamed), fault in found:
        if kind in kinds:
            reporter = _other_reporter(route, kind, streamed)
            yield Note(f"{fault.observed}: see {reporter}") if reporter else fault
    if not any(tried_to_call(each) for case in cases for each in both_ways(route, case)):
        raise Inconclusive("the model called no tool")


def _other_reporter(route: ModelRoute, kind: Kind, streamed: bool) -> str | None:
    """The check that reports this defect already, because it also shows on a simpler request."""
    if kind is Kind.LEAKED_MARKER:
        return "the `output` checks" if find_markers(greedy(route, streamed).reply.text) else None
    if kind not in _REPORTED_FOR_ANY_CALL or (simplest := any_tool_call(route)).streamed != streamed:
        return None
    if kind is Kind.NOT_AN_OBJECT and not all(call.arguments for call in simplest.reply.tool_calls.values()):
        return None
    shows_too = any(defect.kind is kind for defect in defects_of(simplest, route.protocol.name))
    return _REPORTED_FOR_ANY_CALL[kind] if shows_too else None


def _confirmed(route: ModelRoute, case: CallCase) -> _Found:
    def confirm() -> _Found:
        first = _faults_in(route, both_ways(route, case))
        again = _faults_in(route, both_ways(route, case, wording=1)) if first else {}
        return {key: _blamed(route, key[0], fault, again[key]) for key, fault in first.items() if key in again}

    return route.once(("tool faults", case.name), confirm)


def _shrunk(route: ModelRoute, case: CallCase, key: tuple[Kind, bool], fault: Fault) -> Fault:
    smallest = smallest_case(case, lambda each: key in _confirmed(route, each))
    assert smallest.form
    return replace(_confirmed(route, smallest).get(key, fault), needs=smallest.form.needs, keeps_id=True)


def _blamed(route: ModelRoute, kind: Kind, fault: Fault, again: Fault) -> Fault:
    """A defect is an error only if the model explains it on neither wording."""
    if fault.severity or again.severity:
        return replace(fault, severity="warning")
    model_wrote = _PROOF_OF_THE_MODEL.get(kind)
    if model_wrote and any(model_wrote(route, each.observation) for each in (fault, again)):
        return replace(fault, observed=f"{fault.observed}; logprobs show that the model wrote this", severity="warning")
    if kind is Kind.WRONG_TYPE and _is_only_a_reference(route, fault.observation):
        return replace(fault, diagnosis=_UNRESOLVED_REFERENCE)
    if kind in (Kind.AS_TEXT, Kind.SWALLOWED) and all(
        has_sound_call(each, route.protocol.name) for each in both_ways(route, CHOSEN)
    ):
        return replace(fault, diagnosis=_SOME_CALLS_UNPARSED)
    return fault


def _is_only_a_reference(route: ModelRoute, observation: Observation) -> bool:
    """Whether a value that the schema gives by `$ref` came as a string, from a parser that gets plain types right."""
    tools = {tool.name: tool.schema or {} for tool in options_of(observation)[Option.TOOLS]}
    is_a_string = any(
        isinstance(arguments.get(name), str) and "$ref" in schema
        for tool, arguments in parsed_calls(observation.reply)
        if isinstance(arguments, dict)
        for name, schema in tools.get(tool, {}).get("properties", {}).items()
    )
    typed = (defect.kind for each in both_ways(route, TYPED) for defect in defects_of(each, route.protocol.name))
    return is_a_string and Kind.WRONG_TYPE not in typed


def _faults_in(route: ModelRoute, twins: list[Observation]) -> _Found:
    defects = {each: defects_of(each, route.protocol.name) for each in twins}
    good = next((each for each in twins if each.reply.ok and each.reply.tool_calls and not defects[each]), None)
    is_greedy = bool(route.accepted(Option.TEMPERATURE))
    # One twin vouches for the other only if the model wrote the same thing twice. Sampling prevents that, and long
    # reasoning takes another course whenever the batch is different.
    is_vouched_for = bool(good) and is_greedy and len(set(map(_reasoning_of, twins))) == 1
    is_miswritten = has_miswritten_call(twins[0].reply.text)
    if is_greedy and len(twins) == 2 and not any(defects.values()) and (difference := _difference(route, *twins)):
        defects[twins[1]], good = [difference], twins[0]
    return {
        (defect.kind, observation.streamed): Fault(
            observation,
            defect.expected,
            defect.observed,
            cause=defect.kind.name.lower(),
            severity="warning" if is_miswritten or (defect.may_be_the_model and not is_vouched_for) else None,
            answer=shown(observation.reply),
            good_answer=shown(good.reply) if good else None,
        )
        for observation, each in defects.items()
        for defect in each
    }


def _reasoning_of(observation: Observation) -> str:
    return "".join(observation.reply.reasoning).strip()


def _difference(route: ModelRoute, whole: Observation, streamed: Observation) -> CallDefect | None:
    if not all(each.reply.ok and not reached_max_tokens(each) for each in (whole, streamed)):
        return None
    calls, streamed_calls = parsed_calls(whole.reply), parsed_calls(streamed.reply)
    if calls == streamed_calls:
        return None
    # Greedy decoding varies with batching and caching, so each way must first agree with itself.
    if any(parsed_calls(route.call(each.attempt).reply) != parsed_calls(each.reply) for each in (whole, streamed)):
        return None
    if len(calls) == len(streamed_calls):
        observed = "the streamed call has another name or other arguments"
    else:
        observed = f"the number of calls is {len(streamed_calls)} streamed and {len(calls)} unstreamed"
    return CallDefect(Kind.STREAM_DIFFERS, "the same calls, streamed or not", observed)


def model_wrote_names(route: ModelRoute, observation: Observation) -> bool:
    generated = _generated_text(route, observation)
    return all(json.dumps(call.name) in generated for call in observation.reply.tool_calls.values())


def model_wrote_arguments(route: ModelRoute, observation: Observation) -> bool:
    generated = _generated_text(route, observation)
    written = [_canonical(each) for each in _objects_in(generated)]
    return all(
        call.name in generated and _canonical(parse_or_none(call.arguments.encode())) in written
        for call in observation.reply.tool_calls.values()
    )


def _generated_text(route: ModelRoute, observation: Observation) -> str:
    """Repeats the request with logprobs, whose tokens show what the model wrote before the server parsed it."""
    spec = observation.attempt.spec
    able = (
        each for each in route.probed.routes if each.works and {Option.TOOLS, Option.LOGPROBS} <= each.protocol.options
    )
    if spec is None or (witness := next(able, None)) is None:
        return ""
    options = {option: value for option, value in spec.options.items() if option is not Option.USAGE}
    spec = replace(spec, stream=False, options=options | {Option.LOGPROBS: 1})
    reply = witness.send("a tool call, with logprobs", spec).reply
    return "".join(each.token for each in reply.logprobs)


def _objects_in(text: str) -> Iterator[Any]:
    for opening in re.finditer(r"\{", text):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(text, opening.start())[0]


def _canonical(value: Any) -> str:
    """Compares as JSON does. In Python, 1 equals True."""
    return json.dumps(value, sort_keys=True)


_PROOF_OF_THE_MODEL = {
    Kind.NAME: model_wrote_names,
    Kind.WRONG_TYPE: model_wrote_arguments,
    Kind.ALTERED_TEXT: model_wrote_arguments,
    Kind.MISMATCH: model_wrote_arguments,
}
"""Finds proof that the model itself wrote a bad call, so that the server is not blamed for passing it on."""
