"""What a proxy before the server does to its traffic."""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.probe.boundary import SEARCHED, context_limit, has_a_context, nearly_full, well_under
from infercheck.probe.check import Fault, Phase, check, streams
from infercheck.probe.samples import LONG_ANSWER_PROMPTS
from infercheck.probe.surface import Surface
from infercheck.probe.trial import Inconclusive, Purpose, Trial, answer_or_inconclusive
from infercheck.protocols.ask import Option
from infercheck.protocols.base import Task
from infercheck.protocols.exchange import media_type

_TIMED_TOKENS = 32
_FEWEST_EVENTS = 8
_NOTICEABLE_S = 0.1
_LONGEST_STREAM_TOKENS = 100_000


def _streams_text(surface: Surface) -> bool:
    return streams(surface) and surface.protocol.task is Task.GENERATE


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
    applies=_streams_text,
)
def buffering(surface: Surface) -> Iterator[Fault]:
    """A fast model bunches its events too, but its first token does not come later when the answer is longer."""
    faults = []
    for _ in range(2):
        long = _stream(surface, _TIMED_TOKENS)
        times = answer_or_inconclusive(long).output_times
        if len(times) < _FEWEST_EVENTS:
            raise Inconclusive("the answer had too few events to time")
        if len(set(times)) > len(times) // 4:
            return
        short = _stream(surface, 1).exchange.elapsed_s
        if times[0] - short < max(_NOTICEABLE_S, (times[-1] - short) / 4):
            return
        observed = f"{len(times)} events in {len(set(times))} reads, the first after {times[0]:.2f} s"
        expected = f"the first event after about {short:.2f} s, the time of a one-token answer"
        faults.append(Fault(long, expected, observed, cause="", curl_flags="--compressed"))
    yield from faults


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
    if limit.source != SEARCHED and nearly_full(surface)[-1].trial.status == 413:
        trial = min((well_under(surface).trial, nearly_full(surface)[-1].trial), key=lambda each: each.status != 413)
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
    applies=lambda surface: _streams_text(surface) and surface.leads and bool(surface.session.settings.long_stream_s),
)
def stream_cut(surface: Surface) -> Iterator[Fault]:
    duration_s, limit = surface.session.settings.long_stream_s or 0, surface.probed.limit
    cap = min(limit.tokens - 64, _LONGEST_STREAM_TOKENS) if limit else 4096
    ask = surface.small(cap, prompt=LONG_ANSWER_PROMPTS[0], stream=True, options=surface.accepted(Option.FORCE_LENGTH))
    attempt = replace(surface.attempt(f"an answer of {duration_s:g} s", ask, Purpose.OWN), timeout_s=duration_s)
    trial = surface.session.traffic.send(surface.protocol, attempt)
    elapsed_s = trial.exchange.elapsed_s
    if trial.hid_an_error or trial.dropped or trial.status == 504:
        observed = f"after {elapsed_s:.1f} s and {len(trial.reply.output_times)} events: {trial.summary}"
        yield Fault(trial, f"a stream that lasts {duration_s:g} s, or ends properly", observed, cause="")
    elif not (trial.hung and trial.reply.has_output):
        raise Inconclusive(f"the stream was over after {elapsed_s:.1f} s ({trial.summary})")


@check(
    "gateway.html-error",
    "warning",
    "An error comes as an HTML page",
    why="API clients fail to parse it, and show their users markup or a parser's message instead of the reason.",
    fix="Give the gateway JSON error pages, and let the server's errors through (nginx: proxy_intercept_errors off).",
    phase=Phase.REVIEW,
    applies=lambda surface: surface.state in ("working", "broken") and not surface.protocol.is_grpc,
)
def html_error(surface: Surface) -> Iterator[Fault]:
    for trial in surface.trials:
        no_such_route = trial.status in (404, 405)
        if trial.status >= 400 and not no_such_route and media_type(trial.exchange.headers) == "text/html":
            yield Fault(trial, "an error in JSON", cause="")
