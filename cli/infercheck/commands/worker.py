"""`infercheck worker`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from infercheck.commands import options
from infercheck.errors import CouldNotTell, InputError

if TYPE_CHECKING:
    from infercheck.load.engine.messages import ConnectionFlags

DEFAULT_PORT = 5557


def worker(
    master: Annotated[
        str, typer.Argument(metavar="HOST:PORT", help="Where `infercheck load --expect-workers` listens.")
    ] = f"127.0.0.1:{DEFAULT_PORT}",
    api_key: options.ApiKey = None,
    header: options.Headers = None,
    ca_bundle: options.CaBundle = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    insecure: options.Insecure = False,
) -> None:
    """Make load for a run that was started elsewhere, and end when it does.

    Keys, ${VAR} values and data files never come from the master: this machine needs its own.

    The link has no authentication, and a worker sends its key wherever the master says: use a network that you trust.

    \b
    Example:
      infercheck load chat.yaml --expect-workers 2 --bind 10.0.0.5:5557
      infercheck worker 10.0.0.5:5557     # on each of two other machines
    """
    from queue import SimpleQueue

    from infercheck.load.engine.messages import Dismissed, Failed, Joined, ProcessConfig, decode_report
    from infercheck.load.engine.worker_pool import Child, raise_file_limit

    host, port = parse_address(master)
    connection = parse_connection_flags(api_key, header, ca_bundle, client_cert, client_key, insecure)
    raise_file_limit()
    reports: SimpleQueue[bytes] = SimpleQueue()
    child = Child()
    try:
        child.listen(reports)
        child.send(ProcessConfig(role="worker", host=host, port=port, connection=connection))
        print(f"Looking for the master at {host}:{port}", file=sys.stderr)
        for report in map(decode_report, iter(reports.get, b"")):
            if isinstance(report, Failed):
                raise report.error()
            if isinstance(report, Joined):
                print("Joined.", file=sys.stderr)
            if isinstance(report, Dismissed):
                print("The run has ended.", file=sys.stderr)
                return
        raise CouldNotTell("the load process ended unexpectedly")
    finally:
        child.end()


def parse_address(typed: str) -> tuple[str, int]:
    match = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+|\*)?(?::(\d{1,5}))?", typed.strip())
    if not match or int(match[2] or 0) > 65535 or (match[1] or "").isdecimal():
        raise InputError(f"{typed!r} is not an address", f"Examples: 10.0.0.5, 10.0.0.5:{DEFAULT_PORT}, [::1]:6000")
    return match[1] or "127.0.0.1", int(match[2] or DEFAULT_PORT)


def parse_connection_flags(
    api_key: str | None,
    headers: list[str] | None,
    ca_bundle: Path | None,
    client_cert: Path | None,
    client_key: Path | None,
    insecure: bool,
) -> "ConnectionFlags":
    from infercheck.load.engine.messages import ConnectionFlags

    return ConnectionFlags(
        api_key=api_key,
        headers=options.parse_headers(headers),
        ca_bundle=str(ca_bundle) if ca_bundle else None,
        client_cert=str(client_cert) if client_cert else None,
        client_key=str(client_key) if client_key else None,
        insecure=insecure,
    )
