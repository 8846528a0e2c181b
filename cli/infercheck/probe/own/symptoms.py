"""What is wrong with the reply to one of the user's requests, whose right answer nobody knows. No I/O."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from math import isfinite

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import without_reasoning
from infercheck.answers.structured import find_json_defect
from infercheck.answers.text import find_text_defects
from infercheck.answers.tool_calls import Kind as CallKind
from infercheck.answers.tool_calls import find_call_defects, has_miswritten_call, shown
from infercheck.probe.client.observation import Observation, max_tokens_of
from infercheck.probe.generated import relations
from infercheck.probe.generated.features import Wording
from infercheck.probe.generated.symptoms import Kind, Symptom, failure_of, is_cut
from infercheck.protocols.core import demands
from infercheck.protocols.core.error_bodies import message_of
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.protocol import Protocol, Task
from infercheck.protocols.core.request_spec import Option, RequestSpec

_PARTICULARS = re.compile(r"""\d+|"[^"]*"|'[^']*'|`[^`]*`""")
_OPENING = 40
_HOTTEST_SANE = 1.2
_ALLOW_ANY_TEXT = ("logit_bias", "grammar", "guided_regex", "guided_grammar", "guided_choice", "echo", "raw")
_ASKED_FOR = (DefectKind.NOISE, DefectKind.NEXT_TURN)
"""A prompt may ask for a password or a dialogue."""


def symptoms_of(protocol: Protocol, observation: Observation) -> list[Symptom]:
    if failure := failure_of(observation):
        # A body that has lost a part may fail for a new reason, which the server's words give away.
        words = "" if observation.exchange.succeeded else _PARTICULARS.sub("", message_of(observation.exchange.body))
        key = f"{observation.status} {observation.reply.outcome} {words[:_OPENING]}"
        return [replace(failure, key=key, expected="an answer")]
    reply = observation.reply
    if not all(isfinite(sum(each)) for each in (*reply.vectors, [score for _, score in reply.scores])):
        return [Symptom(Kind.DAMAGE, "not finite", "finite numbers", "the reply holds NaN or infinity")]
    if not observation.answered or protocol.task is not Task.GENERATE:
        return []
    return [*_damage(protocol, observation), *_bad_calls(protocol, observation), *_bad_json(observation)]


def has_ended(observation: Observation) -> bool:
    """Whether the model chose to end its reply, which a stop string could have cut."""
    return observation.reply.ok and not (
        is_cut(observation) or demands.has_stop_strings(observation.attempt.request.body)
    )


def _damage(protocol: Protocol, observation: Observation) -> Iterator[Symptom]:
    body, text = observation.attempt.request.body, observation.reply.text
    heat = next(
        (
            each
            for path in ("temperature", "options.temperature")
            if isinstance(each := get_field(body, path), int | float)
        ),
        0,
    )
    is_unusual = any(map(body.get, _ALLOW_ANY_TEXT)) or body.get("skip_special_tokens") is False
    if is_unusual or heat > _HOTTEST_SANE or demands.forces_length(body):
        return
    for kind, detail in find_text_defects(
        text, chat=protocol.takes_messages, prompt=json.dumps(body, ensure_ascii=False)
    ):
        # A reply that repeats a sign and then ends may be what was asked for. The calls' judge sees to their markup.
        if kind in (DefectKind.BLANK, DefectKind.TOOL_MARKUP) or (
            kind is DefectKind.REPEATED_TOKEN and not is_cut(observation)
        ):
            continue
        known_to = ("output.degenerate", "output.control-token", "output.reasoning-tag", "output.past-turn")
        yield Symptom(
            Kind.DAMAGE, kind, "a clean answer", f"the reply {detail}", known_to, None, kind in _ASKED_FOR, text
        )


def _bad_calls(protocol: Protocol, observation: Observation) -> Iterator[Symptom]:
    body, reply = observation.attempt.request.body, observation.reply
    tools, forced = demands.tools(body), demands.forces_a_call(body)
    if not tools or (has_miswritten_call(reply.text) and not forced):
        return
    defects = find_call_defects(reply, tools, protocol.name, finished=has_ended(observation), forced=forced)
    is_promised = any(tool.strict for tool in tools if tool.name in {call.name for call in reply.tool_calls.values()})
    for defect in defects:
        is_the_models = defect.may_be_the_model and not (defect.kind is CallKind.MISMATCH and is_promised)
        if forced or not is_the_models:
            known_to: tuple[str, ...] = (
                "tools.unparsed-call",
                "tools.broken-call",
                "tools.finish-reason",
                "stream.tool-call",
            )
            yield Symptom(
                Kind.CALL,
                defect.kind.name,
                defect.expected,
                defect.observed,
                known_to,
                None,
                is_the_models,
                shown(reply),
            )
    if forced and has_ended(observation) and not (defects or reply.tool_calls or demands.json_schema(body) is not None):
        known_to = ("parameter.tool-choice", "tools.choice-ignored")
        yield Symptom(Kind.IGNORED, "tool_choice", "a tool call", "no tool is called", known_to, answer=reply.text)


def _bad_json(observation: Observation) -> Iterator[Symptom]:
    body, reply = observation.attempt.request.body, observation.reply
    text, schema = without_reasoning(reply.text), demands.json_schema(body)
    if schema is None or reply.tool_calls or not text.strip() or demands.forces_a_call(body):
        return
    defect = find_json_defect(text, schema or None, finished=has_ended(observation))
    if defect or text.lstrip()[0] not in '{["-0123456789tfn':
        observed = f"the reply {defect.detail if defect else 'does not begin as JSON'}"
        known_to = ("parameter.json-schema", "parameter.json-object", "output.json")
        is_mismatch = defect is not None and defect.kind is DefectKind.SCHEMA_MISMATCH
        yield Symptom(
            Kind.IGNORED,
            "schema" if is_mismatch else "json",
            "JSON in the requested form",
            observed,
            known_to,
            answer=text,
        )


def differences(protocol: Protocol, changed: Observation, twin: Observation, is_greedy: bool) -> list[Symptom]:
    """The relations of generated requests. They read a request's options from its spec, which a body lacks."""

    def described(observation: Observation) -> Observation:
        tools = tuple(demands.tools(observation.attempt.request.body))
        options = ({Option.TEMPERATURE: 0} if is_greedy else {}) | ({Option.TOOLS: tools} if tools else {})
        spec = RequestSpec("", max_tokens_of(observation), options=options)
        return replace(observation, attempt=replace(observation.attempt, spec=spec))

    return list(relations.differences(protocol, Wording(RequestSpec("")), described(changed), described(twin)))
