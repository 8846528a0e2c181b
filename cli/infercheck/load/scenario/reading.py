"""Reads and validates a scenario, with the flags that override it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.json_file import read_json
from infercheck.inputs.yaml_file import Loaded, read_document, validate_tree
from infercheck.inputs.yaml_tree import Tree
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.credentials import without_credentials, without_masks
from infercheck.load.scenario.defaults import complete, shorten_answers
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.own_traffic import protocol_for, take_input_as_workload

# A bare host name is not enough: it could be a mistyped file name, and load must not go to a host by accident.
_URL = re.compile(r"\w+://|(.*@)?(localhost|\d+(\.\d+){3}|\[[\w:.]+\]|[\w.-]+(?=:\d))(:\d+)?([/?]|$)", re.IGNORECASE)


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source.strip())) and not os.path.lexists(source)


def read_scenario(
    source: str | os.PathLike[str] | Mapping[str, Any] | None, overrides: Mapping[str, Any] | None = None
) -> Loaded[Scenario]:
    """Reads a file, `-`, a dictionary or a server's URL, and its data files. `written` has no literal credentials."""
    overrides = overrides or {}
    has_no_file = source is None or is_url(source)
    source = {"target": source} if has_no_file or source is None else source
    if not (isinstance(source, Mapping) or source == "-" or os.path.lexists(source)):
        hint = "To test a server, give its URL with a scheme or a port, as in https://my-host or my-host:8000."
        raise InputError(f"cannot read {source}: there is no such file", hint)
    has_default_output = False

    def edit(tree: Tree) -> None:
        nonlocal has_default_output
        complete(tree, overrides, has_no_file)
        has_default_output = has_no_file and shorten_answers(tree)

    loaded = read_document(source, Scenario, "the scenario", edit)
    loaded.value._has_default_output = has_default_output
    scenario = loaded.value
    if scenario.target.input_file and (scenario.workload.columns or scenario.target.sample is None):
        take_input_as_workload(loaded)
    read_files(scenario)
    return replace(loaded, written=without_credentials(loaded.written))


def read_files(scenario: Scenario) -> None:
    """Reads every data file now, so that a bad row is found before any traffic."""
    for workload in expand(scenario).workloads:
        for part in workload.parts:
            if (file := part.target.input_file) and part.target.sample is None:
                read_json(file)
                raise InputError(f"{file} is not a sample request", "In an entry of a mix, give it as workload.file.")
            protocol_for(workload, part)


def scenario_from_written(written: dict[str, Any], folder: Path) -> Scenario:
    """A worker's copy, with variables from its own environment and files from its own disk."""
    return validate_tree(Tree(without_masks(written)), Scenario, folder, "the scenario").value
