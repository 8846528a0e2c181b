"""Reads and validates a scenario, with the flags that override it."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from infercheck.inputs.traces import read_trace
from infercheck.inputs.yaml_file import Loaded, read_yaml, validate_tree
from infercheck.inputs.yaml_tree import Tree
from infercheck.load.scenario.credentials import without_credentials, without_masks
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.overrides import apply_overrides

# The rest of a trace is read once the context limit is known, and still before the first stage.
_ROWS_CHECKED_AT_ONCE = 20_000


def read_scenario(path: Path, overrides: Mapping[str, Any] | None = None) -> Loaded[Scenario]:
    """Also reads the data files that the scenario names. Literal credentials are removed from `written`."""
    loaded = read_yaml(path, Scenario, lambda tree: apply_overrides(tree, overrides or {}))
    for part in loaded.value.parts:
        _ = part.target.sample
        _ = part.protocol
    for stage in loaded.value.stages:
        if stage.trace:
            deque(islice(read_trace(stage.trace.file, stage.trace.unit_s), _ROWS_CHECKED_AT_ONCE), maxlen=0)
    return replace(loaded, written=without_credentials(loaded.written))


def scenario_from_written(written: dict[str, Any], folder: Path) -> Scenario:
    """A worker's copy, with variables from its own environment and files from its own disk."""
    return validate_tree(Tree(without_masks(written)), Scenario, folder, "the scenario").value
