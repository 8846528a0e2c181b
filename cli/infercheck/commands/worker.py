"""`infercheck worker`."""

from typing import TYPE_CHECKING, Annotated

import typer

from infercheck.api import arguments
from infercheck.commands import options
from infercheck.errors import CouldNotTell

if TYPE_CHECKING:
    from infercheck.load.engine.messages import ConnectionFlags


def worker(
    master: Annotated[
        str,
        typer.Argument(metavar="HOST:PORT", help="The address on which `infercheck load --expect-workers` listens."),
    ] = f"127.0.0.1:{arguments.DEFAULT_WORKER_PORT}",
    worker_secret: options.WorkerSecret = None,
    api_key: options.ApiKey = None,
    api_key_file: options.ApiKeyFile = None,
    api_key_command: options.ApiKeyCommand = None,
    header: options.Headers = None,
    ca_bundle: options.CaBundle = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    insecure: options.Insecure = False,
    verbose: options.Verbose = False,
) -> None:
    """Send requests for a load run that was started on another machine.

    The master never sends keys, ${VAR} values or data files, so this machine needs its own.

    It takes orders only from a master that has the same INFERCHECK_WORKER_SECRET, over an encrypted link.

    \b
    Example:
      export INFERCHECK_WORKER_SECRET=...  # the same on every machine
      infercheck load chat.yaml --expect-workers 2 --bind 10.0.0.5:5557
      infercheck worker 10.0.0.5:5557     # on each of two other machines
    """
    host, port = arguments.address(master)
    secret = arguments.worker_secret(worker_secret)
    with arguments.key_for_run(api_key, api_key_file, api_key_command) as key:
        _serve(host, port, secret, arguments.connection(key, header, ca_bundle, client_cert, client_key, insecure))


def _serve(host: str, port: int, secret: str, connection: "ConnectionFlags") -> None:
    from queue import SimpleQueue

    from infercheck.commands.console import show_error
    from infercheck.load.engine.messages import Dismissed, Failed, Joined, ProcessConfig
    from infercheck.load.engine.worker_pool import Child, read_report

    reports: SimpleQueue[bytes] = SimpleQueue()
    child = Child()
    try:
        child.listen(reports)
        child.send(ProcessConfig(role="worker", host=host, port=port, secret=secret, connection=connection))
        show_error(f"Looking for the master at {host}:{port}")
        for report in map(read_report, iter(reports.get, b"")):
            if isinstance(report, Failed):
                raise report.error()
            if isinstance(report, Joined):
                show_error("Joined.")
            if isinstance(report, Dismissed):
                show_error("The run has ended.")
                return
        raise CouldNotTell("the load process ended unexpectedly")
    finally:
        child.end()
