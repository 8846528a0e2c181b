"""Prometheus' text format, for node_exporter's textfile collector or a Pushgateway.

Each file describes one finished run, so every metric is a gauge. Neither reader accepts timestamps on samples.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from infercheck.errors import InputError
from infercheck.reports.load_summary import stage_name
from infercheck.reports.text import one_line, without_runner_commands
from infercheck.results.base import EXIT_CODES
from infercheck.results.load import LoadResult, StageResult
from infercheck.results.metrics import COST, PER_GPU
from infercheck.results.outcomes import FAILURE_CLASSES
from infercheck.results.probe import SEVERITIES, ProbeResult, distinct_labels
from infercheck.results.store import Reportable

_Labels = Mapping[str, str | None]

_STAGE_FIGURES = {
    "error_rate": ("error_ratio", "Failed requests as a share of all."),
    "requests_per_s": ("requests_per_second", "Successful requests a second."),
    "output_tokens_per_s": ("output_tokens_per_second", "Output tokens a second."),
    "prompt_tokens_per_s": ("prompt_tokens_per_second", "Prompt tokens a second."),
    PER_GPU: ("output_tokens_per_second_per_gpu", "Output tokens a second for each GPU."),
    COST: (COST, "The cost of a million output tokens, in the currency of the GPU price."),
    "attainment": ("slo_attainment_ratio", "The share of requests that met the SLO."),
    "goodput_per_s": ("goodput_per_second", "Requests a second that met the SLO."),
    "users": ("users", "The users of a closed loop."),
    "rate": ("offered_requests_per_second", "The rate of an open loop."),
}
_LATENCIES = {
    "ttft": "The time to the first token.",
    "tpot": "The time per output token after the first.",
    "itl": "The time between a stream's chunks.",
    "e2e": "The time to the end of the answer.",
}
_STATISTICS = ("mean", "p50", "p90", "p95", "p99", "max")


class _Gauges(Collector):
    def __init__(self) -> None:
        self._families: dict[str, GaugeMetricFamily] = {}
        self._seen: Counter[tuple[str, ...]] = Counter()

    def add(self, name: str, help_text: str, labels: _Labels, value: float | None) -> None:
        """An unknown value is left out. Readers refuse a repeated series, so the label `number` tells it apart."""
        if value is None:
            return
        texts = {key: without_runner_commands(one_line(text or "")) for key, text in labels.items()}
        self._seen[series := (name, *texts.values())] += 1
        if self._seen[series] > 1:
            texts["number"] = str(self._seen[series])
        family = self._families.setdefault(name, GaugeMetricFamily(f"infercheck_{name}", help_text))
        family.add_sample(family.name, texts, float(value))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        return iter(self._families.values())


def render_prometheus(result: Reportable) -> str:
    gauges = _Gauges()
    if isinstance(result, ProbeResult):
        _add_probe(gauges, result)
    elif isinstance(result, LoadResult):
        _add_load(gauges, result)
    elif result.kind == "plan":
        raise InputError("a plan has no Prometheus format", "Use --format csv or --json.")
    else:
        hint = "Export each run with `infercheck report RUN --format prometheus`."
        raise InputError("a ranking or a trend has no Prometheus format", hint)
    return generate_latest(gauges).decode()


def _add_run(gauges: _Gauges, result: ProbeResult | LoadResult, labels: _Labels, verdict: str) -> None:
    run = {"command": result.kind, **labels}
    for each in EXIT_CODES:
        gauges.add(
            "verdict", "1 for the run's verdict, and 0 for the others.", run | {"verdict": each}, each == verdict
        )
    gauges.add("run_timestamp_seconds", "When the run began, in Unix time.", run, result.started_at.timestamp())
    gauges.add("run_duration_seconds", "How long the run took.", run, result.duration_s)


def _add_probe(gauges: _Gauges, result: ProbeResult) -> None:
    for label, target in zip(distinct_labels(result.targets), result.targets, strict=True):
        labels = {"target": label}
        is_undecided = target.verdict == "pass" and (result.interrupted or result.problems)
        _add_run(gauges, result, {"name": None, **labels}, "invalid" if is_undecided else target.verdict)
        findings = [finding for finding in target.findings if not finding.waived]
        severities = Counter(finding.severity for finding in findings)
        for severity in SEVERITIES:
            of_severity = labels | {"severity": severity}
            gauges.add("probe_findings", "Findings that are not waived.", of_severity, severities[severity])
        for finding in findings:
            which = {key: getattr(finding, key) for key in ("check", "severity", "model", "protocol")}
            gauges.add("probe_finding", "1 for each check that found a fault that is not waived.", labels | which, 1)
        for route in target.surfaces:
            if route.state in ("working", "broken"):
                which = {"model": route.model, "protocol": route.protocol, "route": route.route}
                help_text = "1 if the route answered a valid request, and 0 if it is broken."
                gauges.add("probe_route_up", help_text, labels | which, route.state == "working")


def _add_load(gauges: _Gauges, result: LoadResult) -> None:
    written = result.scenario.get("target")
    # A run that never reached its server has no targets, and that is when an alert most needs to name it.
    url = next((each.url for each in result.targets), written.get("url") if isinstance(written, dict) else written)
    run = {"name": result.name, "target": str(url or "")}
    _add_run(gauges, result, run, result.verdict)
    tags: dict[str, str] = {}
    for key, value in result.tags.items():
        label = "tag_" + re.sub(r"[^a-z0-9_]", "_", key.lower())
        while label in tags:
            label += "_"
        tags[label] = value
    models = ",".join(dict.fromkeys(each.model for each in result.targets))
    gauges.add("load_info", "Always 1. The labels give the run's model and tags.", run | {"model": models} | tags, 1)
    for position, stage in enumerate(result.stages):
        _add_stage(gauges, stage, of_stage := run | {"stage": stage_name(result, position)})
        for part, target in zip(stage.parts, result.targets, strict=False):
            of_part = of_stage | {"target": target.url, "part": part.name}
            gauges.add(
                "load_part_error_ratio", "Failed requests of one entry of a mix, as a share.", of_part, part.error_rate
            )
    for gate in result.gates:
        labels = run | {"stage": gate.workload or stage_name(result, gate.stage), "rule": gate.rule}
        gauges.add("load_gate_met", "1 if the gate was met, and 0 if it was missed or undecided.", labels, gate.passed)
    for capacity in result.capacity:
        name = "load_capacity_users" if capacity.unit == "users" else "load_capacity_requests_per_second"
        labels = run | {"workload": capacity.workload, "sweep": str(capacity.sweep)}
        gauges.add(name, "The highest load that met the gates, or 0 if none did.", labels, capacity.value or 0)


def _add_stage(gauges: _Gauges, stage: StageResult, labels: dict[str, str | None]) -> None:
    counts = {"ok": stage.requests.ok} | {outcome: stage.requests.failed.get(outcome, 0) for outcome in FAILURE_CLASSES}
    for outcome, number in counts.items():
        gauges.add("load_requests", "The stage's requests, by outcome.", labels | {"outcome": str(outcome)}, number)
    for field, (name, help_text) in _STAGE_FIGURES.items():
        gauges.add(f"load_{name}", help_text, labels, None if field in stage.unreliable else getattr(stage, field))
    gauges.add("load_longest_outage_seconds", "The longest outage.", labels, _seconds(stage.longest_outage_ms))
    for latency, help_text in _LATENCIES.items():
        for statistic in () if latency in stage.unreliable else _STATISTICS:
            seconds = _seconds(getattr(getattr(stage, f"{latency}_ms"), statistic))
            gauges.add(f"load_{latency}_seconds", help_text, labels | {"statistic": statistic}, seconds)


def _seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else round(milliseconds / 1000, 9)
