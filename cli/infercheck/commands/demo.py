"""`infercheck demo`."""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from infercheck import api
from infercheck.api import arguments
from infercheck.commands import options
from infercheck.commands.bad_input import DEMO_FOLDERS, set_earlier_runs_aside
from infercheck.commands.console import show
from infercheck.commands.results_folder import RESULTS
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
    serve: Annotated[bool, typer.Option("--serve", help="Only run the server, until Ctrl-C.")] = False,
    port: Annotated[
        int,
        typer.Option("--port", metavar="PORT", help="Listen on this port of 127.0.0.1. With 0, a free one is chosen."),
    ] = 0,
    out: options.Out = None,
) -> None:
    """Probe and load a built-in server that has a few planted faults.

    \b
    Examples:
      infercheck demo
      infercheck demo --serve --port 8000
    """
    from infercheck.demo import DemoServer

    folder = out or RESULTS / "demo"
    if not serve:
        set_earlier_runs_aside(folder / name for name in DEMO_FOLDERS)
    with ExitStack() as stack:
        try:
            url = stack.enter_context(DemoServer(port=arguments.whole_number("--port", port, 65535))).url
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}", "Choose another --port.") from None
        if serve:
            show(f"The demo server is at {url}\nTry: infercheck probe {url}\n")
            threading.Event().wait()
        _probe_and_load(url, folder, Path(stack.enter_context(tempfile.TemporaryDirectory())))


def _probe_and_load(url: str, folder: Path, scratch: Path) -> None:
    from infercheck.commands.output import SUMMARY, exit_with, print_result_of

    probe_out, load_out = (folder / name for name in DEMO_FOLDERS)
    show(f"$ infercheck probe {url}\n\n")
    found = print_result_of(
        lambda progress: api.probe(url, api_key="", forbidden_key="", out=probe_out, progress=progress),
        probe_out,
        SUMMARY,
    )
    if found.verdict == "invalid":
        raise CouldNotTell("the demo's own server could not be probed")

    scenario = scratch / "demo.yaml"
    scenario.write_text(_SCENARIO.format(url=url, requests=_REQUESTS))
    show(f"\n$ cat demo.yaml\n{scenario.read_text()}$ infercheck load demo.yaml\n\n")
    measured = print_result_of(
        lambda progress: api.load(scenario, api_key="", out=load_out, progress=progress), load_out
    )
    # A busy machine may spoil the timings, which the report says. The demo has worked if the requests were answered.
    if [stage.requests.ok for stage in measured.stages] != [_REQUESTS]:
        exit_with(measured)
    show("\nThe probe's findings were planted. Now try your own server: infercheck probe URL\n")
