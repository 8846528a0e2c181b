"""Whether requests disturb each other, and how overload is answered."""

import math
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infercheck.probe.cases.metadata import V2_PROTOCOLS
from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS
from infercheck.probe.check import Fault, Note, Phase, check
from infercheck.probe.client.ask import room_to_reason
from infercheck.probe.client.evidence import note_evidence
from infercheck.probe.client.observation import Attempt, Inconclusive, Observation, Purpose, quoted, written
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client.sender import Stopped
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.protocols.core.protocol import AUDIO_TASKS, Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Option
from infercheck.threads import in_parallel

# No model says one of these words by chance. The subjects give each request its own vector and scores.
_MARKERS = {"zorvik": "Bread", "quelmat": "Whales", "bixnard": "The violin", "jufplo": "A late train"}
_ID_HEADER = "x-request-id"
_BURST = 64
_BURST_MAX_TOKENS = 8


def _marked(route: ModelRoute, marker: str, case: str, stream: bool = False) -> Attempt:
    prompt = f"{_MARKERS[marker]}. Please repeat:" + f" {marker}" * 4
    request_id = uuid.uuid4().hex
    extra = {"id": request_id} if route.protocol.name in V2_PROTOCOLS else {}
    spec = route.small(
        12 + (room_to_reason(route) or 0),
        prompt=prompt,
        stream=stream,
        options=route.accepted(Option.TEMPERATURE),
        extra=extra,
    )
    attempt = route.attempt(case, replace(spec, variation=list(_MARKERS).index(marker) + 1))
    headers = {**attempt.request.headers, _ID_HEADER: request_id}
    return replace(attempt, request=replace(attempt.request, headers=headers))


def _is_overlapped(route: ModelRoute) -> bool:
    """Whether to send overlapping requests on this route. Generation is costly, so only the primary route gets them."""
    return route.is_primary or (route.works and route.protocol.task is not Task.GENERATE)


def _streams_well(route: ModelRoute) -> bool:
    return route.protocol.streams and route.streamed_baseline().answered


def _overlapping(route: ModelRoute) -> list[Observation]:
    def send() -> list[Observation]:
        case, modes = f"one of {len(_MARKERS)} overlapping requests", (False, _streams_well(route))
        attempts = [_marked(route, marker, case, modes[index % 2]) for index, marker in enumerate(_MARKERS)]
        return in_parallel(route.call, attempts, MAX_IN_FLIGHT)

    return route.once("overlapping", send)


@check(
    "concurrency.mix-up",
    "error",
    "Overlapping requests get each other's answers",
    why="One user's data goes to another, and tests that send one request at a time never show it.",
    fix="Turn batching off to confirm it, then fix how a batch is split among its callers.",
    phase=Phase.ALONE,
    applies=lambda route: _is_overlapped(route) and route.protocol.task not in AUDIO_TASKS,
    harm="wrong-answer",
)
def mix_up(route: ModelRoute) -> Iterator[Fault]:
    together = _overlapping(route)
    texts = [written(observation) + " ".join(map(str, _values(observation.reply))) for observation in together]
    for own, observation, text in zip(_MARKERS, together, texts, strict=True):
        if foreign := next((marker for marker in _MARKERS if marker != own and marker in text), None):
            yield Fault(observation, f"nothing of another prompt, such as {quoted(foreign)}", quoted(text), cause="")
        whole = observation.exchange.body.decode(errors="replace") + " ".join(observation.exchange.headers.values())
        if any(other is not observation and other.attempt.request.headers[_ID_HEADER] in whole for other in together):
            yield Fault(observation, "its own request id", "the id of another of the requests", cause="")
    yield from _other_models(route)
    if route.protocol.task is not Task.GENERATE:
        yield from _mixed_values(route, together)
    elif not any(marker in text for marker in _MARKERS for text in texts):
        raise Inconclusive("the model did not repeat the words that mark each request")


def _other_models(route: ModelRoute) -> Iterator[Fault]:
    """A model may answer under an alias, so the reference is the name that it gave when asked alone."""
    assert route.baseline
    own = (route.model.name, _named_model(route.baseline))
    others = [each.model.name for each in route.session.server.models if each.model.name not in own]
    for observation in route.observations:
        if observation.overlapped and observation.reply.ok and (named := _named_model(observation)) in others:
            # Only a warning: a gateway may fall back to another model on purpose.
            yield Fault(observation, f"an answer by {quoted(own[0])}", f"an answer by {quoted(named)}", "", "warning")


def _named_model(observation: Observation) -> Any:
    document = observation.reply.document
    return document.get("model", document.get("model_name")) if isinstance(document, dict) else None


def _values(reply: Reply) -> list[Any]:
    scores, chances = [score for _, score in sorted(reply.scores)], [each.probabilities for each in reply.answers]
    return list(_leaves([reply.vectors, scores, chances, [each.values for each in reply.tensors], reply.predictions]))


def _leaves(value: Any) -> Iterator[Any]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
        elif item is not None:
            yield item


def _mixed_values(route: ModelRoute, together: list[Observation]) -> Iterator[Fault]:
    def one_by_one() -> list[list[Any]]:
        return [_values(route.call(_marked(route, marker, "the same alone")).reply) for marker in _MARKERS]

    alone, faults = one_by_one(), []
    for own, observation in zip(alone, together, strict=True):
        got = _values(observation.reply)
        if not own or observation.failed or observation.refused:
            continue
        if len(got) != len(own) and len(set(map(len, alone))) == 1:
            faults.append(Fault(observation, f"{len(own)} values, as when sent alone", f"{len(got)} values", cause=""))
        elif not _are_close(got, own, 0.05) and any(_are_close(got, other, 0.01) for other in alone):
            faults.append(Fault(observation, "the answer that it gets alone", "another request's answer", cause=""))
    # Some models answer at random, and can match another answer by chance.
    if faults and not all(_are_close(*pair, 0.01) for _ in range(3) for pair in zip(alone, one_by_one(), strict=True)):
        raise Inconclusive("the model's answers vary even when requests are sent one at a time")
    yield from faults


def _are_close(first: list[Any], second: list[Any], tolerance: float) -> bool:
    """Batching shifts floats a little; labels and counts must be equal."""
    if len(first) != len(second):
        return False
    pairs = list(zip(first, second, strict=True))
    floats = [(a, b) for a, b in pairs if isinstance(a, float) and isinstance(b, float)]
    rest_is_equal = all(a == b or (isinstance(a, float) and isinstance(b, float)) for a, b in pairs)
    error, size = math.hypot(*(a - b for a, b in floats)), math.hypot(*(b for _, b in floats))
    return rest_is_equal and error <= tolerance * size + 1e-4


@check(
    "concurrency.overlap-failure",
    "error",
    "A request fails under light concurrency, but not alone",
    why="A handful of users is enough to cause errors, and a test that sends one request at a time never shows them.",
    fix="Queue what cannot run at once, or refuse it with 429 or 503. Run the command four times at once to see it.",
    phase=Phase.REVIEW,
)
def overlap_failure(route: ModelRoute) -> Iterator[Fault]:
    if _is_overlapped(route):
        with suppress(Stopped, Inconclusive):
            _overlapping(route)
    sent = (observation for each in route.probed.routes for observation in each.sent(Purpose.VALID, Purpose.OWN))
    slowest_s = max((observation.exchange.elapsed_s for observation in sent if observation.answered), default=0.0)
    may_have_queued = False
    for place, observation in route.session.failed_only_under_concurrency:
        if place != (route.protocol, route.model.name):
            continue
        # The first use of a feature may compile a grammar or a kernel, which holds up the other requests too.
        is_first_use = _ID_HEADER not in observation.attempt.request.headers
        if observation.hung and (is_first_use or observation.exchange.elapsed_s < MAX_IN_FLIGHT * slowest_s):
            may_have_queued = True
        else:
            yield Fault(observation, "what the same request gets alone")
    if may_have_queued:
        raise Inconclusive(
            "a request timed out, but may only have waited in the queue or for a warm-up; raise --timeout"
        )


@check(
    "concurrency.overload",
    "error",
    "Overload gets something other than 429 or 503",
    why="Clients and autoscalers cannot tell a full queue from a crash, so they neither back off nor scale.",
    fix="Bound the queue, and answer 429 or 503 with Retry-After before any body. Pass a backend's 503 through.",
    phase=Phase.BURST,
    level="disruptive",
    applies=lambda route: route.is_primary,
    fixer="configuration",
)
def overload(route: ModelRoute) -> Iterator[Fault | Note]:
    session, case = route.session, f"one of {_BURST} requests at once"
    modes = (False, _streams_well(route))
    specs = (route.small(_BURST_MAX_TOKENS, prompt=LONG_ANSWER_PROMPTS[0], stream=modes[n % 2]) for n in range(_BURST))
    timeout_s = route.deadline_s(_BURST * _BURST_MAX_TOKENS)
    attempts = [replace(route.attempt(case, spec), timeout_s=timeout_s) for spec in specs]
    burst = in_parallel(lambda attempt: session.sender.send(route.protocol, attempt), attempts, width=_BURST)
    session.suspect(route.protocol, route.model.name, burst)
    note_evidence(burst)
    is_chance = session.intermittent[route.model.name].may_explain
    for streamed in (False, True):
        if failures := [
            observation
            for observation in burst
            if observation.streamed == streamed and not (_is_fair_under_load(observation) or is_chance(observation))
        ]:
            yield Fault(failures[0], "an answer, 429 or 503", f"{len(failures)} of {_BURST} got: {failures[0].summary}")
    statuses = Counter(observation.exchange.status_name or "no answer" for observation in burst)
    yield Note(", ".join(f"{count} got {status}" for status, count in statuses.most_common()))
    after = session.confirm_alive(route.model.name)
    # A rate limit, or a stated time to come back, may outlast our patience.
    if after and after.status == 503 and "retry-after" not in after.exchange.headers:
        yield Fault(after, "an answer, once the burst is over", f"still {after.summary}", severity="warning")


def _is_fair_under_load(observation: Observation) -> bool:
    """Whether a failure under load is acceptable: a wait in the queue, or a model that ends at once."""
    return observation.ran_the_model or observation.busy or observation.hung
