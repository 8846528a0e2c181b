"""`infercheck init`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from infercheck.api import arguments
from infercheck.commands import options
from infercheck.errors import InputError

_STANDARD_OUTPUT = Path("-")


def init(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server's address, such as localhost:8000.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this model. By default, the first that answers is used.")
    ] = None,
    protocol: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this protocol. By default, the first that answers is used.")
    ] = None,
    input_file: Annotated[
        Path | None,
        typer.Option(
            "--input",
            metavar="FILE",
            help="Send the valid request in this JSON file, to a tensor model or a plain JSON route.",
        ),
    ] = None,
    out: Annotated[
        Path,
        typer.Option(
            "--out", "-o", metavar="FILE", help="Write the scenario to this file, or print it if the name is -."
        ),
    ] = Path("scenario.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    api_key: options.ApiKey = None,
    api_key_file: options.ApiKeyFile = None,
    api_key_command: options.ApiKeyCommand = None,
    header: options.Headers = None,
    extra: options.Extra = None,
    timeout: options.Timeout = None,
    ca_bundle: options.CaBundle = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    insecure: options.Insecure = False,
    wait: options.Wait = None,
    verbose: options.Verbose = False,
) -> None:
    """Write a commented scenario that is ready for `infercheck load`.

    \b
    Examples:
      infercheck init localhost:8000
      infercheck init grpc://localhost:8001 --model iris --input row.json -o iris.yaml
    """
    from infercheck.commands.console import show
    from infercheck.discovery.resolve import resolve
    from infercheck.inputs.json_file import read_json
    from infercheck.load.scenario.starter import starter_scenario
    from infercheck.results.redaction import redact
    from infercheck.results.store import write_atomically
    from infercheck.transport.client import open_transport
    from infercheck.transport.endpoint import Endpoint, Tls

    if out != _STANDARD_OUTPUT:
        _check_destination(out, force)
    sample = read_json(input_file) if input_file else None
    fields = arguments.extra(extra)
    tls = Tls(ca_bundle, client_cert, client_key, insecure)
    with arguments.key_for_run(api_key, api_key_file, api_key_command) as key:
        endpoint = Endpoint.parse(url, key, arguments.headers(header), tls, timeout or 60.0)
        with closing(open_transport(endpoint)) as transport:
            found = resolve(
                endpoint, transport, protocol=protocol, model=model, sample=sample, extra=fields, wait_s=wait
            )
    text = redact(starter_scenario(found, input_file, out.parent, fields))
    if out == _STANDARD_OUTPUT:
        show(text)
        return
    try:
        write_atomically(out, text)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}") from None
    show(f"Wrote {out}, for {found.protocol.label}. Run it with: infercheck load {shlex.quote(str(out))}\n")


def _check_destination(out: Path, force: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder", f"Name a file, such as {out / 'scenario.yaml'}.")
    if out.exists() and not force:
        raise InputError(f"{out} already exists", "Choose another name with --out, or replace it with --force.")
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent}")
