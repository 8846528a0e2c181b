"""The result of `infercheck probe`."""

import hashlib
from typing import Literal

from pydantic import BaseModel, Field

from infercheck.results.base import Notice, Result, Verdict

Severity = Literal["error", "warning", "info"]
SurfaceState = Literal["working", "broken", "not-offered", "unknown"]

FAMILIES = {
    "health": "is not ready, says ready while inference fails, or stopped answering during the probe",
    "response": "answers a valid request with something wrong or malformed",
    "status": "answers a client's mistake with a 5xx, a hang or a dropped connection, or leaks a traceback",
    "mismatch": "fails ungracefully when the model is called through a protocol it does not speak",
    "hidden": "reports an error inside a 200, or answers 200 with nothing",
    "context": "mishandles the context limit, or has a lower one than it advertises",
    "stream": "frames a stream wrongly, or streams something other than it would have answered",
    "parameter": "accepts a parameter and ignores it",
    "usage": "counts tokens wrongly",
    "auth": "lets in a missing or wrong key, or refuses it badly",
    "gateway": "sits behind something that buffers, cuts or limits traffic",
    "concurrency": "lets requests disturb each other, or answers overload badly",
    "expect": "does not give the answer that the config file expects",
}


def finding_id(check: str, protocol: str | None, model: str | None, route: str) -> str:
    """Free of the URL and the server's text, so that baselines and waivers hold across deployments."""
    return hashlib.sha256("\n".join((check, protocol or "", model or "", route)).encode()).hexdigest()[:12]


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
    title: str
    expected: str
    observed: str
    why: str = ""
    fix: str
    by_design: bool = Field(default=False, description="The server's maintainers intend this behaviour.")
    cause: str = Field(default="", description="Findings with the same check and cause are shown once.")
    curl: str = Field(description="A shell command that reproduces the first case: curl, or grpcurl for gRPC.")
    evidence: Evidence | None = None
    waived: Waived | None = None
    baseline: Literal["new", "unchanged"] | None = None

    @property
    def family(self) -> str:
        return self.check.partition(".")[0]


class CheckRun(BaseModel):
    check: str
    status: Literal["passed", "found", "inconclusive"]
    note: str | None = None


class SurfaceResult(BaseModel):
    """One model behind one route of one protocol."""

    protocol: str
    model: str
    state: SurfaceState
    variant: str | None = Field(default=None, description="The dialect or task, where a protocol has several.")
    route: str = ""
    note: str | None = Field(default=None, description="Why the state is not `working`.")
    context_limit: int | None = None
    context_limit_source: str | None = None
    checks: list[CheckRun] = Field(default=[], description="A check that did not apply is absent.")


class Spent(BaseModel):
    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0


class TargetResult(BaseModel):
    url: str
    server: str | None = None
    server_version: str | None = None
    verdict: Verdict
    problem: Notice | None = Field(default=None, description="Why the target could not be probed, or not to the end.")
    models_left_out: list[str] = []
    surfaces: list[SurfaceResult] = []
    findings: list[Finding] = []
    fixed: list[Finding] = Field(default=[], description="Findings of the baseline that are gone.")
    notes: list[str] = []
    spent: Spent = Spent()
    waited_s: float | None = Field(default=None, description="Time until the model was ready, with --wait.")
    duration_s: float | None = None


class ProbeResult(Result):
    kind: Literal["probe"] = "probe"
    level: Literal["gentle", "standard", "disruptive"] = "standard"
    fail_on: Literal["error", "warning"] = "error"
    has_baseline: bool = False
    targets: list[TargetResult]
