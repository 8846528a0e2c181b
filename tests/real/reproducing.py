"""Probes a real server through the command line, and runs the commands that its findings give."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.real import servers

FAULT_FAMILIES = ("health", "status", "mismatch", "hidden", "context")

_BIN = Path(sys.executable).parent


def probe(url, *flags, only=(), exits=(0, 1)):
    """The target's part of the result. The long timeout keeps a busy machine from looking like a hang."""
    selection = [word for name in only for word in ("--only", name)]
    command = [_BIN / "infercheck", "probe", url, "--json", "--timeout", "120", *selection, *flags]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode in exits, done.stdout + done.stderr
    return json.loads(done.stdout)["targets"][0]


def errors(target, *families):
    findings = (each for each in target["findings"] if each["severity"] == "error")
    return [each for each in findings if not families or each["check"].partition(".")[0] in families]


def checks_of(findings):
    return {each["check"] for each in findings}


def routes(target, check, model=None):
    found = (each for each in errors(target) if each["check"] == check and model in (None, each["model"]))
    return {each["route"]: each for each in found}


def rerun(finding):
    """The status and the output of the finding's curl or grpcurl line."""
    path = os.pathsep.join((str(_BIN), str(servers.grpcurl().parent), os.environ["PATH"]))
    done = subprocess.run(
        ["sh", "-c", finding["curl"]], capture_output=True, env=os.environ | {"PATH": path}, timeout=150
    )
    output = (done.stdout + done.stderr).decode(errors="replace")
    if "grpcurl" in finding["curl"]:
        code = re.search(r"Code: (\w+)", output)
        return re.sub(r"(?<=.)(?=[A-Z])", "_", code[1]).upper() if code else output if done.returncode else "OK", output
    statuses = re.findall(r"^HTTP/\S+ (\d+)", output, re.MULTILINE)
    return statuses[-1] if statuses else None, output


def assert_reproduced(findings):
    assert findings
    for finding in findings:
        status, output = rerun(finding)
        assert status == finding["evidence"]["status"], (finding["curl"], output)
