"""Completes a scenario that has no stages, so that a URL or a grid is enough to run a test."""

from collections.abc import Mapping
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.yaml_tree import Tree
from infercheck.load.scenario.grid import STAGE_KEYS
from infercheck.load.scenario.overrides import apply_overrides, is_given

# Twenty requests are the fewest that give a p95. With answers this short, a CPU server takes a minute or so.
DEFAULT_USERS = 4
DEFAULT_REQUESTS_PER_USER = 5
DEFAULT_OUTPUT_TOKENS = 32
DEFAULT_RATE_DURATION = "20s"

_LOAD_KEYS = {"users", "rate", "search", "trace"}
_END_KEYS = {"requests", "requests_per_user", "duration", "trace"}


def complete(tree: Tree, overrides: Mapping[str, Any], is_url_only: bool) -> None:
    """Applies the grid's loads, then the flags. Defaults fill the gaps only if no stages were written."""
    root = tree.root
    wants_test = is_url_only or "grid" in root or any(is_given(overrides.get(key)) for key in (*STAGE_KEYS, "replay"))
    needs_defaults = wants_test and not root.get("stages") and "stages" not in overrides
    if needs_defaults:
        root["stages"] = [{}]
    _move_loads_to_stages(tree)
    apply_overrides(tree, overrides)
    _move_loads_to_stages(tree)
    if needs_defaults and isinstance(stage := root["stages"][0], dict):
        if not _LOAD_KEYS & stage.keys():
            stage["users"] = DEFAULT_USERS
        if not _END_KEYS & stage.keys():
            closed = "users" in stage or stage.get("search") == "users"
            stage |= {"requests_per_user": DEFAULT_REQUESTS_PER_USER} if closed else {"duration": DEFAULT_RATE_DURATION}


def shorten_answers(tree: Tree) -> bool:
    """Gives a test without a file short answers, unless something else decides their length."""
    workload, grid = tree.root.get("workload", {}), tree.root.get("grid", {})
    if not (isinstance(workload, dict) and isinstance(grid, dict)):
        return False
    replays = any(isinstance(stage, dict) and "trace" in stage for stage in tree.root["stages"])
    if replays or {"output_tokens", "file"} & {*workload, *grid}:
        return False
    tree.root["workload"] = workload | {"output_tokens": DEFAULT_OUTPUT_TOKENS}
    return True


def _move_loads_to_stages(tree: Tree) -> None:
    grid = tree.root.get("grid")
    if not isinstance(grid, dict):
        return
    loads = {key: grid.pop(key) for key in STAGE_KEYS if key in grid}
    stages = tree.root.get("stages")
    for stage in stages if isinstance(stages, list) else [stages]:
        if (
            isinstance(stage, dict)
            and "warmup" not in stage
            and {"users", "rate"} & loads.keys()
            and _LOAD_KEYS & stage.keys()
        ):
            raise InputError("both the grid and a stage set the load", "Give users or rate in only one of them.")
    apply_overrides(tree, loads, {key: tree.lines.get(("grid", key), 0) for key in loads})
    if not grid:
        del tree.root["grid"]
