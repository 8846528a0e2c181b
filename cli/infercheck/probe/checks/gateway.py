"""What a proxy before the server does to its traffic."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median

from infercheck.discovery.limits import limit_in_error
from infercheck.probe.boundary import SEARCHED, context_limit, has_a_context, nearly_full
from infercheck.probe.check import Fault, Phase, check, was_called
from infercheck.probe.samples import (
    LONG_ANSWER_PROMPTS,
    answer_unless_declined,
    greedy,
    streams_text,
    written,
)
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Purpose, Trial
from infercheck.protocols.ask import Option
from infercheck.protocols.exchange import media_type

_TIMED_TOKENS = 32
_FEWEST_TOKENS = 8
_ROUNDS = 3
_PLAINLY_APART_S = 0.02
_NOTICEABLE_S = 0.05
_SHORTEST_TIMEOUT_S = 1.0
_LONGEST_STREAM_TOKENS = 100_000


def _stream(surface: Surface, cap: int) -> Trial:
    ask = surface.small(cap, prompt=LONG_ANSWER_PROMPTS[1], stream=True, options=surface.accepted(Option.FORCE_LENGTH))
    return surface.call(surface.attempt(f"an answer of {cap} tokens", ask, Purpose.OWN))


@check(
    "gateway.buffering",
    "error",
    "The stream is held back and released at once",
    why="Users stare at nothing until the answer is whole, and idle timeouts cut long answers.",
    fix="Do not compress or buffer text/event-stream. In nginx, take it out of gzip_types or set proxy_buffering off.",
    phase=Phase.ALONE,
    applies=streams_text,
)
def buffering(surface: Surface) -> Iterator[Fault]:
    """A fast model bunches its events too, but its first token does not come later when the answer is longer."""
    # Unless the model is very fast, a stream that other checks need anyway settles it.
    if _flows_evenly(greedy(surface, stream=True).reply.output_times):
        return
    firsts: list[float] = []
    shorts: list[float] = []
    # A busy server's first token comes at varying times, so every long answer must start after every short one.
    for _ in range(_ROUNDS):
        long = _stream(surface, _TIMED_TOKENS)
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
        shorts += [_one_token_s(surface) for _ in range(2)]
        if min(firsts) - max(shorts) < max(_NOTICEABLE_S, (times[-1] - times[0]) / 3):
            return
    expected = f"the first text after about {min(shorts):.2f} s, the time of a one-token answer"
    observed = f"the first text after {times[0]:.2f} s, and the last {times[-1] - times[0]:.2f} s later"
    yield Fault(long, expected, observed, cause="", curl_flags="--compressed")


def _flows_evenly(times: list[float]) -> bool:
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return len(gaps) >= _FEWEST_TOKENS and median(gaps) > min(_PLAINLY_APART_S, times[-1] / len(times) / 2)


def _one_token_s(surface: Surface) -> float:
    trial = _stream(surface, 1)
    if trial.failed or trial.refused:
        raise Inconclusive(f"{trial.case}: {trial.summary}")
    return trial.exchange.elapsed_s


@check(
    "gateway.body-limit",
    "error",
    "A limit on the request's size is below the model's context",
    why="Long prompts that the model could read never reach it.",
    fix="Allow bodies of several bytes for each token of context. In nginx, raise client_max_body_size.",
    phase=Phase.BOUNDARY,
    applies=has_a_context,
)
def body_limit(surface: Surface) -> Iterator[Fault]:
    limit = context_limit(surface)
    if limit.source == SEARCHED:
        raise Inconclusive("the server does not state its context limit")
    trial = nearly_full(surface)[-1].trial
    # Some model servers use 413 for too many tokens, and then say so.
    if trial.status == 413 and not limit_in_error(trial.exchange.body):
        observed = f"{trial.summary}, for a body of {len(trial.attempt.request.content()):,} bytes"
        yield Fault(trial, f"an answer, since the context is {limit.for_prompt:,} tokens", observed, cause="")


@check(
    "gateway.stream-cut",
    "error",
    "A long stream is cut off (only with --long-stream)",
    why="Short tests pass, and long answers end in mid-sentence.",
    fix="Raise or disable the route's timeout. Envoy's default is 15 s; many load balancers use 30 s or 60 s.",
    phase=Phase.ALONE,
    level="gentle",
    applies=lambda surface: streams_text(surface) and surface.leads and bool(surface.session.settings.long_stream_s),
)
def stream_cut(surface: Surface) -> Iterator[Fault]:
    duration_s, limit = surface.session.settings.long_stream_s or 0, surface.probed.limit
    short = answer_unless_declined(surface.streamed_baseline())
    cap = min(limit.tokens - (short.prompt_tokens or 0) - 64, _LONGEST_STREAM_TOKENS) if limit else 4096
    ask = surface.small(cap, prompt=LONG_ANSWER_PROMPTS[0], stream=True, options=surface.accepted(Option.FORCE_LENGTH))
    attempt = replace(surface.attempt(f"an answer of {duration_s:g} s", ask, Purpose.OWN), timeout_s=duration_s)
    trial = surface.session.traffic.send(surface.protocol, attempt)
    elapsed_s = trial.exchange.elapsed_s
    # An early failure with no output is a refusal of the large cap, whatever its form.
    began = trial.reply.has_output or len(trial.exchange.chunks) >= _FEWEST_TOKENS
    if trial.failed and not trial.hung and (began or (elapsed_s >= _SHORTEST_TIMEOUT_S and not trial.busy)):
        observed = f"after {elapsed_s:.1f} s and {len(trial.reply.output_times)} events: {trial.summary}"
        yield Fault(trial, f"a stream that lasts {duration_s:g} s, or ends properly", observed, cause="")
    elif not (trial.hung and trial.reply.has_output):
        raise Inconclusive(f"no stream was seen to last {duration_s:g} s: after {elapsed_s:.1f} s, {trial.summary}")


@check(
    "gateway.html-error",
    "warning",
    "An error comes as an HTML page",
    why="API clients fail to parse it, and show their users markup or a parser's message instead of the reason.",
    fix="Give the gateway JSON error pages, and let the server's errors through (nginx: proxy_intercept_errors off).",
    phase=Phase.REVIEW,
    applies=lambda surface: was_called(surface) and not surface.protocol.is_grpc,
)
def html_error(surface: Surface) -> Iterator[Fault]:
    for trial in surface.trials:
        no_such_route = trial.status in (404, 405)
        if trial.status >= 400 and not no_such_route and media_type(trial.exchange.headers) == "text/html":
            yield Fault(trial, "an error in JSON", cause="")
