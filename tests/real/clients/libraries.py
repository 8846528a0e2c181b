"""Keeps the drivers running, one process for each language, where they can reach nothing but the server under test."""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from tests.real.clients.tasks import LIBRARIES, VENDORS, Done, outcome_of
from tests.real.install import installed
from tests.real.isolation import bridged, loopback_only
from tests.real.process import scratch_folder

_HERE = Path(__file__).parent
_NO_TRACING = ("OPENAI_AGENTS_DISABLE_TRACING=1", "LANGSMITH_TRACING=false", "DO_NOT_TRACK=1")


class Libraries:
    def __init__(self, inside, drivers, log):
        self.inside, self.drivers, self.log = inside, drivers, log

    def outcomes(self, url, model, api_key=None, protocols=(), calls_at_once=True, is_scripted=True):
        """What happens to each library on each of its `protocols`. A real model meets only the vendors' libraries."""
        with bridged(self.inside, url) as inner_url:
            target = {"url": inner_url, "model": model, "key": api_key or "made-up"}
            return {
                (client, protocol): outcome_of(
                    client, protocol, partial(self._do, target, client, protocol), calls_at_once, is_scripted
                )
                for client, protocol in LIBRARIES
                if (protocol in protocols or not protocols) and (is_scripted or client in VENDORS)
            }

    def _do(self, target, client, protocol, task):
        driver = self.drivers["node" if client == "vercel-ai" else "python"]
        fields = {name: value for name, value in vars(task).items() if not callable(value)}
        print(json.dumps(target | fields | {"client": client, "protocol": protocol}), file=driver.stdin, flush=True)
        line = driver.stdout.readline()
        assert line, f"The driver of {client} ended:\n{self.log.read_text()[-4000:]}"
        return Done(**json.loads(line))


@contextmanager
def libraries():
    with ExitStack() as stack:
        inside, folder = stack.enter_context(loopback_only()), stack.enter_context(scratch_folder())
        # Node looks for packages beside the script.
        (folder / "node_modules").symlink_to(installed("vercel-ai") / "node_modules")
        commands = {
            "python": (installed("python-clients") / "bin/python", "-P", _HERE / "python_driver.py"),
            "node": (shutil.which("node"), shutil.copy(_HERE / "vercel_driver.mjs", folder)),
        }
        log = folder / "drivers.log"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stack.enter_context(log.open("a"))}
        drivers = {}
        for language, command in commands.items():
            driver = subprocess.Popen([*inside, *_NO_TRACING, *command], cwd=folder, text=True, **pipes)
            drivers[language] = stack.enter_context(driver)
            stack.callback(driver.kill)
        yield Libraries(inside, drivers, log)
