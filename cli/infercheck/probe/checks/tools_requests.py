"""Whether a server that takes tools also takes the requests that agents ordinarily send, round after round."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from infercheck.answers.degenerate import find_degeneration
from infercheck.answers.markers import find_markers
from infercheck.answers.questions import ANSWER_TOKENS
from infercheck.answers.text import find_text_defects
from infercheck.answers.tool_calls import shown
from infercheck.discovery.limits import limit_in_error
from infercheck.probe.cases.accounting import expressible, send_briefly, send_padded
from infercheck.probe.cases.conversations import (
    ASK,
    ONE_TOOL,
    TOOL_CONVERSATIONS,
)
from infercheck.probe.cases.route_refusals import with_route_blamed
from infercheck.probe.cases.template_causes import REFUSED_BY_THE_TEMPLATE
from infercheck.probe.cases.tool_requests import (
    CHOSEN,
    NAMED,
    NO_PARAMETERS,
    PARALLEL,
    REQUIRED,
    CallCase,
    both_ways,
    call_cases,
    chooses_to_call,
    has_sound_call,
    require_tools,
    send_call,
    smallest_case,
)
from infercheck.probe.cases.valid_requests import forced_tool_call, greedy
from infercheck.probe.check import Diagnosis, Fault, check, offers
from infercheck.probe.client.ask import had_no_room_to_answer
from infercheck.probe.client.observation import Inconclusive, Observation, options_of, reached_max_tokens
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.brief import ordinary_tool_causes
from infercheck.probe.generated.reporting import fault_of, severity_of_refusal
from infercheck.probe.generated.symptoms import Kind, failure_of
from infercheck.probe.hints import VLLM_AUTO_TOOL_CHOICE
from infercheck.protocols.core.conversation import Message
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.outcomes import Outcome
from infercheck.results.probe import Severity

_AS_OTHERS = "an answer, as other requests with tools get"
_ONLY_FORCED_CALLS = Diagnosis(
    "Tools are taken only if a call is forced",
    "Agents leave the choice to the model, so every one of their requests is refused.",
    "Read the server's message. It usually names the setting that lets the model choose its calls.",
    hints=[VLLM_AUTO_TOOL_CHOICE],
)


class _Sent(NamedTuple):
    observation: Observation
    if_refused: Severity | None
    """How bad a 4xx is. It is an error where an agent cannot do without the request, and None where it is fine."""
    case: CallCase | None = None
    """Set where the model writes a call, so that the outcome also depends on what it writes."""
    why_refused: Diagnosis | None = None


def _ordinary_requests(route: ModelRoute) -> Iterator[_Sent]:
    require_tools(route)
    offered = send_padded(route, ONE_TOOL)
    if not offered.ran_the_model:
        # Only forced calls work here, so every other request would be turned away for the same reason.
        yield _Sent(offered, "warning", why_refused=_ONLY_FORCED_CALLS)
        return
    for conversation in expressible(route, TOOL_CONVERSATIONS):
        if conversation.may_be_unsupported:
            yield _Sent(send_padded(route, conversation), "warning", why_refused=REFUSED_BY_THE_TEMPLATE)
        else:
            yield _Sent(send_padded(route, conversation), "error")
    for call_case in call_cases(route):
        # `response.server-error` reports a server on which no forced call works.
        if not (call_case is NAMED and _broke(forced_tool_call(route))):
            yield from (_Sent(each, "warning", call_case) for each in both_ways(route, call_case))


def _generated_faults(route: ModelRoute, kind: Kind) -> Iterator[Fault]:
    require_tools(route)
    if not send_padded(route, ONE_TOOL).ran_the_model:
        return
    for cause in ordinary_tool_causes(route):
        severity = severity_of_refusal(cause) if kind is Kind.REFUSAL else "error"
        if cause.symptom.kind is kind and severity:
            yield fault_of(route, cause, severity, keeps_id=True)


def _shrunk_call(route: ModelRoute, case: CallCase | None, fault: Fault) -> Fault:
    """A call of a generated tool is reduced to the part of its schema that it fails for."""
    if case is None or case.form is None:
        return fault
    way, failure = fault.observation.streamed, failure_of(fault.observation)
    if any(
        failure_of(both_ways(route, each)[way]) == failure for each in (CHOSEN, REQUIRED) if each in call_cases(route)
    ):
        return fault
    smallest = smallest_case(case, lambda each: failure_of(both_ways(route, each)[way]) == failure)
    assert smallest.form
    return replace(fault, observation=both_ways(route, smallest)[way], needs=smallest.form.needs, keeps_id=True)


def _broke(observation: Observation) -> bool:
    return observation.failed or observation.reply.outcome is Outcome.MALFORMED


def _breaks_without_tools(route: ModelRoute, observation: Observation) -> bool:
    """Then its instructions are the cause, and the failure of that simpler request is the one reported."""
    spec = observation.attempt.spec
    history = tuple(each for each in (spec.history if spec else ()) if each.role in ("system", "developer"))
    return bool(history) and _broke(send_briefly(route, "a conversation", RequestSpec(ASK.text, history=history)))


def _refused(observation: Observation) -> bool:
    return observation.refused and not (observation.filtered or limit_in_error(observation.exchange.body))


@check(
    "tools.refused",
    "error",
    "Some requests with tools are taken, but ordinary others are refused",
    why="One tool from an MCP server or a pydantic model, or one ordinary turn, stops every request of an agent.",
    fix="Read the server's message for what it rejects. Upgrade the server or its chat template, or have the client "
    "simplify such requests.",
    applies=offers(Option.TOOLS),
    fixer="configuration",
)
def refused(route: ModelRoute) -> Iterator[Fault]:
    yield from (with_route_blamed(route, fault) for fault in _generated_faults(route, Kind.REFUSAL))
    for observation, severity, case, diagnosis in _ordinary_requests(route):
        if severity and _refused(observation):
            # A server that has broken down may refuse everything.
            route.once("alive after a refusal", lambda: route.session.confirm_alive(route.model.name))
            fault = _shrunk_call(route, case, Fault(observation, _AS_OTHERS, severity=severity, diagnosis=diagnosis))
            yield fault if diagnosis else with_route_blamed(route, fault)


@check(
    "tools.server-error",
    "error",
    "An ordinary request with tools gets a server error, or a reply that cannot be read",
    why="The agent retries a request that can never succeed, and its conversation cannot go on.",
    fix="Read the server's log: the exception usually comes from the chat template, the conversion of a schema into a "
    "grammar, or the tool-call parser. Upgrade the server, or use the model's current tool-calling template.",
    applies=offers(Option.TOOLS),
)
def server_error(route: ModelRoute) -> Iterator[Fault]:
    yield from _generated_faults(route, Kind.FAILURE)
    for observation, _, case, _ in _ordinary_requests(route):
        if _broke(observation) and _breaks_without_tools(route, observation):
            route.note_reported(observation)
        elif _broke(observation):
            # Ollama and llama.cpp answer with a 500 when the model slips and writes a call that cannot be parsed.
            is_a_slip = case is not None and not any(map(_broke, both_ways(route, case, wording=1)))
            severity: Severity | None = "warning" if is_a_slip else None
            yield _shrunk_call(route, case, Fault(observation, _AS_OTHERS, severity=severity))


def _next_round(route: ModelRoute, first: Observation) -> Observation:
    """Sends the model's turn back as a client would, with a result for each of its calls."""
    assert first.attempt.spec
    turn = route.protocol.own_turn(first.reply)
    results = (Message("tool", "It is noon, sunny and 18 degrees.", result_of=call) for call in turn.tool_calls)
    history = (*first.attempt.spec.messages, turn, *results)
    spec = RequestSpec("", history=history, options={Option.TOOLS: options_of(first)[Option.TOOLS]})
    return send_call(
        route, f"the round after {first.case.removesuffix(', streamed')}", spec, first.streamed, ANSWER_TOKENS
    )


def _rounds(route: ModelRoute, case: CallCase, wording: int) -> dict[bool, tuple[Observation, Observation]]:
    """Each reply that has sound calls and the reply that follows it, by whether they were streamed."""
    whole = (each for each in both_ways(route, case, wording) if not reached_max_tokens(each))
    sound = (each for each in whole if has_sound_call(each, route.protocol.name))
    return dict(route.each(lambda first: (first.streamed, (first, _next_round(route, first))), sound))


def _flaw_in_answer(route: ModelRoute, observation: Observation) -> str | None:
    """What is wrong with the answer to a tool's result, unless the model's other answers have the same flaw."""
    reply = observation.reply
    if not observation.ran_the_model or observation.filtered or reply.tool_calls or had_no_room_to_answer(observation):
        return None
    flaw = next(iter(find_text_defects(reply.text)), None)
    if flaw is None:
        return None
    plain = greedy(route, observation.streamed).reply
    return None if find_markers(plain.text) or find_degeneration("".join(plain.reasoning) + plain.text) else flaw.detail


@check(
    "tools.next-round",
    "error",
    "The conversation cannot go on after a tool call",
    why="Clients send the model's turn back exactly as it came, with the results. Every agent stops at its first tool.",
    fix="The server must accept its own output as input, with null content, reasoning, its own call ids and arguments "
    "as a string. Read its log for the template's exception, and upgrade the server or the chat template.",
    applies=offers(Option.TOOLS),
)
def next_round(route: ModelRoute) -> Iterator[Fault]:
    require_tools(route)
    if not chooses_to_call(route):
        raise Inconclusive("the model chose to call no tool")
    cases = (CHOSEN, PARALLEL, NO_PARAMETERS)
    route.prepare(lambda case: _rounds(route, case, 0), cases)
    for case in cases:
        for streamed, (first, second) in _rounds(route, case, 0).items():
            if _broke(second) or _refused(second):
                yield Fault(second, "an answer to the tool's result", answer=shown(first.reply))
            elif flaw := _flaw_in_answer(route, second):
                again = _rounds(route, case, 1).get(streamed)
                if again and _flaw_in_answer(route, again[1]):
                    yield Fault(second, "an answer to the tool's result", f"the reply {flaw}", answer=second.reply.text)
    yield from _reused_ids(route)


def _reused_ids(route: ModelRoute) -> Iterator[Fault]:
    """Asks for a second call in one conversation. Clients that keep results by id confuse it with the first."""
    for first, _ in _rounds(route, CHOSEN, 0).values():
        spec = _next_round(route, first).attempt.spec
        assert spec
        history = (*spec.history, Message("assistant", "It is sunny."))
        later = replace(spec, history=history, prompt=CHOSEN.wordings[1].prompt)
        third = send_call(route, "a second call in one conversation", later, first.streamed)
        earlier = {call.id for call in first.reply.tool_calls.values() if call.id}
        if reused := next((call.id for call in third.reply.tool_calls.values() if call.id in earlier), None):
            observed = f"the id {reused} is given to a second call in the same conversation"
            yield Fault(third, "a new id for each call", observed, "reused id", "warning")
