"""`infercheck demo`."""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from infercheck.commands import options
from infercheck.errors import CouldNotTell, InputError

_REQUESTS = 320
_SCENARIO = """\
target: {url}
workload: {{prompt_tokens: 64, output_tokens: 32}}
stages:
  - {{users: 16, requests: {requests}}}
gates:
  - ttft.p50 < 2s
  - error_rate < 1%
"""


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Only keep the server up, until Ctrl-C.")] = False,
    port: Annotated[
        int, typer.Option("--port", min=0, max=65535, metavar="PORT", help="On 127.0.0.1; 0 picks a free one.")
    ] = 0,
    out: options.Out = None,
) -> None:
    """Probe and load a built-in server that has a few planted faults.

    \b
    Examples:
      infercheck demo
      infercheck demo --serve --port 8000
    """
    from infercheck.commands.console import show
    from infercheck.demo import DemoServer

    with ExitStack() as stack:
        try:
            url = stack.enter_context(DemoServer(port=port)).url
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}", "Choose another --port.") from None
        if serve:
            show(f"The demo server is at {url}\nTry: infercheck probe {url}\n")
            threading.Event().wait()
        _probe_and_load(url, out, Path(stack.enter_context(tempfile.TemporaryDirectory())))


def _probe_and_load(url: str, out: Path | None, scratch: Path) -> None:
    from infercheck.commands.console import progress, show
    from infercheck.commands.load import RESULTS, run_scenario
    from infercheck.commands.output import prepare_out, publish
    from infercheck.load.engine.messages import ProcessConfig
    from infercheck.load.engine.worker_pool import WorkerPool
    from infercheck.probe.registry import select_checks
    from infercheck.probe.runner import probe
    from infercheck.probe.settings import ProbeTarget, Settings
    from infercheck.results.load import LoadResult
    from infercheck.results.store import load_result
    from infercheck.transport.endpoint import Endpoint

    folder = out or RESULTS / "demo"
    prepare_out(folder)
    show(f"$ infercheck probe {url}\n\n")
    with progress() as say:
        found = probe([ProbeTarget(Endpoint.parse(url))], Settings(), select_checks("standard"), say=say)
    publish(found, folder / "probe", as_json=False)
    if found.verdict == "invalid":
        raise CouldNotTell("the demo's own server could not be probed")

    scenario = scratch / "demo.yaml"
    scenario.write_text(_SCENARIO.format(url=url, requests=_REQUESTS))
    show(f"\n$ cat demo.yaml\n{scenario.read_text()}$ infercheck load demo.yaml\n\n")
    with WorkerPool(1) as pool:
        code = run_scenario(scenario, {}, pool, ProcessConfig(role="alone"), out=folder / "load")
    # A busy machine may spoil the timings, which the report says. The demo has worked if the requests were answered.
    measured = load_result(folder / "load")
    if not isinstance(measured, LoadResult) or [stage.requests.ok for stage in measured.stages] != [_REQUESTS]:
        raise typer.Exit(code)
    show("\nThe probe's findings were planted. Now try your own server: infercheck probe URL\n")
