"""Reads and validates a scenario, with the flags that override it."""

import os
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from infercheck.inputs.traces import read_trace
from infercheck.inputs.yaml_file import Loaded, read_document, validate_tree
from infercheck.inputs.yaml_tree import Tree
from infercheck.load.scenario.credentials import without_credentials, without_masks
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.overrides import apply_overrides

# The rest of a trace is read once the context limit is known, and still before the first stage.
_ROWS_CHECKED_AT_ONCE = 20_000

# A bare host name is not enough: it could be a mistyped file name, and load must not go to a host by accident.
_URL = re.compile(r"\w+://|(.*@)?(localhost|\d+(\.\d+){3}|\[[\w:.]+\]|[\w.-]+(?=:\d))(:\d+)?([/?]|$)", re.IGNORECASE)


def read_scenario(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Loaded[Scenario]:
    """Reads a file, a dictionary or a server's URL, and the data files named. `written` has no literal credentials."""
    if isinstance(source, str) and _URL.match(source.strip()) and not os.path.lexists(source):
        source = {"target": source}
    loaded = read_document(source, Scenario, "the scenario", lambda tree: apply_overrides(tree, overrides or {}))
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
