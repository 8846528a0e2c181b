"""Whether an answer that is right when asked plainly stays right along the other paths through a server."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.answers.defects import DefectKind
from infercheck.answers.refusals import may_be_a_refusal
from infercheck.probe.cases.answer_paths import repeats, require_plain_path_works
from infercheck.probe.cases.known_answers import generates_first, right_answers
from infercheck.probe.check import Diagnosis, Fault, Note, Phase, check, does
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.reporting import causes_of, fault_of
from infercheck.probe.generated.symptoms import Kind
from infercheck.protocols.core.protocol import Task

# Release 0.2 tried these features, and reported whatever they broke under one id.
_RELEASED = {
    *("stream", "temperature", "default-sampling", "sampling", "top-p", "seed", "penalties", "logprobs", "stop"),
    *("choices", "earlier-turn", "thinking-off"),
}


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


_OF_A_PARSER = ("blank", DefectKind.REASONING_TAG)
_PARSER_SLIP = Diagnosis(
    "The answer is lost, or keeps a reasoning tag, beside certain parameters",
    "The plain request of a smoke test works, while clients that send these parameters get a broken answer.",
    "A reasoning or tool-call parser usually causes this, by taking another path for such a request. Upgrade the "
    "server, and until then have clients leave out one of the features that the finding names.",
    fixer="makers",
)


@check(
    "output.with-parameter",
    "error",
    "An ordinary parameter breaks the answer",
    why="The plain request of a smoke test works, while the requests that real clients send get garbage.",
    fix="The request named under Sent shows the parameter. Turn off speculative decoding and custom sampling kernels, "
    "and check the default sampling values in generation_config.json.",
    phase=Phase.COMBINED,
    applies=does(Task.GENERATE),
    fixer="configuration",
    harm="wrong-answer",
)
def with_parameter(route: ModelRoute) -> Iterator[Fault | Note]:
    next(right_answers(route))
    for cause in causes_of(route, Kind.DAMAGE):
        require_plain_path_works(route)
        fault = fault_of(route, cause, keeps_id=set(cause.needs) <= _RELEASED)
        is_of_a_parser = cause.symptom.key in _OF_A_PARSER and not fault.keeps_id
        yield replace(fault, diagnosis=_PARSER_SLIP) if is_of_a_parser else fault
