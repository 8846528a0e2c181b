"""Whether tools work beside the other features of a request, and leave other answers alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from infercheck.answers.defects import DefectKind
from infercheck.answers.markers import find_markers, without_reasoning
from infercheck.answers.questions import fact_question
from infercheck.answers.structured import find_json_defect
from infercheck.answers.tool_calls import Kind, shown
from infercheck.probe.cases.tool_definitions import CLOCK, WEATHER
from infercheck.probe.cases.tool_requests import (
    CHOSEN,
    NAMED,
    PARALLEL,
    REQUIRED,
    CallCase,
    Wording,
    both_ways,
    chooses_to_call,
    defects_of,
    require_tools,
    send_call,
    tried_to_call,
    with_options,
)
from infercheck.probe.cases.valid_requests import forbidden_tool_call, forced_tool_call
from infercheck.probe.check import Diagnosis, Fault, Note, check, offers
from infercheck.probe.client.ask import had_no_room_to_answer
from infercheck.probe.client.observation import Inconclusive, Observation, reached_max_tokens
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import TOOL_PARSER_HINTS, Hint
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.probe import Severity

_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "string", "enum": ["Paris", "Tokyo", "unknown"]}},
    "required": ["answer"],
    "additionalProperties": False,
}
_WITH_A_TOOL: dict[Option, Any] = {Option.TOOLS: (WEATHER,)}
_NEEDS_NO_TOOL = "a question that needs none of the tools"
_WITHOUT_TOOLS = "the same question without tools"
_WITH_A_FORMAT = {Option.JSON_SCHEMA: _ANSWER_SCHEMA}
_FORMAT_LAST = "send the format only in a last request without tools"
_NEEDS_A_STRICT_TOOL = Diagnosis(
    "Beside a response format, tools are called only if one is marked `strict`",
    "An agent with a typed result never calls tools that are not strict. OpenAI's own helpers mark theirs.",
    f"Have clients set `strict: true` on a tool, or {_FORMAT_LAST}.",
    fixer="configuration",
    hints=[
        Hint(
            "vllm",
            "Start vLLM with --tool-strict-level function, or have clients set `strict: true` on a tool.",
            by_design=True,
        )
    ],
)


def _finished(observation: Observation) -> bool:
    return observation.reply.ok and not (reached_max_tokens(observation) or observation.declines)


def _on_both_wordings(
    route: ModelRoute,
    case: CallCase,
    is_wrong: Callable[[Observation], bool],
    expected: str,
    observed: str,
    severity: Severity | None = None,
) -> Iterator[Fault]:
    for way, observation in enumerate(both_ways(route, case)):
        if is_wrong(observation) and is_wrong(both_ways(route, case, wording=1)[way]):
            yield Fault(observation, expected, observed, severity=severity, answer=shown(observation.reply))


def _made_no_call(observation: Observation) -> bool:
    return _finished(observation) and not tried_to_call(observation)


@check(
    "tools.choice-ignored",
    "error",
    "A limit on which tools are called is accepted and ignored",
    why="An agent gets prose where it needs a call, or calls that it had ruled out.",
    fix="Enforce `tool_choice` and `parallel_tool_calls`, streamed or not, or refuse them with a 400.",
    applies=offers(Option.TOOL_CHOICE),
)
def choice_ignored(route: ModelRoute) -> Iterator[Fault]:
    require_tools(route)
    # A server that ignores a named tool altogether is reported by `parameter.tool-choice`.
    forced = forced_tool_call(route)
    if forced.reply.tool_calls or forced.refused:
        yield from _on_both_wordings(route, REQUIRED, _made_no_call, "a tool call", "no call, though one is required")
    if forced.reply.tool_calls:
        yield from _on_both_wordings(
            route,
            NAMED,
            lambda each: _made_no_call(each) or _called_another_tool(each),
            f"a call of {WEATHER.name}",
            "the tool that `tool_choice` names is not the one called",
        )
    if not chooses_to_call(route):
        return
    yield from _on_both_wordings(
        route,
        with_options(PARALLEL, "two calls, with parallel calls switched off", {Option.PARALLEL_CALLS: False}),
        lambda each: len(each.reply.tool_calls) > 1,
        "one call at most",
        "several calls, though parallel calls are switched off",
        "warning",  # Every known client runs all the calls that it gets.
    )
    none = with_options(CHOSEN, "`tool_choice` none", {Option.TOOL_CHOICE: "none"})
    if not forbidden_tool_call(route).reply.tool_calls:
        yield from _on_both_wordings(
            route, none, lambda each: bool(each.reply.tool_calls), "no tool call", "a call, though calls are ruled out"
        )
    # The model writes a call because it is shown the tools, and the server rightly does not parse it.
    yield from _on_both_wordings(
        route,
        none,
        lambda each: any(defect.kind is Kind.AS_TEXT for defect in defects_of(each, route.protocol.name)),
        "an answer in words",
        "with calls ruled out, the model's call comes back as text",
        "warning",
    )


def _called_another_tool(observation: Observation) -> bool:
    return any(call.name == CLOCK.name for call in observation.reply.tool_calls.values())


def _ask_fact(route: ModelRoute, case: str, number: int, spec: RequestSpec, stream: bool) -> Observation:
    return send_call(route, case, replace(spec, prompt=fact_question(number).prompt()), stream)


@check(
    "tools.plain-answer",
    "error",
    "Offering tools breaks an answer that needs none",
    why="Agents send their tools with every request, so their users never get a plain answer.",
    fix="The tool-call parser must pass on text that is not a call. Set the parser that matches the model's format, or "
    "upgrade the server.",
    applies=offers(Option.TOOLS),
    fixer="configuration",
    hints=TOOL_PARSER_HINTS,
)
def plain_answer(route: ModelRoute) -> Iterator[Fault]:
    require_tools(route)
    if not chooses_to_call(route):
        raise Inconclusive("the model chose to call no tool, so tools may simply confuse it")
    for stream in (each.streamed for each in both_ways(route, CHOSEN)):
        if (fault := _spoiled_answer(route, 0, stream)) and _spoiled_answer(route, 1, stream):
            yield fault
            return
    if route.working_stream() and (fault := _altered_stream(route, 0)) and _altered_stream(route, 1):
        yield fault


def _altered_stream(route: ModelRoute, number: int) -> Fault | None:
    """A streaming parser holds back text that may begin a call, and some never let it go or send it twice."""
    whole, streamed = (
        _ask_fact(route, _NEEDS_NO_TOOL, number, RequestSpec("", options=_WITH_A_TOOL), stream)
        for stream in (False, True)
    )
    if not all(map(_made_no_call, (whole, streamed))) or not route.accepted(Option.TEMPERATURE):
        return None
    text = whole.reply.text.strip()
    # With equal token counts the model wrote the same thing twice, so the difference is the server's.
    if streamed.reply.text.strip() == text or streamed.reply.output_tokens != whole.reply.output_tokens:
        return None
    alone = (_ask_fact(route, _WITHOUT_TOOLS, number, RequestSpec(""), stream) for stream in (False, True))
    if len({each.reply.text.strip() for each in alone}) > 1 or route.call(whole.attempt).reply.text.strip() != text:
        return None
    observed = "with tools offered, the streamed text is not the unstreamed one"
    return Fault(streamed, "the same text, streamed or not", observed, answer=streamed.reply.text, good_answer=text)


def _spoiled_answer(route: ModelRoute, number: int, stream: bool) -> Fault | None:
    question = fact_question(number)
    offered = _ask_fact(route, _NEEDS_NO_TOOL, number, RequestSpec("", options=_WITH_A_TOOL), stream)
    reply = offered.reply
    if not offered.ran_the_model or offered.declines or tried_to_call(offered) or had_no_room_to_answer(offered):
        return None
    if not (flaw := next(iter(find_markers(reply.text)), None) or question.judge(reply.text)):
        return None
    alone = _ask_fact(route, _WITHOUT_TOOLS, number, RequestSpec(""), stream).reply.text
    if question.judge(alone) or find_markers(alone):
        return None
    # Some models decline whatever their tools cannot answer.
    severity: Severity | None = "warning" if flaw.kind is DefectKind.WRONG_ANSWER else None
    expected, observed = f'an answer with "{question.answer}", as without tools', f"the reply {flaw.detail}"
    return Fault(offered, expected, observed, flaw.kind, severity, answer=reply.text, good_answer=alone)


@check(
    "tools.response-format",
    "error",
    "Tools and a response format are accepted together, but only one of them works",
    why="An agent with a typed result never calls its tools, or gets a result that it cannot parse.",
    fix="Allow a tool call as well as the format, or refuse the combination with a 400. Until then, clients should "
    f"{_FORMAT_LAST}.",
    hints=[
        Hint(
            "vllm",
            "vLLM allows a call beside a format only with a strict tool or --tool-strict-level function, and only if "
            f"the --tool-call-parser has a structural tag. A strict tool did not help here, so {_FORMAT_LAST}.",
        ),
        Hint("sglang", f"SGLang applies only the format, and no setting changes that. Have clients {_FORMAT_LAST}."),
    ],
    applies=lambda route: offers(Option.TOOLS)(route) and Option.JSON_SCHEMA in route.protocol.options,
)
def response_format(route: ModelRoute) -> Iterator[Fault | Note]:
    require_tools(route)
    if not chooses_to_call(route):
        raise Inconclusive("the model chose to call no tool")
    alone = _ask_fact(route, "a response format", 0, RequestSpec("", options=_WITH_A_FORMAT), stream=False)
    if not _finished(alone) or _format_flaw(alone):
        raise Inconclusive("the response format does not work without tools either")
    case = with_options(CHOSEN, "a call beside a response format", _WITH_A_FORMAT)
    for way, observation in enumerate(both_ways(route, case)):
        if observation.refused:
            yield Note(f"{observation.case}: refused with {observation.exchange.status_name}")
        elif observation.failed:
            if not both_ways(route, CHOSEN)[way].failed:
                yield Fault(observation, "a call, or a 4xx that declines the combination")
        elif all(_format_stops_call(route, case, wording, way) for wording in (0, 1)):
            observed = "the model calls the tool without the format, and never with it"
            good = shown(both_ways(route, CHOSEN)[way].reply)
            fault = Fault(observation, "a tool call", observed, answer=shown(observation.reply), good_answer=good)
            if both_ways(route, _with_strict_tools(case))[way].reply.tool_calls:
                fault = replace(fault, severity="warning", diagnosis=_NEEDS_A_STRICT_TOOL)
            yield fault
    both, name = RequestSpec("", options=_WITH_A_TOOL | _WITH_A_FORMAT), "an answer in a format, beside tools"
    first = _ask_fact(route, name, 0, both, stream=False)
    if (flaw := _format_flaw(first)) and _format_flaw(_ask_fact(route, name, 1, both, stream=False)):
        expected = "JSON that fits the schema, as without tools"
        yield Fault(first, expected, f"the reply {flaw}", answer=first.reply.text, good_answer=alone.reply.text)


def _with_strict_tools(case: CallCase) -> CallCase:
    def strict(wording: Wording) -> Wording:
        closed = {"additionalProperties": False}
        tools = (replace(tool, schema={**(tool.schema or {}), **closed}, strict=True) for tool in wording.tools)
        return Wording(wording.prompt, tuple(tools))

    first, second = map(strict, case.wordings)
    return CallCase(f"{case.name}, with strict tools", (first, second), case.options)


def _format_stops_call(route: ModelRoute, case: CallCase, wording: int, way: int) -> bool:
    with_format = both_ways(route, case, wording)[way]
    return _made_no_call(with_format) and bool(both_ways(route, CHOSEN, wording)[way].reply.tool_calls)


def _format_flaw(observation: Observation) -> str | None:
    if not _finished(observation) or tried_to_call(observation):
        return None
    defect = find_json_defect(without_reasoning(observation.reply.text), _ANSWER_SCHEMA)
    return defect.detail if defect else None
