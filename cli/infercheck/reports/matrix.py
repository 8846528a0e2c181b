"""The probe's matrix: for each model, its protocols against the check families."""

from dataclasses import dataclass, field
from typing import Literal

from infercheck.reports.causes import Group
from infercheck.results.probe import FAMILIES, SEVERITIES, CheckRun, Finding, RouteResult, TargetResult

Mark = Literal[
    "error", "warning", "info", "waived", "passed", "inconclusive", "refused", "partly-run", "left-out", "not-run"
]


@dataclass(frozen=True)
class Cell:
    family: str
    groups: list[Group]
    findings: list[Finding]
    runs: list[CheckRun]

    @property
    def mark(self) -> Mark:
        if self.findings:
            severities = [finding.severity for finding in self.findings if not finding.waived]
            return min(severities, key=SEVERITIES.index) if severities else "waived"
        statuses = {run.status for run in self.runs}
        if any(run.left_out for run in self.runs):
            return "partly-run" if "passed" in statuses else "left-out"
        passed = sum(run.status == "passed" for run in self.runs)
        if passed:
            return "passed" if 2 * passed >= len(self.runs) else "partly-run"
        return "not-run" if not statuses else "refused" if all(run.refused for run in self.runs) else "inconclusive"


@dataclass
class Row:
    label: str
    cells: list[Cell]
    route: RouteResult | None = None


@dataclass
class Block:
    """One model's rows. Findings that belong to no probed model form a block whose `model` is None."""

    model: str | None
    rows: list[Row] = field(default_factory=list)
    not_offered: list[str] = field(default_factory=list)
    unknown: list[RouteResult] = field(default_factory=list)

    @property
    def context(self) -> str | None:
        for row in self.rows:
            if row.route and row.route.context_limit:
                source = row.route.context_limit_source
                return f"context {row.route.context_limit:,} tokens" + (f" (from {source})" if source else "")
        return None


def blocks(target: TargetResult, groups: list[Group]) -> list[Block]:
    placed: dict[int, list[tuple[Group, Finding]]] = {}
    homeless: dict[str, list[tuple[Group, Finding]]] = {}
    for group in groups:
        for finding in group.all_findings:
            homes = _routes_of(finding, target.surfaces)
            for route in homes:
                placed.setdefault(id(route), []).append((group, finding))
            if not homes:
                homeless.setdefault(finding.protocol or "any route", []).append((group, finding))

    by_model: dict[str, Block] = {}
    for route in target.surfaces:
        block = by_model.setdefault(route.model, Block(route.model))
        found = placed.get(id(route), [])
        if found or route.state in ("working", "broken"):
            block.rows.append(Row(route_label(route), _cells(found, route.checks), route))
        elif route.state == "unknown":
            block.unknown.append(route)
        else:
            block.not_offered.append(route.protocol)
    for block in by_model.values():
        shown = [row.route.protocol for row in block.rows if row.route]
        for row in block.rows:
            if row.route and shown.count(row.route.protocol) == 1:
                row.label = row.route.protocol
        block.not_offered = [protocol for protocol in dict.fromkeys(block.not_offered) if protocol not in shown]
    server = Block(None, [Row(label, _cells(found, [])) for label, found in homeless.items()])
    return [*by_model.values(), *([server] if server.rows else [])]


def route_label(route: RouteResult) -> str:
    return f"{route.protocol} ({route.variant})" if route.variant else route.protocol


def _routes_of(finding: Finding, surfaces: list[RouteResult]) -> list[RouteResult]:
    """A finding names its protocol and model. Variants are told apart by the route, or by which ran the check."""
    near = [each for each in surfaces if each.protocol == finding.protocol and finding.model in (None, each.model)]
    same_route = [each for each in near if each.route == finding.route]
    found_it = [each for each in near if any(r.check == finding.check and r.status == "found" for r in each.checks)]
    return same_route or found_it or near


def _cells(found: list[tuple[Group, Finding]], runs: list[CheckRun]) -> list[Cell]:
    return [
        Cell(
            family,
            list({group.number: group for group, finding in found if finding.family == family}.values()),
            [finding for _, finding in found if finding.family == family],
            [run for run in runs if run.check.partition(".")[0] == family],
        )
        for family in FAMILIES
    ]


def families_run(rows: list[Row]) -> list[str]:
    """The families that have something to show in these rows. The others get no row or column."""
    ran = {cell.family for row in rows for cell in row.cells if cell.mark != "not-run"}
    return [family for family in FAMILIES if family in ran]
