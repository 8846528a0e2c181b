"""What a proxy in front of the server does to its traffic."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median

from infercheck.discovery.limits import limit_in_error
from infercheck.probe.cases.body_limit import BYTES_PER_TOKEN, BodyLimit, BodyTooLarge, body_limit
from infercheck.probe.cases.context_limit import SEARCHED, context_limit, has_a_context, nearly_full
from infercheck.probe.cases.valid_requests import LONG_ANSWER_PROMPTS, answer_unless_declined, greedy, streams_text
from infercheck.probe.check import Diagnosis, Fault, Note, Phase, check, was_called
from infercheck.probe.client.observation import Inconclusive, Observation, written
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.exchange import media_type
from infercheck.protocols.core.request_spec import Option

_TIMED_TOKENS = 32
_FEWEST_TOKENS = 8
_ROUNDS = 4
_PLAINLY_APART_S = 0.02
_NOTICEABLE_S = 0.05
_SHORTEST_TIMEOUT_S = 1.0
_LONGEST_STREAM_TOKENS = 100_000
_WRONG_STATUS = Diagnosis(
    "A large body gets a server error",
    why="An image or a pasted file makes such a body. Clients retry a 5xx unchanged, and never learn the reason.",
    fix="Raise the gateway's limit on bodies or its buffer size, and have it answer 413 beyond that.",
)


def _stream(route: ModelRoute, max_tokens: int) -> Observation:
    spec = route.small(
        max_tokens, prompt=LONG_ANSWER_PROMPTS[1], stream=True, options=route.accepted(Option.FORCE_LENGTH)
    )
    return route.call(route.attempt(f"an answer of {max_tokens} tokens", spec))


@check(
    "gateway.buffering",
    "error",
    "The stream is held back and released at once",
    why="Users see nothing until the answer is complete, and idle timeouts cut long answers.",
    fix="Do not compress or buffer text/event-stream. In nginx, take it out of gzip_types or set proxy_buffering off.",
    phase=Phase.ALONE,
    applies=streams_text,
    fixer="gateway",
)
def buffering(route: ModelRoute) -> Iterator[Fault]:
    """A fast model bunches its events too, but its first token does not come later when the answer is longer."""
    # Unless the model is very fast, a stream that other checks need anyway settles it.
    if _flows_evenly(greedy(route, stream=True).reply.output_times):
        return
    firsts: list[float] = []
    shorts: list[float] = []
    # A busy server's first token comes at varying times, so every long answer must start after the short ones end.
    # The slowest short one is left out, or a single pause would clear a server that buffers.
    for _ in range(_ROUNDS):
        long = _stream(route, _TIMED_TOKENS)
        times = answer_unless_declined(long).output_times
        if not times or max(len(times), len(written(long).split())) < _FEWEST_TOKENS:
            raise Inconclusive("the answer was too short to time")
        half_a_token_s = times[-1] / _TIMED_TOKENS / 2
        bursts = 1 + sum(later - earlier > half_a_token_s for earlier, later in pairwise(times))
        if bursts > max(1, len(times) // 4):
            return
        firsts.append(times[0])
        if min(firsts) < _NOTICEABLE_S:
            return
        shorts += [_one_token_s(route) for _ in range(2)]
        if min(firsts) - sorted(shorts)[-2] < max(_NOTICEABLE_S, (times[-1] - times[0]) / 3):
            return
    expected = f"the first text after about {min(shorts):.2f} s, the time of a one-token answer"
    observed = f"the first text after {times[0]:.2f} s, and the last {times[-1] - times[0]:.2f} s later"
    yield Fault(long, expected, observed, cause="", curl_flags="--compressed")


def _flows_evenly(times: list[float]) -> bool:
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return len(gaps) >= _FEWEST_TOKENS and median(gaps) > min(_PLAINLY_APART_S, times[-1] / len(times) / 2)


def _one_token_s(route: ModelRoute) -> float:
    observation = _stream(route, 1)
    if observation.failed or observation.refused:
        raise Inconclusive(f"{observation.case}: {observation.summary}")
    return observation.exchange.elapsed_s


@check(
    "gateway.body-limit",
    "error",
    "A request size limit blocks prompts that fit the model's context",
    why="Long prompts that the model could read never reach it.",
    fix="Allow bodies of several bytes for each token of context. In nginx, raise client_max_body_size.",
    phase=Phase.CONTEXT_LIMIT,
    applies=has_a_context,
    fixer="gateway",
)
def limit_on_bodies(route: ModelRoute) -> Iterator[Fault | Note]:
    if found := body_limit(route):
        outcome = _judged(route, found)
        route.observations += [found.observation] if isinstance(outcome, Fault) else []
        yield outcome
        return
    # A gateway that parses the body drops the padding, so a limit behind it shows only on a real prompt.
    limit = context_limit(route)
    if limit.source == SEARCHED:
        raise Inconclusive("the server does not state its context limit")
    observation = nearly_full(route)[-1].observation
    # Some model servers use 413 for too many tokens, and then say so.
    if observation.status == 413 and not limit_in_error(observation.exchange.body):
        observed = f"{observation.summary}, for a body of {len(observation.attempt.request.content()):,} bytes"
        yield Fault(observation, f"an answer, since the context is {limit.for_prompt:,} tokens", observed, cause="")


def _judged(route: ModelRoute, found: BodyLimit) -> Fault | Note:
    observation, sizes = (
        found.observation,
        f"a body of {found.fails:,} bytes, whatever its tokens; {found.works:,} work",
    )
    fault = Fault(
        observation, "an answer", f"{observation.summary}, for {sizes}", cause="", needs=("large-body",), keeps_id=True
    )
    try:
        tokens = context_limit(route).for_prompt
    except BodyTooLarge:
        return replace(fault, expected="an answer, since the model takes every prompt that gets through")
    except Inconclusive:
        expected = f"an answer, unless the context is under {found.fails // BYTES_PER_TOKEN:,} tokens; then a 413"
        return replace(fault, expected=expected, severity=None if observation.crashed else "warning")
    if BYTES_PER_TOKEN * tokens > found.fails:
        return replace(fault, expected=f"an answer, since the context is {tokens:,} tokens")
    if observation.crashed:
        return replace(fault, expected="a 413", diagnosis=_WRONG_STATUS)
    return Note(f"bodies of {found.fails:,} bytes are refused, which is more than a full prompt needs")


@check(
    "gateway.stream-cut",
    "error",
    "A long stream is cut off (only with --long-stream)",
    why="Short tests pass, and long answers end in mid-sentence.",
    fix="Raise or disable the route's timeout. Envoy's default is 15 s; many load balancers use 30 s or 60 s.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda route: streams_text(route) and route.is_primary and bool(route.session.settings.long_stream_s),
    fixer="gateway",
)
def stream_cut(route: ModelRoute) -> Iterator[Fault]:
    duration_s, limit = route.session.settings.long_stream_s or 0, route.probed.limit
    short = answer_unless_declined(route.streamed_baseline())
    max_tokens = min(limit.tokens - (short.prompt_tokens or 0) - 64, _LONGEST_STREAM_TOKENS) if limit else 4096
    spec = route.small(
        max_tokens, prompt=LONG_ANSWER_PROMPTS[0], stream=True, options=route.accepted(Option.FORCE_LENGTH)
    )
    attempt = replace(route.attempt(f"an answer of {duration_s:g} s", spec), timeout_s=duration_s)
    observation = route.session.sender.send(route.protocol, attempt)
    elapsed_s = observation.exchange.elapsed_s
    # An early failure with no output is a refusal of the large max_tokens, whatever its form.
    began = observation.reply.has_output or len(observation.exchange.chunks) >= _FEWEST_TOKENS
    if (
        observation.failed
        and not observation.hung
        and (began or (elapsed_s >= _SHORTEST_TIMEOUT_S and not observation.busy))
    ):
        observed = f"after {elapsed_s:.1f} s and {len(observation.reply.output_times)} events: {observation.summary}"
        yield Fault(observation, f"a stream that lasts {duration_s:g} s, or ends properly", observed, cause="")
    elif not (observation.hung and observation.reply.has_output):
        raise Inconclusive(
            f"no stream was seen to last {duration_s:g} s: after {elapsed_s:.1f} s, {observation.summary}"
        )


@check(
    "gateway.html-error",
    "warning",
    "An error comes as an HTML page",
    why="API clients fail to parse it, and show their users markup or a parser's message instead of the reason.",
    fix="Give the gateway JSON error pages, and let the server's errors through (nginx: proxy_intercept_errors off).",
    phase=Phase.REVIEW,
    applies=lambda route: was_called(route) and not route.protocol.is_grpc,
    fixer="gateway",
)
def html_error(route: ModelRoute) -> Iterator[Fault]:
    for observation in route.observations:
        no_such_route = observation.status in (404, 405)
        if observation.status >= 400 and not no_such_route and media_type(observation.exchange.headers) == "text/html":
            yield Fault(observation, "an error in JSON", cause="")
