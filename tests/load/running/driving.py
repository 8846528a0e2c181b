"""Runs `infercheck load`: in this process where that will do, and as a real command where signals matter."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
from typer.testing import CliRunner

from infercheck.commands.main import app

COMMAND = [sys.executable, "-c", "from infercheck.commands.main import run; run()"]
SHORT = {"prompt_tokens": 24, "output_tokens": 8}


def arguments(folder, *flags, **scenario):
    (folder / "scenario.yaml").write_text(json.dumps({"workload": SHORT} | scenario))
    return ["load", str(folder / "scenario.yaml"), "--json", "--out", str(folder), *map(str, flags)]


def load(folder, *flags, **scenario):
    """The exit code and the result."""
    ran = CliRunner().invoke(app, arguments(folder, *flags, **scenario), catch_exceptions=False)
    return ran.exit_code, json.loads(ran.stdout)


def saved(folder):
    return json.loads((folder / "result.json").read_text())


def records(folder):
    lines = (folder / "requests.jsonl").read_text().split("\n")[:-1] if (folder / "requests.jsonl").exists() else []
    return [row for row in map(json.loads, lines) if "outcome" in row]


def codes(notices):
    return {notice["code"] for notice in notices}


@contextmanager
def started(*words, **environment):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with psutil.Popen([*COMMAND, *words], **pipes, text=True, env=os.environ | environment) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def wait_until(condition):
    give_up = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
