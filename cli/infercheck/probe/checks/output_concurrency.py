"""Whether answers stay right when requests share a batch, and after everything else that the probe sends."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from infercheck.answers.questions import known_question
from infercheck.probe.cases.answer_paths import Repeat, broken_now, repeats, require_plain_path_works
from infercheck.probe.cases.filler import filler
from infercheck.probe.cases.known_answers import Answer, ask, generates_first, modes, right_answers, spec_for
from infercheck.probe.check import Fault, Phase, check
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute, all_routes
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.probe.hints import PLAIN_ENGINE, Hint
from infercheck.threads import in_parallel

_ONE_AT_A_TIME = {
    "vllm": "--max-num-seqs 1",
    "sglang": "--max-running-requests 1",
    "llama.cpp": "--parallel 1",
    "ollama": "OLLAMA_NUM_PARALLEL=1",
}

_BURST = 32
_PADDING_WORDS = 40


@check(
    "output.under-concurrency",
    "error",
    "Answers break under concurrency",
    why="Every test of one request passes, and real users get garbage as soon as their requests share a batch.",
    fix="Limit the batch to one request to confirm it. Then turn off CUDA graphs, speculative decoding and KV cache "
    "quantization, one at a time.",
    phase=Phase.BURST,
    applies=generates_first,
    fixer="configuration",
    harm="wrong-answer",
    hints=tuple(
        Hint(server, f"Confirm it with {_ONE_AT_A_TIME[server]}. Then try {flags}.")
        for server, flags in PLAIN_ENGINE.items()
    ),
)
def under_concurrency(route: ModelRoute) -> Iterator[Fault]:
    next(right_answers(route))
    batches = [[route] * MAX_IN_FLIGHT]
    # Adapters of one base model share its batches, through kernels of their own. The other model goes first, so that
    # this one's prompts are read while it is generating.
    if other := _another_model(route):
        batches.append([other, route] * (MAX_IN_FLIGHT // 2))
    if route.session.settings.reaches("disruptive"):
        batches.append([route] * _BURST)
    for routes in batches:
        broken = _broken_in_a_batch(route, routes, 0)
        if broken and (again := _broken_in_a_batch(route, routes, len(routes) + 1)):
            broken = sorted(broken + again, key=lambda each: not each.is_damaged)
            if sum(each.is_damaged for each in broken) > 1 or len({each.good.question for each in broken}) > 2:
                require_plain_path_works(route)
                observed = f"the reply {broken[0].detail}; two batches broke, and the same requests alone did not"
                yield broken[0].answer.fault(observed, broken[0].good)
                return


def _another_model(route: ModelRoute) -> ModelRoute | None:
    routes = list(filter(generates_first, all_routes(route.probed.target_models)))
    place = routes.index(route)
    for other in routes[place + 1 :] + routes[:place]:
        with suppress(Inconclusive):
            next(right_answers(other))
            return other
    return None


def _broken_in_a_batch(route: ModelRoute, routes: list[ModelRoute], first: int) -> list[Repeat]:
    """Asks each of `routes` a question at once. Questions that `route` seems to get wrong are then asked alone."""
    batch = _ask_at_once(routes, first)
    if sum(answer.is_judged for answer in batch) < 2 and routes == [route] * MAX_IN_FLIGHT:
        raise Inconclusive("overlapping requests were not answered")
    usual = next(right_answers(route))
    own = (answer for answer, asked in zip(batch, routes, strict=True) if asked is route)
    suspects = [answer for answer in own if Repeat(usual, answer).is_broken][:MAX_IN_FLIGHT]
    pairs = (Repeat(ask(route, "the same alone", each.question, each.spec), each) for each in suspects)
    return [pair for pair in pairs if pair.good.is_right and pair.is_broken]


def _ask_at_once(routes: list[ModelRoute], first: int) -> list[Answer]:
    """Prompts of different lengths, streamed and not, as in a real batch."""
    case = f"one of {len(routes)} easy questions at once" + (", to two models" if len(set(routes)) > 1 else "")
    is_burst = len(routes) > MAX_IN_FLIGHT

    def send(index: int) -> Answer:
        route, question = routes[index], known_question(first + index)
        spec = spec_for(route, question, before=filler(_PADDING_WORDS if index % 4 == 3 else 0))
        attempt = route.attempt(case, replace(spec, stream=modes(route)[-1] and index % 3 == 0))
        attempt = replace(attempt, timeout_s=route.deadline_s(len(routes) * spec.max_tokens))
        observation = route.session.sender.send(route.protocol, attempt) if is_burst else route.call(attempt)
        return Answer(question, observation, route.protocol.takes_messages)

    answers = in_parallel(send, range(len(routes)), len(routes))
    if is_burst:
        routes[0].session.suspect(routes[0].protocol, routes[0].model.name, [each.observation for each in answers])
    return answers


@check(
    "output.stays-broken",
    "error",
    "Answers were right at first, and are broken by the end of the probe",
    why="Some request has corrupted the engine's state, and every later user gets garbage until it is restarted.",
    fix="Restart the server, then probe one family at a time with `--only FAMILY,output.stays-broken` to find the "
    "request. A prompt at the context limit is the usual cause.",
    phase=Phase.BURST,
    applies=generates_first,
    harm="wrong-answer",
)
def stays_broken(route: ModelRoute) -> Iterator[Fault]:
    broken = broken_now(route)
    was_steady = not any(each.is_broken for each in repeats(route))
    if was_steady and (sum(each.is_damaged for each in broken) > 1 or len(broken) > 2):
        yield broken[0].answer.fault(f"the reply now {broken[0].detail}", broken[0].good)
