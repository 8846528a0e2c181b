"""From a file and flags to a checked scenario."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.traces import read_trace
from infercheck.inputs.yaml_file import Loaded, read_yaml, validate_tree
from infercheck.inputs.yaml_tree import Tree
from infercheck.load.scenario.credentials import without_credentials, without_masks
from infercheck.load.scenario.model import Part, Scenario
from infercheck.load.scenario.overrides import apply_overrides
from infercheck.protocols.catalogue import PROTOCOLS

# The rest of a trace is read once the context limit is known, and still before the first stage.
_ROWS_CHECKED_AT_ONCE = 20_000


def read_scenario(path: Path, overrides: Mapping[str, Any] | None = None) -> Loaded[Scenario]:
    """Also reads the files that the scenario names. What it returns as written holds no literal credential."""
    loaded = read_yaml(path, Scenario, lambda tree: apply_overrides(tree, overrides or {}))
    for part in loaded.value.parts:
        _ = part.target.sample
        _follow_batch_url(part)
    for stage in loaded.value.stages:
        if stage.trace:
            deque(islice(read_trace(stage.trace.file, stage.trace.unit_s), _ROWS_CHECKED_AT_ONCE), maxlen=0)
    return replace(loaded, written=without_credentials(loaded.written))


def scenario_from_written(written: dict[str, Any], folder: Path) -> Scenario:
    """A worker's copy, with variables from its own environment and files from its own disk."""
    return validate_tree(Tree(without_masks(written)), Scenario, folder, "the scenario").value


def _follow_batch_url(part: Part) -> None:
    entries = part.workload.entries
    if not entries or entries[0].url is None:
        return
    url = entries[0].url
    routes = [p for p in PROTOCOLS if p.path.startswith("{root}") and url.endswith(p.path.removeprefix("{root}"))]
    if not routes:
        raise InputError(f"{part.workload.file}: no protocol has the url {url[:80]!r}", "Example: /v1/chat/completions")
    name = max(routes, key=lambda protocol: len(protocol.path)).name
    if part.target.protocol not in (None, name):
        raise InputError(f"{part.workload.file} holds {name} requests, but the protocol is {part.target.protocol}")
    part.target.protocol = name
