"""`drift`: the model computes something other than its reference, its baseline or its other replicas.

These run after the `context` checks, so that the long prompts stay within the limit that those have found.
"""

from collections.abc import Iterator
from dataclasses import replace

from infercheck.answers.fingerprint.comparison import FLOORS, Comparison, Degree, Moved
from infercheck.answers.fingerprint.distance import Method, distance
from infercheck.answers.fingerprint.own_rows import compare_own
from infercheck.probe.check import Fault, Note, Phase, check
from infercheck.probe.client.observation import Inconclusive
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.drift.matching import NotComparable
from infercheck.probe.drift.own_requests import (
    NEEDS,
    describe_own,
    no_own_drift,
    not_in_common,
    own_sources,
    record_own,
)
from infercheck.probe.drift.recording import Recording, is_fingerprinted, recordings_of
from infercheck.probe.drift.reference import OTHER, compare_with_reference, own_counterpart
from infercheck.probe.drift.replicas import Disagreement, find_disagreement
from infercheck.probe.drift.replies import answer_of
from infercheck.probe.drift.wording import both_sides, case_of, describe, figure, no_drift
from infercheck.probe.settings import Reference

_ADAPTER_PROMPTS = 5
_IDENTICAL = 0.0005


@check(
    "drift.reference",
    "error",
    "The model differs from the reference",
    why="Other weights, cache settings or templates give fluent answers, but not those of the model that was tested.",
    fix="Compare the model's revision, quantization, KV cache type, RoPE settings and chat template on both sides.",
    phase=Phase.CONTEXT_LIMIT,
    level="gentle",
    applies=lambda route: is_fingerprinted(route) and route.session.settings.reference is not None,
    fixer="configuration",
    harm="wrong-answer",
)
def from_reference(route: ModelRoute) -> Iterator[Fault | Note]:
    reference = route.session.settings.reference
    assert reference is not None
    try:
        comparison = compare_with_reference(route, reference)
    except NotComparable as reason:
        raise Inconclusive(f"there is no verdict on drift, because {reason}") from None
    route.probed.was_compared = True
    yield from _own_drift(route, reference, comparison)
    if comparison.degree is Degree.TOO_NOISY:
        route.probed.too_noisy = no_drift(comparison, OTHER)
        raise Inconclusive(route.probed.too_noisy)
    if comparison.degree is Degree.NONE:
        yield Note(no_drift(comparison, OTHER))
        return
    wording = describe(comparison, OTHER)
    recording = next(each for each in recordings_of(route) if each.fingerprint is comparison.target)
    yield Fault(
        recording.observations[comparison.most_changed],
        wording.expected,
        wording.observed,
        cause=route.model.name,
        severity=None if comparison.degree is Degree.CLEAR else "warning",
        cases=(wording.case,),
        diagnosis=wording.diagnosis,
    )


def _own_drift(route: ModelRoute, reference: Reference, fixed: Comparison) -> Iterator[Fault | Note]:
    """`fixed` is the comparison on our own inputs."""
    if (mine := record_own(route, sources := own_sources(route))) is None:
        return
    theirs = own_counterpart(route, reference, fixed.trusted.model, sources)
    comparison = theirs and compare_own(mine.fingerprint, theirs, route.session.settings.drift_limit)
    route.probed.own_rows_not_compared = len(mine.fingerprint.rows) - (comparison.rows if comparison else 0)
    if not comparison or comparison.degree < Degree.SLIGHT:
        yield Note(no_own_drift(comparison, OTHER) if comparison else not_in_common(OTHER))
        return
    wording, row = describe_own(comparison, OTHER), comparison.changes[0].row.row
    is_clear = comparison.degree is Degree.CLEAR and fixed.moved is not Moved.TEMPLATE_DATE
    yield Fault(
        mine.observations[row],
        wording.expected,
        wording.observed,
        cause=f"your requests to {route.model.name}",
        severity=None if is_clear else "warning",
        cases=(row,),
        diagnosis=wording.diagnosis,
        needs=NEEDS,
        rows=wording.rows,
    )


@check(
    "drift.baseline",
    "warning",
    "The model differs from the baseline",
    why="The model, its settings or its template changed since the baseline was recorded.",
    fix="If the change is intended, record a new baseline. To fail on it, pass the result as --reference too.",
    phase=Phase.CONTEXT_LIMIT,
    applies=lambda route: is_fingerprinted(route) and route.session.settings.baseline is not None,
    fixer="configuration",
    harm="wrong-answer",
)
def from_baseline(route: ModelRoute) -> Iterator[Note]:
    """Only takes the fingerprint. `baseline_drift.py` compares the finished result, as it does for `compare`."""
    recordings_of(route)
    record_own(route, own_sources(route))
    yield from ()


@check(
    "drift.replicas",
    "error",
    "Replicas behind this URL give different answers",
    why="Which model a user gets depends on the replica that the balancer picks.",
    fix="Probe each replica's own address with --reference set to a good one. Look for an unfinished rollout, or a "
    "replica with other weights, flags or template. During a canary release, waive this check.",
    phase=Phase.CONTEXT_LIMIT,
    applies=is_fingerprinted,
    fixer="configuration",
    harm="wrong-answer",
)
def replicas(route: ModelRoute) -> Iterator[Fault | Note]:
    recording = recordings_of(route)[0]
    # This result may become the baseline of a later probe with the same file.
    record_own(route, own_sources(route))
    method, noise = recording.method, recording.fingerprint.noise
    limit = route.session.settings.drift_limit or FLOORS[method].clear
    found = find_disagreement(recording, limit)
    if found and found.gap > limit:
        yield _disagreement(recording, found)
    elif found:
        yield Note(f"repeats fall into groups {figure(found.gap)} apart, which other hardware or batching can explain")
    elif noise > FLOORS[method].most_noise:
        raise Inconclusive(f"repeats differ by {figure(noise)} in {method}, but do not fall into distinct groups")


def _disagreement(recording: Recording, found: Disagreement) -> Fault:
    groups, answers = found.split.groups, found.first.answers
    most, other = (answers[group[0]] for group in groups[:2])
    shares = ", ".join(f"{len(group) / len(answers):.0%} ({len(group)})" for group in groups)
    usual, odd = both_sides(recording.method, most, other)
    counts = (most.prompt_tokens, other.prompt_tokens)
    counted = f", and count {counts[0]} and {counts[1]} prompt tokens" if all(counts) and counts[0] != counts[1] else ""
    # A model that samples from a few texts or classes also gives groups. It cannot do so with fractions.
    has_fractions = recording.method is Method.PROBABILITIES or any(
        not number.is_integer() for output in most.outputs.values() for number in output.numbers
    )
    return Fault(
        found.first.observations[groups[1][0]],
        f"one answer to every repeat; the largest group has {usual}",
        f"{len(answers)} repeats fell into {len(groups)} groups with shares of {shares}. The two largest are "
        f"{figure(found.gap)} apart in {recording.method}{counted}; the second has {odd}",
        cause=recording.route.model.name,
        severity=None if has_fractions or counted else "warning",
        cases=(f"{case_of(found.first.name, recording.fingerprint.is_chat)}, repeated on new connections",),
    )


@check(
    "drift.adapter",
    "error",
    "An adapter answers exactly as its base model does",
    why="The adapter is listed but not applied, so its users get the base model.",
    fix="Check that the adapter's target modules match the model, that the server's log shows its weights loading, "
    "and that no gateway replaces the model's name.",
    phase=Phase.CONTEXT_LIMIT,
    applies=lambda route: is_fingerprinted(route) and route.probed.listed.base_model is not None,
    fixer="configuration",
    harm="wrong-answer",
)
def adapter(route: ModelRoute) -> Iterator[Fault]:
    recording, base = recordings_of(route)[0], route.probed.listed.base_model
    pairs, shown = [], []
    for name in recording.short_names[:_ADAPTER_PROMPTS]:
        # Both are asked with their prompt in the prefix cache, so that equal models do equal arithmetic.
        to_base = replace(recording.spec(name), extra={"model": base})
        own, _, based = recording.send(name), recording.send(name, to_base), recording.send(name, to_base)
        if not (own.ran_the_model and based.ran_the_model):
            raise Inconclusive(f"the adapter or its base model {base} did not answer")
        pairs.append((answer_of(own.reply), answer_of(based.reply)))
        shown.append(own)
        if distance(recording.method, pairs[-1:]) > max(2 * recording.fingerprint.noise, _IDENTICAL):
            return
    if recording.method is Method.TEXT:
        raise Inconclusive(f"its text is that of {base}, but a working adapter may also begin its replies that way")
    if (found := distance(recording.method, pairs)) > _IDENTICAL:
        raise Inconclusive(f"it differs from {base} by {figure(found)}, which is within the server's noise")
    yield Fault(
        shown[0],
        f"{recording.method} that differ from those of its base model {base}",
        f"the same {recording.method} for {len(pairs)} inputs, such as {both_sides(recording.method, *pairs[0])[0]}",
        cause=route.model.name,
    )
