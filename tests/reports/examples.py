"""Small results with every feature that a report shows."""

from pydantic import BaseModel

from infercheck.probe.registry import CHECKS
from infercheck.results.base import Notice
from infercheck.results.load import (
    Capacity,
    Change,
    Comparison,
    Distribution,
    FailureGroup,
    Figures,
    GateResult,
    LoadResult,
    LoadTarget,
    RequestCounts,
    Second,
    ServerMetrics,
    StageResult,
)
from infercheck.results.probe import (
    CheckRun,
    Evidence,
    Finding,
    ProbeCost,
    ProbeResult,
    RouteResult,
    TargetResult,
    Waived,
    finding_id,
)

CURL = """curl -sS http://localhost:8000/v1/chat/completions -H 'Content-Type: application/json' -d '{"messages": 7}'"""

HOSTILE = (
    "<script>window.ran=1</script><img src=x onerror=window.ran=1>\"'></title></pre>]]>&amp; [bold red]x[/]"
    "\x1b[2J\x1b]0;title\x07\x9b\x00\r\u202e\ufffe [a](http://localhost/) ![b](x) **c** `d` ``` \\| @all #1 \u65e5"
    "\n::error::e\n\n# f ##[error]g"
)


def finding(check="status.server-error", protocol="openai-chat", model="m", **changes):
    route = changes.pop("route", f"POST /{protocol}")
    fields = {
        "severity": "error",
        "cases": ["messages as a number", "malformed JSON"],
        "title": "A client's mistake is answered with 500",
        "expected": "400 with a message",
        "observed": "500 Internal Server Error",
        "why": "Clients retry a 5xx, and it pages the wrong team.",
        "fix": "Validate the body before using it.",
        "cause": "500",
        "curl": CURL,
        "evidence": Evidence(request=route, request_body='{"messages": 7}', status="500", response_body="oops"),
    }
    if declared := next((each for each in CHECKS if each.id == check), None):
        fields |= {"fixer": declared.fixer, "harm": declared.harm}
    identity = finding_id(check, protocol, model, route)
    return Finding(id=identity, check=check, protocol=protocol, model=model, route=route, **fields | changes)


def surface(protocol, state="working", model="m", **changes):
    checks = [
        CheckRun(check="response.malformed", status="passed"),
        CheckRun(check="parameter.stop-ignored", status="inconclusive", note="the model never said the stop word"),
    ]
    fields = {"route": f"POST /{protocol}", "checks": checks if state == "working" else []}
    return RouteResult(protocol=protocol, model=model, state=state, **fields | changes)


def target(findings=(), verdict="fail", **changes):
    fields = {
        "url": "http://localhost:8000",
        "server": "vllm",
        "surfaces": [
            surface("openai-chat", context_limit=2048, context_limit_source="/v1/models"),
            surface("openai-completions"),
            surface("tgi", "not-offered"),
            surface("kserve-v1", "not-offered"),
        ],
        "spent": ProbeCost(requests=41, prompt_tokens=5200, output_tokens=90),
        "duration_s": 3.2,
    }
    return TargetResult(verdict=verdict, findings=list(findings), **fields | changes)


def probe(*findings, verdict="fail", **changes):
    return ProbeResult(verdict=verdict, **{"targets": [target(findings, verdict)]} | changes)


def dead_target():
    problem = Notice(code="unreachable", message="Nothing listens on localhost:9.", remedy="Check the port.")
    return TargetResult(url="http://localhost:9", verdict="invalid", problem=problem)


def full_probe():
    findings = [
        finding("usage.missing", severity="warning", title="No usage", baseline="unchanged"),
        finding(baseline="new"),
        finding(protocol="openai-completions", cases=["prompt as a number"], baseline="new"),
        finding("hidden.stream-error", title="An error in a 200", by_design=True, waived=Waived(reason="known")),
        finding("auth.open-route", None, None, route="POST /invocations", title="Open without a key", baseline="new"),
    ]
    first = target(findings, fixed=[finding("stream.no-done", title="No [DONE]")], notes=["The key was accepted."])
    return ProbeResult(verdict="fail", has_baseline=True, targets=[first, dead_target()])


def distribution(median):
    return Distribution(
        count=100, mean=median, p50=median, p90=median * 1.4, p95=median * 1.45, p99=median * 1.49, max=median * 1.5
    )


def stage(users=8, ttft=100.0, seconds=20, **changes):
    medians = {"ttft": ttft, "tpot": 10.0, "itl": 10.0, "e2e": ttft + 990}
    rate = users * 1000 / medians["e2e"]
    fields = {
        "name": f"{users} users",
        "requests": RequestCounts(total=102, ok=100, failed={"stream_error": 2}),
        "error_rate": 2 / 102,
        "failures": [FailureGroup(outcome="stream_error", status=200, message="CUDA out of memory", count=2)],
        "duration_s": seconds,
        "requests_per_s": rate,
        "output_tokens_per_s": rate * 100,
        "output_tokens_mean": 97,
        "asked_output_tokens_mean": 100,
        "quantiles_ms": {name: [ms * (0.5 + rank / 100) for rank in range(101)] for name, ms in medians.items()},
        "timeline": [
            Second(t_s=t, sent=users, ok=users - t % 2, failed=2 * (t == 7), in_flight=users, ttft_p50_ms=ttft + t % 5)
            for t in range(seconds)
        ],
        "server": ServerMetrics(
            series={"queue": [(t, t % 4) for t in range(seconds)], "kv_cache": [(t, 0.4) for t in range(seconds)]},
            summary={"queue_max": 3, "kv_cache_max": 0.4},
        ),
    }
    return StageResult(
        users=users, **fields | {f"{name}_ms": distribution(ms) for name, ms in medians.items()} | changes
    )


def gate(observed, index=0, **changes):
    fields = {
        "rule": "ttft.p95 < 500ms",
        "metric": "ttft.p95",
        "threshold": 500,
        "unit": "ms",
        "passed": (observed or 500) < 500,
    }
    return GateResult(stage=index, observed=observed, **fields | changes)


def load(verdict="pass", **changes):
    fields = {
        "targets": [LoadTarget(url="http://localhost:8000", server="vllm", protocol="openai-chat", model="m")],
        "stages": [stage()],
        "gates": [gate(145)],
    }
    return LoadResult(verdict=verdict, **fields | changes)


def sweep():
    steps = [(1, 50), (4, 60), (16, 150), (64, 2000), (32, 600)]
    stages = [
        stage(users, ttft, sweep=0, verdict="pass" if ttft < 300 else "fail", started_s=21 * index)
        for index, (users, ttft) in enumerate(steps)
    ]
    return load(
        stages=stages,
        gates=[gate(step.ttft_ms.p95, index) for index, step in enumerate(stages)],
        capacity=[Capacity(sweep=0, unit="users", value=16, stage=2, sentence="It takes 16 users within the gates.")],
    )


def regressed():
    part = Figures(
        name="embed", requests=RequestCounts(total=9, ok=9), requests_per_s=40, error_rate=0, e2e_ms=distribution(12)
    )
    change = Change(
        stage=0,
        metric="ttft.p50",
        unit="ms",
        baseline=100,
        current=130,
        relative=0.3,
        noise=0.04,
        judgement="regression",
    )
    return load(
        "fail",
        stages=[stage(ttft=130, parts=[part])],
        comparison=Comparison(min_effect=0.1, changes=[change], baseline_stages=[stage()]),
        warnings=[Notice(code="short-outputs", message="Outputs were shorter than asked.", remedy="Force the length.")],
        scenario={"workload": {"output_tokens": 100}},
    )


def with_text(value, text):
    """The result with `text` in every field that a server or a user can fill."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        free = [name for name in fields if name != "check" and "Literal" not in str(fields[name].annotation)]
        return value.model_copy(update={name: with_text(getattr(value, name), text) for name in free})
    if isinstance(value, dict):
        return {name: with_text(item, text) for name, item in value.items()}
    if isinstance(value, list):
        return [with_text(item, text) for item in value]
    return text if isinstance(value, str) else value


ALL = {"probe": full_probe, "load": load, "sweep": sweep, "regressed": regressed}
