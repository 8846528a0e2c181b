"""Finds what the user asked for by name and no check could decide. It must not pass for lack of a finding."""

from collections.abc import Iterator, Sequence

from infercheck.probe.client.route import ModelRoute
from infercheck.probe.settings import Settings
from infercheck.probe.target_probe import TargetProbe
from infercheck.results.base import Notice
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import CheckRun, TargetResult


def left_unchecked(probed: TargetProbe, target: TargetResult, settings: Settings) -> list[Notice]:
    if target.problem:
        return []
    return [
        *_reference(probed, target, settings),
        *_expectations(target),
        *_checks(target, settings),
        *_protocols(probed, target, settings),
        *_models(probed, target),
        *_clients(target, settings),
    ]


def never_applied(targets: Sequence[TargetResult], settings: Settings) -> Iterator[Notice]:
    """A name under --only that fits no route of any target."""
    names = [name for name in settings.only if not any(_runs(target, name) for target in targets)]
    if names or not any(route.checks for target in targets for route in target.surfaces):
        is_partial = 0 < len(names) < len(settings.only)
        yield Notice(
            code=NoticeCode.NOTHING_CHECKED,
            message=f"No check of {', '.join(names)} applies." if is_partial else "No selected check applies.",
            remedy="Loosen --only, --skip or --protocol. The `auth` checks need a key, and `expect` needs --config.",
        )


def _runs(target: TargetResult, name: str) -> list[CheckRun]:
    """By a check's id or its family."""
    runs = (run for route in target.surfaces for run in route.checks)
    return [run for run in runs if name in (run.check, run.check.partition(".")[0])]


def _unchecked(target: TargetResult, what: str, reason: str | None, remedy: str) -> Notice:
    message = f"{target.url}: {what} could not be checked: {reason or 'no request was answered'}."
    return Notice(code=NoticeCode.LEFT_UNCHECKED, message=message, remedy=remedy)


def _reference(probed: TargetProbe, target: TargetResult, settings: Settings) -> Iterator[Notice]:
    """A reference may lack some of the target's models, but a model that it has must be compared."""
    if not (settings.reference and "drift.reference" in settings.check_ids and any(r.works for r in probed.routes)):
        return
    models = [route.probed for route in probed.routes]
    if noisy := next((each.too_noisy for each in models if each.too_noisy), None):
        remedy = "Make both sides answer greedily and with log probabilities, or allow more with --drift-limit."
        yield Notice(code=NoticeCode.NO_DRIFT_VERDICT, message=f"{target.url}: {noisy}.", remedy=remedy)
    elif not any(each.was_compared for each in models):
        notes = (run.note for run in _runs(target, "drift.reference") if run.note)
        reason = next(notes, "no model of this kind has a fingerprint")
        remedy = (
            "The reference must be a server that answers, or the result of a standard probe. If it has several "
            "models, choose one with --reference-model."
        )
        yield Notice(code=NoticeCode.NO_DRIFT_VERDICT, message=f"{target.url}: {reason}.", remedy=remedy)
    elif missing := max(each.own_rows_not_compared for each in models):
        message = f"{target.url}: the reference has no answer to {missing} of the requests of --input."
        remedy = "Give the reference's URL, or record it again with the same file and with the `drift` checks."
        yield Notice(code=NoticeCode.NO_DRIFT_VERDICT, message=message, remedy=remedy)


def _expectations(target: TargetResult) -> Iterator[Notice]:
    if undecided := next((run for run in _runs(target, "expect") if run.status == "inconclusive"), None):
        yield _unchecked(target, "an expectation", undecided.note, "Probe again once the server can answer it.")


def _checks(target: TargetResult, settings: Settings) -> Iterator[Notice]:
    for name in settings.only:
        runs = _runs(target, name)
        has_own_notice = name.startswith("expect") or name == "drift.reference"
        if runs and all(run.status == "inconclusive" for run in runs) and not has_own_notice:
            yield _unchecked(target, name, runs[0].note, "If this server need not support it, take it out of --only.")


def _was_judged(routes: list[ModelRoute]) -> bool:
    return any(each.state in ("working", "broken") for each in routes)


def _protocols(probed: TargetProbe, target: TargetResult, settings: Settings) -> Iterator[Notice]:
    """A protocol that is not offered has nothing to check. To demand it is the job of --require."""
    for name in dict.fromkeys((*settings.named_protocols, *settings.required)):
        routes = [each for each in probed.routes if each.protocol.name == name]
        skipped = next((each for each in routes if each.state == "unknown"), None)
        if skipped and not _was_judged(routes) and (name not in settings.required or skipped.is_rate_limited):
            yield _unchecked(target, name, skipped.note, "Probe again once the route can be tried, or leave it out.")


def _models(probed: TargetProbe, target: TargetResult) -> Iterator[Notice]:
    for model in dict.fromkeys(route.probed for route in probed.routes) if probed.target.models else ():
        if not _was_judged(model.routes):
            told = min(model.routes, key=lambda each: (not each.needs_sample, each.state != "unknown", not each.note))
            what = f"the model {told.model.name!r}"
            yield _unchecked(target, what, told.note, "Probe again once it can be tried, or leave it out of --model.")


def _clients(target: TargetResult, settings: Settings) -> Iterator[Notice]:
    for name in settings.clients:
        if row := next((each for each in target.clients if each.name == name and each.verdict == "unchecked"), None):
            remedy = "Try the client by hand, or leave that protocol or model out with --protocol or --model."
            yield _unchecked(target, f"{name} on {row.protocol}", row.reason, remedy)
