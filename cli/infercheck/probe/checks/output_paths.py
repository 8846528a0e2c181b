"""Whether an answer that is right when asked plainly stays right along the other paths through a server."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infercheck.answers.markers import without_reasoning
from infercheck.answers.refusals import may_be_a_refusal
from infercheck.probe.cases.answer_paths import Path, fault_along, repeats
from infercheck.probe.cases.known_answers import (
    Answer,
    ask,
    can_switch_thinking_off,
    generates_first,
    modes,
    right_answers,
)
from infercheck.probe.check import Fault, Note, Phase, check
from infercheck.probe.client.observation import Declined
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.conversation import Message
from infercheck.protocols.core.request_spec import Option, RequestSpec

_SAMPLING = {Option.TEMPERATURE: 0.7}
_OPENAI_SAMPLING = {"top_p": 0.9, "presence_penalty": 0.1, "frequency_penalty": 0.1, "seed": 7}
_EARLIER_TURNS = (Message("user", "Hello."), Message("assistant", "Hello! How can I help you?"))


@check(
    "output.intermittent",
    "error",
    "A question is answered correctly at one time and not at another",
    why="Some share of all replies is garbage, and a test with one request passes more often than not.",
    fix="Probe each replica directly, and restart the one that fails. If only the first reply is right, turn prefix "
    "caching off.",
    phase=Phase.ANSWERS,
    applies=generates_first,
    fixer="configuration",
    harm="wrong-answer",
)
def intermittent(route: ModelRoute) -> Iterator[Fault | Note]:
    sent = repeats(route)
    broken = sorted((each for each in sent if each.is_broken), key=lambda each: not each.is_damaged)
    if sum(each.is_damaged for each in broken) > 1 or len({each.good.question for each in broken}) > 1:
        first = broken[0]
        observed = f"the reply {first.detail}; {len(broken)} of {len(sent)} repeats broke"
        if all(not each.is_damaged and may_be_a_refusal(each.answer.text) for each in broken):
            yield first.answer.fault(f"{observed}, though the model may only be declining", first.good, "warning")
        else:
            yield first.answer.fault(observed, first.good)
    elif broken and broken[0].is_damaged:
        observed = f"the reply {broken[0].detail}, once in {len(sent)} repeats"
        yield broken[0].answer.fault(observed, broken[0].good, "warning")


def _with(good: Answer, options: Mapping[Option, Any], **changes: Any) -> RequestSpec:
    return replace(good.spec, options={**good.spec.options, **options}, **changes)


def _near_miss(good: Answer) -> dict[Option, Any]:
    """A stop string that begins like the answer's end. The server must hold that text back, and then release it."""
    text = without_reasoning(good.text)
    start = text.lower().rfind(good.question.answer.lower())
    return {Option.STOP: [text[start : start + 20] + "sent(Purpose.VALID, Purpose.OWN)"]}


def _feature_paths(route: ModelRoute) -> dict[Option | str, Path]:
    stream, protocol = modes(route)[-1], route.protocol
    extra = _OPENAI_SAMPLING if Option.CHOICES in protocol.options else {}
    paths: dict[Option | str, Path] = {
        "defaults": Path("with the server's default sampling", lambda good: replace(good.spec, options={})),
        Option.TEMPERATURE: Path("with sampling", lambda good: _with(good, _SAMPLING, extra=extra)),
        Option.LOGPROBS: Path("with logprobs", lambda good: _with(good, {Option.LOGPROBS: 2}), keeps_answer=True),
        Option.STOP: Path(
            "with a stop string that never matches",
            lambda good: _with(good, _near_miss(good), stream=stream),
            keeps_answer=True,
        ),
        Option.CHOICES: Path("with two choices", lambda good: _with(good, _SAMPLING | {Option.CHOICES: 2})),
    }
    if protocol.takes_messages:
        paths["history"] = Path("after an earlier turn", lambda good: replace(good.spec, history=_EARLIER_TURNS))
    if can_switch_thinking_off(route):
        for mode in modes(route):
            paths[f"no thinking, {mode}"] = _changed(
                "with thinking switched off", options={Option.THINKING: False}, stream=mode
            )
    return {key: path for key, path in paths.items() if not isinstance(key, Option) or key in protocol.options}


def _changed(case: str, **changes: Any) -> Path:
    return Path(case, lambda good: replace(good.spec, **changes))


def _together(route: ModelRoute, working: list[Path]) -> Path:
    def change(good: Answer) -> RequestSpec:
        specs = [path.change(good) for path in working]
        options = {option: value for spec in specs for option, value in spec.options.items()}
        if Option.CHOICES in options:
            options |= _SAMPLING
        history = max((spec.history for spec in specs), key=len)
        return replace(good.spec, options=options, history=history, stream=modes(route)[-1])

    return Path("with several parameters together", change)


@check(
    "output.with-parameter",
    "error",
    "An ordinary parameter breaks the answer",
    why="The plain request of a smoke test works, while the requests that real clients send get garbage.",
    fix="The request named under Sent shows the parameter. Turn off speculative decoding and custom sampling kernels, "
    "and check the default sampling values in generation_config.json.",
    phase=Phase.ANSWERS,
    applies=generates_first,
    fixer="configuration",
    harm="wrong-answer",
)
def with_parameter(route: ModelRoute) -> Iterator[Fault | Note]:
    good, working, faults = next(right_answers(route)), [], []
    paths = _feature_paths(route).values()
    route.prepare(lambda path: ask(route, path.case, good.question, path.change(good)), paths)
    for path in paths:
        # The `parameter` and `response` families report a parameter that is refused, or that causes an error.
        if ask(route, path.case, good.question, path.change(good)).is_judged:
            with suppress(Declined):
                fault = fault_along(route, path)
                faults += [fault] if fault else []
                working += [] if fault else [path]
    yield from faults
    if len(working) > 1:
        together = _together(route, working)
        observation = ask(route, together.case, good.question, together.change(good)).observation
        if observation.crashed:
            yield Fault(observation, "an answer, as each parameter gets by itself", cause="")
        elif observation.ran_the_model and (fault := fault_along(route, together)):
            yield fault
