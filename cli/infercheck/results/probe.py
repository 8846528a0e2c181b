"""The result of `infercheck probe`."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import Literal, get_args

from pydantic import BaseModel, Field

from infercheck.results.base import Notice, Result, Verdict
from infercheck.results.fingerprint import Fingerprint, OwnFingerprint

Severity = Literal["error", "warning", "info"]
Level = Literal["gentle", "standard", "disruptive"]
CheckStatus = Literal["passed", "found", "inconclusive"]
Fixer = Literal["configuration", "gateway", "makers"]
Harm = Literal["outage", "wrong-answer", "failed-request", "conformance"]
ClientVerdict = Literal["breaks", "degraded", "unchecked", "works", "not-offered"]
RouteState = Literal["working", "broken", "not-offered", "unknown"]

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The gravest first."""

HARMS: tuple[Harm, ...] = get_args(Harm)
"""The gravest first: nobody is served or anybody is; a wrong answer looks like a success; some requests fail; the
answer arrives, but not as it was asked for or as the protocol defines it."""
LEVELS: tuple[Level, ...] = get_args(Level)
"""The mildest first."""

FAMILIES = {
    "health": "cannot serve, claims to be ready when it is not, or dies under the probe",
    "response": "gets a correct request and returns a failure, a wrong answer or a badly formed one",
    "status": "crashes, hangs, disconnects or shows a traceback when the client is at fault",
    "mismatch": "breaks, where it should refuse, on a protocol that is not the model's",
    "hidden": "puts a success status on an error or on an empty answer",
    "context": "misbehaves on prompts near or past the limit, or holds less than it claims",
    "stream": "breaks the rules of its streaming format, or streams a different answer",
    "parameter": "takes a setting without complaint and does not apply it",
    "usage": "reports token counts that are missing or untrue",
    "template": "does not pass every part of the conversation to the model",
    "tools": "mangles tool calls, or cannot go on after one",
    "combination": "fails, or ignores a parameter, only when certain features meet in one request",
    "relation": "gives different replies to requests that must agree",
    "media": "mishandles images or audio",
    "auth": "serves callers who lack the right key, or turns them away in the wrong way",
    "gateway": "has a proxy in front that buffers, cuts or limits requests and replies",
    "concurrency": "mixes up or fails overlapping requests, or sheds load poorly",
    "output": "sends a well-formed reply whose content is broken",
    "drift": "computes something other than its reference, or than its other replicas",
    "client": "refuses, drops or garbles something that a real client library or coding agent relies on",
    "input": "fails on the requests in your own file, or answers them badly",
    "expect": "answers otherwise than the config file says it should",
}
"""Each completes "The endpoint ..."."""


def finding_id(check: str, protocol: str | None, model: str | None, route: str, needs: Iterable[str] = ()) -> str:
    """A stable id. It excludes the URL and the server's text, so that baselines and waivers hold across deployments."""
    parts = (check, protocol or "", model or "", route, *sorted(needs))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


class Evidence(BaseModel):
    """The exchange behind a finding, shortened for reading."""

    request: str = Field(description="Method and path.")
    request_body: str | None = None
    status: str | None = Field(default=None, description="The HTTP status, or the gRPC status name.")
    content_type: str | None = None
    response_body: str | None = None
    elapsed_s: float | None = None


class Waived(BaseModel):
    reason: str
    expires: str | None = None


class Finding(BaseModel):
    id: str
    check: str
    severity: Severity
    protocol: str | None
    model: str | None
    route: str
    cases: list[str] = Field(description="Every request that showed the fault; the first is the one reproduced.")
    needs: list[str] = Field(
        default=[], description="The features of the request without which the fault goes away, such as `stop`."
    )
    rows: list[str] = Field(default=[], description="The rows of --input that show it, and in drift how each changed.")
    title: str
    expected: str
    observed: str
    answer: str | None = Field(default=None, description="The text that came back, where the fault is in the text.")
    good_answer: str | None = Field(default=None, description="What the same model said where it worked.")
    client_view: str | None = Field(default=None, description="What a standard SSE client gets of a faulty stream.")
    why: str = ""
    fix: str
    fixer: Fixer | None = Field(
        default=None, description="Who can usually fix it: your configuration, your gateway or the server's makers."
    )
    harm: Harm | None = Field(default=None, description="What it does to users. It orders findings of one severity.")
    clients: list[str] = Field(default=[], description="The known clients that it breaks or degrades.")
    by_design: bool = Field(default=False, description="The server's maintainers intend this behaviour.")
    cause: str = Field(default="", description="Findings with the same check and cause are shown once.")
    curl: str = Field(description="A shell command that reproduces the first case: curl, or grpcurl for gRPC.")
    evidence: Evidence | None = None
    waived: Waived | None = None
    baseline: Literal["new", "unchanged"] | None = None

    @property
    def family(self) -> str:
        return self.check.partition(".")[0]

    def is_at_least(self, severity: Severity) -> bool:
        return SEVERITIES.index(self.severity) <= SEVERITIES.index(severity)

    def fails(self, fail_on: Severity) -> bool:
        return self.is_at_least(fail_on) and self.waived is None and self.baseline != "unchanged"


class CheckRun(BaseModel):
    check: str
    status: CheckStatus
    note: str | None = None
    left_out: bool = Field(default=False, description="It is inconclusive because --budget ran out before its end.")
    refused: bool = Field(default=False, description="It is inconclusive because the server refuses what it tests.")
    partial: bool = Field(
        default=False, description="The probe ended early, so it judged fewer requests than a whole probe sends."
    )


class RouteResult(BaseModel):
    """One model behind one route of one protocol."""

    protocol: str
    model: str
    state: RouteState
    variant: str | None = Field(default=None, description="The dialect or task, where a protocol has several.")
    route: str = ""
    note: str | None = Field(default=None, description="Why the state is not `working`.")
    context_limit: int | None = None
    context_limit_source: str | None = None
    checks: list[CheckRun] = Field(default=[], description="A check that did not apply is absent.")


class ClientRow(BaseModel):
    """What one client library or agent would meet on one protocol of one model."""

    name: str = Field(description="The name for --client.")
    protocol: str
    model: str
    verdict: ClientVerdict = Field(
        description="A client that raises an error, or silently loses a part of its request or a tool, `breaks`."
    )
    reason: str | None = Field(default=None, description="Why the verdict is not `works`, in one line.")
    findings: list[str] = Field(default=[], description="The ids of the findings that hurt it, the gravest first.")
    version: str | None = Field(default=None, description="The client's version that its profile was recorded from.")


class ProbeCost(BaseModel):
    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0


class TargetResult(BaseModel):
    url: str = Field(description="Empty for a listed service that has none.")
    name: str | None = Field(default=None, description="Its name in the list of --targets.")
    server: str | None = None
    server_version: str | None = None
    verdict: Verdict
    problem: Notice | None = Field(default=None, description="Why the target could not be probed, or not to the end.")
    models_left_out: list[str] = []
    clients: list[ClientRow] = Field(default=[], description="A row for each known client, protocol and model.")
    surfaces: list[RouteResult] = []
    findings: list[Finding] = []
    fixed: list[Finding] = Field(default=[], description="Findings of the baseline that are gone.")
    notes: list[str] = []
    fingerprints: list[Fingerprint] = Field(default=[], description="What --reference and --baseline compare with.")
    own_requests: list[str] = Field(default=[], description="A hash of each request of --input that was probed.")
    own_fingerprints: list[OwnFingerprint] = Field(default=[], description="The same for the requests of --input.")
    reference_engine: str | None = Field(default=None, description="The kind and version of the --reference server.")
    spent: ProbeCost = ProbeCost()
    waited_s: float | None = Field(default=None, description="Time until the model was ready, with --wait.")
    duration_s: float | None = None

    @property
    def label(self) -> str:
        return self.name or self.url


def distinct_labels(targets: Sequence[TargetResult]) -> list[str]:
    """Two targets may read alike, as when their URLs differ only in a value that is kept secret."""
    labels: dict[str, None] = {}
    for target in targets:
        numbered = (f"{target.label} #{number}" for number in count(2))
        labels[next(label for label in chain([target.label], numbered) if label not in labels)] = None
    return list(labels)


class ProbeResult(Result):
    kind: Literal["probe"] = "probe"
    level: Level = "standard"
    fail_on: Literal["error", "warning"] = "error"
    clients: list[str] = Field(default=[], description="With --client, the only clients that the verdict is about.")
    has_baseline: bool = False
    targets: list[TargetResult]
