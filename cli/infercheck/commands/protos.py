"""`infercheck protos`."""

import typer

from infercheck.transport.grpc.proto_files import FOLDER


def protos() -> None:
    """Print the folder of the .proto files, for grpcurl.

    \b
    Example:
      grpcurl -import-path "$(infercheck protos)" -proto inference.proto list
    """
    typer.echo(FOLDER)
