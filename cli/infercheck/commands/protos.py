import typer

from infercheck.transport.proto_files import FOLDER


def protos() -> None:
    """Print the folder of the .proto files that a report's grpcurl lines use.

    Example: grpcurl -import-path "$(infercheck protos)" -proto inference.proto describe
    """
    typer.echo(FOLDER)
