"""`infercheck schemas`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer


def schemas(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write them in.")] = Path(),
) -> None:
    """Write the JSON Schemas of results, scenarios and probe configs.

    \b
    Example:
      infercheck schemas .vscode
    """
    from infercheck.api.out_folder import require_writable
    from infercheck.results.store import write_atomically

    require_writable(folder, "Name another.")
    for name, schema in _schemas().items():
        path = folder / f"{name}.schema.json"
        dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        write_atomically(path, json.dumps(dialect | schema, indent=2) + "\n")
        typer.echo(path)


def _schemas() -> dict[str, dict[str, Any]]:
    from pydantic import TypeAdapter

    from infercheck.inputs.schema import schema_for_editors
    from infercheck.load.scenario import Scenario
    from infercheck.probe.config import ProbeConfig
    from infercheck.results.store import Reportable

    result = TypeAdapter(Reportable).json_schema(mode="serialization")
    return {
        "result": {"title": "Result", "type": "object", "required": ["format", "kind", "verdict"], **result},
        "scenario": schema_for_editors(Scenario),
        "probe-config": schema_for_editors(ProbeConfig),
    }
