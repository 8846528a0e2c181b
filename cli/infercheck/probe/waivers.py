"""Marks the findings that the config file waives, and reports waivers that are expired or unused."""

from collections.abc import Sequence
from datetime import date

from infercheck.probe.config import Waiver
from infercheck.results.base import Notice
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.probe import Finding, TargetResult, Waived


def apply_waivers(waivers: Sequence[Waiver], targets: Sequence[TargetResult], today: date) -> list[Notice]:
    findings = [finding for target in targets for finding in target.findings]
    ran = {run.check for target in targets for route in target.surfaces for run in route.checks}
    notices = []
    for waiver in waivers:
        covered = [finding for finding in findings if _covers(waiver, finding)]
        scope = " ".join(
            filter(None, (waiver.check, waiver.protocol, waiver.model, waiver.route, *(waiver.needs or ())))
        )
        if waiver.expires and waiver.expires < today:
            message = f"The waiver for {scope} expired on {waiver.expires}."
            notices.append(
                Notice(code=NoticeCode.WAIVER_EXPIRED, message=message, remedy="Fix the fault, or renew the waiver.")
            )
            continue
        if not covered:
            remedy = "Its check did not run this time."
            if waiver.check in ran:
                remedy = "If a full standard probe says so too, remove it or correct its scope."
            notices.append(
                Notice(code=NoticeCode.WAIVER_UNUSED, message=f"The waiver for {scope} matches nothing.", remedy=remedy)
            )
        for finding in covered:
            finding.waived = Waived(
                reason=waiver.reason, expires=waiver.expires.isoformat() if waiver.expires else None
            )
    return notices


def _covers(waiver: Waiver, finding: Finding) -> bool:
    routes = (finding.route, finding.route.replace("{model}", finding.model or ""))
    return (
        waiver.check == finding.check
        and waiver.protocol in (None, finding.protocol)
        and waiver.model in (None, finding.model, (finding.model or "").removesuffix(":latest"))
        and (waiver.needs is None or set(waiver.needs) == set(finding.needs))
        and waiver.route in (None, *routes, *(route.partition(" ")[2] for route in routes))
    )
