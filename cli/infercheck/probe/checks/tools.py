"""Whether the calls that a model makes arrive whole, streamed and not."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.answers.reasoning import has_reasoning
from infercheck.answers.tool_calls import FINISH_FOR_TOOL_CALLS, Kind, parsed_calls, shown
from infercheck.probe.cases.tool_faults import call_faults
from infercheck.probe.cases.tool_requests import TYPED, both_ways, chooses_to_call
from infercheck.probe.check import Fault, Note, check, offers
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.hints import TOOL_PARSER_HINTS, Hint
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.protocols.core.request_spec import Option

_CHOOSE_THE_PARSER = "Set the tool-call parser that matches the model's format"


@check(
    "tools.unparsed-call",
    "error",
    "A tool call comes back as text, or is lost",
    why="The tool never runs. The agent stops, or shows the markup to its user.",
    fix=f"{_CHOOSE_THE_PARSER}, and the reasoning parser if the model reasons. If only streams are affected, upgrade "
    "the server, and send requests with tools unstreamed until then.",
    applies=offers(Option.TOOLS),
    fixer="configuration",
    hints=TOOL_PARSER_HINTS,
)
def unparsed_call(route: ModelRoute) -> Iterator[Fault | Note]:
    return call_faults(route, Kind.AS_TEXT, Kind.SWALLOWED, Kind.LEAKED_MARKER)


@check(
    "tools.broken-call",
    "error",
    "A client cannot use a tool call",
    why="Clients merge a stream's deltas by index, find the tool by name, parse the arguments, and answer each call by "
    "its id. They raise, or run the wrong call.",
    fix="Give each call its own `index` and `id`, the tool's exact name, and a JSON object as its arguments, which is "
    f"{{}} for a tool without parameters. {_CHOOSE_THE_PARSER}, or upgrade the server.",
    applies=offers(Option.TOOLS),
    hints=[
        Hint(
            "ollama",
            "Upgrade Ollama. Until then, use /api/chat, which sends each call whole, or do not stream requests "
            "with tools.",
        )
    ],
)
def broken_call(route: ModelRoute) -> Iterator[Fault | Note]:
    return call_faults(route, Kind.DELTAS, Kind.IDS, Kind.NAME, Kind.NOT_AN_OBJECT)


@check(
    "tools.wrong-arguments",
    "error",
    "A tool call's arguments are altered, or do not fit the schema",
    why="The tool rejects the call, or writes damaged text to a file.",
    fix=f"{_CHOOSE_THE_PARSER}; it must take each value's type from the schema and leave strings unchanged. If the "
    "model itself writes such arguments, turn on constrained decoding for tool calls.",
    applies=offers(Option.TOOLS),
    fixer="configuration",
    hints=TOOL_PARSER_HINTS,
)
def wrong_arguments(route: ModelRoute) -> Iterator[Fault | Note]:
    return call_faults(route, Kind.WRONG_TYPE, Kind.ALTERED_TEXT, Kind.MISMATCH)


@check(
    "tools.stream-differs",
    "error",
    "A streamed request gets other tool calls than an unstreamed one",
    why="Agents nearly always stream, so they lose calls or arguments that a test with curl shows to be right.",
    fix="The server's streaming tool parser disagrees with its unstreamed one. Upgrade the server, and send requests "
    "with tools in the way that works until then.",
    applies=lambda route: offers(Option.TOOLS)(route) and route.protocol.streams,
    hints=TOOL_PARSER_HINTS,
)
def stream_differs(route: ModelRoute) -> Iterator[Fault | Note]:
    return call_faults(route, Kind.STREAM_DIFFERS)


@check(
    "tools.finish-reason",
    "error",
    "The finish reason misreports a tool call",
    why="Agents run tools when the finish reason says so. They stop early, or run a call that was cut off.",
    fix="End a reply that has whole calls with `tool_calls` (Anthropic: `tool_use`), and one that `max_tokens` cut "
    "with `length` (Anthropic: `max_tokens`).",
    applies=offers(Option.TOOLS),
)
def finish_reason(route: ModelRoute) -> Iterator[Fault | Note]:
    yield from call_faults(route, Kind.FINISH)
    if route.protocol.name not in FINISH_FOR_TOOL_CALLS or not chooses_to_call(route):
        return
    for whole in both_ways(route, TYPED):
        spec, tokens = whole.attempt.spec, whole.reply.output_tokens or 0
        if not spec or tokens < 2 or not _has_whole_calls(whole.reply):
            continue
        # Two thirds of the way through, the model has named the tool and is writing its arguments.
        arguments = "".join(call.arguments for call in whole.reply.tool_calls.values())
        call_tokens = min(len(arguments) // 4, tokens) if has_reasoning(whole.reply) else tokens
        shorter = replace(spec, max_tokens=tokens - call_tokens + 2 * call_tokens // 3)
        cut = route.send("a call that max_tokens cuts off", shorter)
        expected = "the finish reason for `max_tokens`, such as `length`"
        if cut.failed:
            yield Fault(cut, expected, cause="cut off")
        elif cut.reply.finish is Finish.TOOL_CALL and not _has_whole_calls(cut.reply):
            observed = "a call that was cut off is reported as a whole tool call"
            yield Fault(cut, expected, observed, "cut off", answer=shown(cut.reply), good_answer=shown(whole.reply))


def _has_whole_calls(reply: Reply) -> bool:
    return bool(reply.tool_calls) and all(isinstance(arguments, dict) for _, arguments in parsed_calls(reply))
