"""The features of a conversation: every order of roles that clients produce, and what their turns hold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from infercheck.probe.cases.conversations import tool_round
from infercheck.probe.cases.tool_definitions import CLOCK, WEATHER
from infercheck.probe.generated.features import Effect, Feature, Hides, Wording
from infercheck.protocols.core.conversation import Message, ToolCall
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.request_spec import Option, RequestSpec

Turns = list[Message]

_HELLO, _GREETING = Message("user", "Hello."), Message("assistant", "Hello! How can I help?")
_INSTRUCTION = "Keep it short."


def _turns(name: str, words: str, edit: Callable[[Turns], Turns], tokens: int, **traits: Any) -> Feature:
    """`edit` gets the turns before the question. Refusing an order of roles stops the clients that produce it."""

    def change(spec: RequestSpec, _: Wording) -> RequestSpec:
        return replace(spec, history=tuple(edit(list(spec.history))))

    usual: dict[str, Any] = {"kind": "conversation", "is_ordinary": True, "if_refused": "warning"}
    return Feature(name, words, change, Effect.PROMPT, tokens=tokens, **(usual | traits))


_OPTIONAL: dict[str, Any] = {"is_ordinary": False, "if_refused": None}


def features_of(protocol: Protocol, tools: Feature | None) -> Iterator[Feature]:
    earlier = _turns("earlier-turn", "an earlier turn", lambda _: [_HELLO, _GREETING], 20)
    yield earlier
    again = Message("assistant", "Ask me anything.")
    yield _turns(
        "assistant-twice",
        "two assistant turns in a row",
        lambda turns: [*turns, again],
        10,
        parent=earlier,
        **_OPTIONAL,
    )
    emptied = _first_of(lambda turn: turn.role == "assistant", content="")
    yield _turns("empty-turn", "an empty assistant turn", emptied, 0, parent=earlier, **_OPTIONAL)
    if "system" in protocol.placed_roles:
        late = Message("system", "Stay polite.")
        words = "a system message after the first turn"
        yield _turns("late-system", words, lambda turns: [*turns, late], 10, parent=earlier)
    if tools:
        yield from _tool_rounds(tools)
    opening = Message("user", "I have a question.")
    yield _turns("user-twice", "two user turns in a row", lambda turns: [opening, *turns], 10)
    yield _turns("assistant-first", "a conversation that the assistant opens", lambda turns: [_GREETING, *turns], 12)
    instructions: dict[str, Any] = {"kind": "instructions", "slot": "instructions"}
    system, developer = Message("system", _INSTRUCTION), Message("developer", _INSTRUCTION)
    yield _turns("system", "a system message", lambda turns: [system, *turns], 10, **instructions)
    if "developer" in protocol.placed_roles:
        yield _turns("developer", "a developer message", lambda turns: [developer, *turns], 10, **instructions)
    words = "an assistant turn to continue"
    yield Feature(
        "prefill", words, _prefill, Effect.PROMPT, "conversation", "ending", tokens=10, hides=Hides.ALL_CONTENT
    )
    if protocol.takes_content_parts:
        traits: dict[str, Any] = {"is_ordinary": True, "if_refused": "warning"}
        yield Feature("content-parts", "content as a list of parts", _in_parts, Effect.PROMPT, **traits)


def _call(number: int, city: str) -> ToolCall:
    # Mistral's templates accept only ids of nine letters and digits.
    return ToolCall(WEATHER.name, f'{{"city": "{city}"}}', f"call{number:05}")


def _another_round(number: int, city: str) -> Callable[[Turns], Turns]:
    return lambda turns: [*turns[:-1], *tool_round((_call(number, city), "Cloudy.")), turns[-1]]


def _first_of(is_wanted: Callable[[Message], Any], **changes: Any) -> Callable[[Turns], Turns]:
    def edit(turns: Turns) -> Turns:
        place = next(place for place, turn in enumerate(turns) if is_wanted(turn))
        return [*turns[:place], replace(turns[place], **changes), *turns[place + 1 :]]

    return edit


def _with_a_second_call(turns: Turns) -> Turns:
    place = next(place for place, turn in enumerate(turns) if turn.tool_calls)
    call = _call(4, "Tokyo")
    turn = replace(turns[place], tool_calls=(*turns[place].tool_calls, call))
    return [*turns[:place], turn, turns[place + 1], Message("tool", "Rainy.", result_of=call), *turns[place + 2 :]]


def _tool_rounds(tools: Feature) -> Iterator[Feature]:
    """A round is a question, a call, its result and the assistant's answer. The others edit it."""
    turns = [Message("user", "Is it fine in Rome?"), *tool_round((_call(1, "Rome"), "Sunny."))]
    turns.append(Message("assistant", "Yes, it is."))
    needed: dict[str, Any] = {"if_refused": "error"}
    first = _turns("tool-round", "an earlier tool call", lambda old: [*old, *turns], 70, companion=tools, **needed)
    yield first
    detail: dict[str, Any] = {"parent": first, "is_a_detail": True}
    needed, optional = needed | detail, _OPTIONAL | detail
    yield (second := _turns("second-round", "a second tool round", _another_round(2, "Lima"), 45, **needed))
    yield _turns("third-round", "a third tool round", _another_round(3, "Oslo"), 45, **needed | {"parent": second})
    yield _turns("parallel-results", "two calls in one earlier turn", _with_a_second_call, 35, **detail)
    result, call = (lambda turn: turn.result_of), (lambda turn: turn.tool_calls)
    yield _turns("empty-result", "an empty tool result", _first_of(result, content=""), 0, slot="result", **needed)
    as_json = _first_of(result, content='[{"ok": true, "note": null}]')
    yield _turns("json-result", "a tool result that is JSON", as_json, 10, slot="result", **needed)
    # Some makers' own libraries refuse these two.
    yield _turns("text-beside-call", "text beside a tool call", _first_of(call, content="I will look."), 5, **optional)
    thought = _first_of(call, reasoning="The tool may know.")
    yield _turns("earlier-reasoning", "reasoning in an earlier turn", thought, 8, **optional)
    ending: dict[str, Any] = {"slot": "ending", "parent": first}
    yield _turns("user-after-tool", "a user turn straight after a tool result", lambda turns: turns[:-1], 0, **ending)
    traits: dict[str, Any] = {"is_ordinary": True, "if_refused": "error", **ending}
    words = "a tool result as the last turn"
    yield Feature("result-last", words, _ending_with_the_result, Effect.PROMPT, "conversation", **traits)


def call_without_arguments(tool_round_feature: Feature) -> Feature:
    """It needs a tool of its own, so it is tried once and not in every pair."""

    def change(spec: RequestSpec, _: Wording) -> RequestSpec:
        turns = tool_round((ToolCall(CLOCK.name, "{}", _call(5, "").id), "Noon."))
        asked = Message("user", "What time is it?")
        spec = replace(spec, history=(*spec.history, asked, *turns, Message("assistant", "It is noon.")))
        return spec.with_options({Option.TOOLS: (CLOCK, *spec.options.get(Option.TOOLS, ()))})

    traits: dict[str, Any] = {"parent": tool_round_feature, "is_ordinary": True, "if_refused": "error", "tokens": 90}
    words = "an earlier call without arguments"
    return Feature("no-arguments", words, change, Effect.PROMPT, "conversation", **traits)


def _ending_with_the_result(spec: RequestSpec, _: Wording) -> RequestSpec:
    turns = list(spec.history[:-1])
    place = max(place for place, turn in enumerate(turns) if turn.role == "user")
    turns[place] = spec.messages[-1]
    return replace(spec, prompt="", images=(), history=tuple(turns))


def _prefill(spec: RequestSpec, wording: Wording) -> RequestSpec:
    assert wording.question
    return replace(spec, prompt="", images=(), history=(*spec.messages, Message("assistant", wording.question.lead_in)))


def _in_parts(spec: RequestSpec, _: Wording) -> RequestSpec:
    turns = (replace(turn, content=turn.parts) if turn.content else turn for turn in spec.messages)
    return replace(spec, prompt="", images=(), history=tuple(turns))
