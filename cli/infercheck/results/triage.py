"""How harmful each check's fault is, who can usually fix it, and which checks report one cause.

These are looked up by check id, so they also apply to results that an earlier release saved. A new check takes its
family's defaults, and needs an entry here only where it differs from them.
"""

from typing import NamedTuple

from infercheck.results.probe import Finding, Fixer

_BY_HARM = (
    # Nobody is served, or anybody is.
    "health",
    "response.server-error",
    "response.no-answer",
    "response.malformed",
    "auth",
    # Users get a wrong answer that looks like a success.
    "concurrency.mix-up",
    "output",
    "expect",
    "template",
    "drift",
    "context.silent-truncation",
    "hidden",
    # Some requests fail.
    "media",
    "tools",
    "context",
    "concurrency",
    "gateway",
    "status",
    "mismatch",
    # The answer arrives, but not as it was asked for or as the protocol defines it.
    "parameter",
    "response",
    "stream",
    "usage",
)

_FIXERS: dict[Fixer, tuple[str, ...]] = {
    "configuration": (
        *("health", "auth", "output", "expect", "template", "drift"),
        *("response.no-answer", "response.embeddings", "hidden.server-ended"),
        *("context.silent-truncation", "context.lower-than-advertised", "context.window-shift"),
        *("parameter.json-object", "parameter.json-schema", "parameter.tool-choice", "concurrency.overload"),
        *("tools.unparsed-call", "tools.wrong-arguments", "tools.refused", "tools.plain-answer"),
    ),
    "gateway": (
        *("gateway", "health.intermittent", "status.unknown-model"),
        *("auth.open-alias", "auth.open-tokenizer", "auth.bad-refusal", "auth.forbidden-key"),
        *("drift.route-lost", "drift.parameter-lost", "drift.field-lost", "drift.added-latency", "drift.context-limit"),
    ),
    # Also everything that is not listed.
    "makers": (
        *("health.died", "health.abandoned-work", "output.unicode", "output.stays-broken"),
        *("output.embedding-batch", "output.ranking-batch", "output.shortened-embeddings"),
    ),
}
_FIXER_OF = {name: fixer for fixer, names in _FIXERS.items() for name in names}


class SharedCause(NamedTuple):
    checks: tuple[str, ...]
    """The one that says most about the cause comes first."""
    across_protocols: bool = False
    """The cause is in the model, so its findings belong together even if they are on different protocols."""


SHARED_CAUSES = (
    # The wrong chat template, or broken weights.
    SharedCause(
        (
            *("output.control-token", "output.past-turn", "output.no-text", "output.degenerate"),
            *("output.wrong-answer", "drift.reference", "drift.baseline"),
        ),
        across_protocols=True,
    ),
    SharedCause(("template.lost-message", "template.lost-tool-data", "output.wrong-answer")),
    SharedCause(("template.no-tools", "parameter.tool-choice", "tools.choice-ignored")),
    SharedCause(("context.silent-truncation", "context.window-shift")),
    SharedCause(("context.lower-than-advertised", "context.server-error")),
    SharedCause(("output.unicode", "stream.split-character")),
    SharedCause(("tools.broken-call", "stream.tool-call", "tools.stream-differs")),
)


def harm_rank(finding: Finding) -> int:
    """Lower is more harmful. It orders findings of the same severity."""
    listed = (_BY_HARM.index(name) for name in (finding.check, finding.family) if name in _BY_HARM)
    return next(listed, len(_BY_HARM))


def usual_fixer(check_id: str) -> Fixer:
    return _FIXER_OF.get(check_id) or _FIXER_OF.get(check_id.partition(".")[0], "makers")
