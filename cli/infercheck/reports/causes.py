"""Groups a probe's findings so that each cause is shown once, in order of harm."""

from dataclasses import dataclass, field
from typing import NamedTuple

from infercheck.reports.text import listing
from infercheck.results.probe import HARMS, SEVERITIES, Finding, Fixer

FIXER_WORDS: dict[Fixer, str] = {
    "configuration": "your configuration",
    "gateway": "your gateway",
    "makers": "the server's makers",
}


FAMILY_ORDER = (
    *("health", "auth", "output", "expect", "input", "template", "drift", "media", "tools", "client", "context"),
    *("hidden", "combination", "relation"),
    *("concurrency", "gateway", "status", "mismatch", "parameter", "response", "stream", "usage"),
)
"""Orders findings of the same severity and harm."""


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
    SharedCause(("drift.replicas", "relation.repeat")),
    SharedCause(("concurrency.interference", "health.died")),
    SharedCause(("output.unicode", "stream.split-character")),
    SharedCause(("tools.broken-call", "stream.tool-call", "tools.stream-differs")),
)


@dataclass(eq=False)
class Group:
    """The findings of one check that have one cause. The first is the one reproduced."""

    findings: list[Finding]
    related: list["Group"] = field(default_factory=list)
    """What other checks found that the same cause probably explains, and the same fault on other protocols."""
    number: int = 0

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def all_findings(self) -> list[Finding]:
        return [finding for each in (self, *self.related) for finding in each.findings]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(finding.model for finding in self.findings if finding.model))

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(finding.protocol for finding in self.findings if finding.protocol))

    @property
    def routes(self) -> list[str]:
        return list(dict.fromkeys(finding.route for finding in self.findings if finding.route))

    @property
    def cases(self) -> list[str]:
        """A case that fails both streamed and unstreamed is listed once."""
        cases = list(dict.fromkeys(case for finding in self.findings for case in finding.cases))
        twins = {f"{case}, streamed" for case in cases}
        return cases[:1] + [case for case in cases[1:] if case not in twins]

    @property
    def rows(self) -> list[str]:
        """Of the user's file. Empty if the only one is already named as what was sent."""
        rows = list(dict.fromkeys(row for finding in self.all_findings for row in finding.rows))
        return [] if rows == self.cases[:1] else rows

    @property
    def where(self) -> str:
        protocols, models = listing(self.protocols, 8), listing(self.models, 4)
        if not models:
            return protocols or "the server"
        return f"{protocols or 'the server'} ({'model' if len(self.models) == 1 else 'models'} {models})"

    @property
    def fixer(self) -> Fixer:
        return self.first.fixer or "makers"

    @property
    def fixer_in_words(self) -> str:
        return FIXER_WORDS[self.fixer]

    @property
    def marks(self) -> list[str]:
        against_baseline = {"new": "new", "unchanged": "in the baseline", None: None}[self.first.baseline]
        return [mark for mark in (against_baseline, "by design" if self.first.by_design else None) if mark]

    @property
    def waiver(self) -> str | None:
        waived = self.first.waived
        if waived is None:
            return None
        return (waived.reason or "waived") + (f" (until {waived.expires})" if waived.expires else "")

    @property
    def is_accepted(self) -> bool:
        """It is waived or in the baseline, so it asks nothing new of the reader."""
        return self.first.waived is not None or self.first.baseline == "unchanged"


def group(findings: list[Finding]) -> list[Group]:
    """Most harmful first. A finding that is new, known or waived is never merged with one that is not."""
    by_cause: dict[tuple[object, ...], Group] = {}
    for finding in sorted(findings, key=_urgency):
        by_cause.setdefault((_fault(finding), finding.cause), Group([])).findings.append(finding)
    groups = list(by_cause.values())
    for cause in SHARED_CAUSES:
        groups = _merged(groups, cause)
    groups = _with_variants_merged(groups)
    for number, each in enumerate(groups, start=1):
        each.number = number
    return groups


def _merged(groups: list[Group], cause: SharedCause) -> list[Group]:
    """The gravest of the findings that share the cause stands for the others."""
    members = [each for each in groups if each.first.check in cause.checks]
    members.sort(key=lambda each: (SEVERITIES.index(each.first.severity), cause.checks.index(each.first.check)))
    leads: list[Group] = []
    for member in members:
        lead = next((each for each in leads if _explains(each, member, cause)), None)
        if lead is None:
            leads.append(member)
        else:
            lead.related += [Group(member.findings), *member.related]
    return [each for each in groups if each in leads or each not in members]


def _with_variants_merged(groups: list[Group]) -> list[Group]:
    """One fault with one fix is one entry, even if it shows a little differently on each protocol."""
    leads: list[Group] = []
    for each in groups:
        alike = (lead for lead in leads if _fault(lead.first) == _fault(each.first))
        if lead := next((lead for lead in alike if set(lead.protocols).isdisjoint(each.protocols)), None):
            lead.related += [Group(each.findings), *each.related]
        else:
            leads.append(each)
    return leads


def _fault(finding: Finding) -> tuple[object, ...]:
    return finding.check, finding.title, finding.fix, finding.by_design, _standing(finding)


def _explains(lead: Group, other: Group, cause: SharedCause) -> bool:
    same_protocol = cause.across_protocols or not set(lead.protocols).isdisjoint(other.protocols)
    same_standing = _standing(lead.first) == _standing(other.first)
    other_check = lead.first.check != other.first.check
    return other_check and same_standing and same_protocol and set(other.models) <= set(lead.models)


def _standing(finding: Finding) -> tuple[object, ...]:
    return finding.baseline, finding.waived and (finding.waived.reason, finding.waived.expires)


def _urgency(finding: Finding) -> tuple[bool, bool, int, int, int]:
    known = finding.baseline == "unchanged"
    harm = HARMS.index(finding.harm or HARMS[-1])
    family = (*FAMILY_ORDER, finding.family).index(finding.family)
    return finding.waived is not None, known, SEVERITIES.index(finding.severity), harm, family
