"""Finds a row's values by name, however the export spells the names or packs the values."""

import json
from functools import lru_cache
from typing import Any

from infercheck.inputs.json_file import is_too_deep
from infercheck.inputs.tables import plain_name

_Path = tuple[str, tuple[str, ...]]


class Shape(dict[str, list[_Path]]):
    """The keys of a row, and where each list of names leads among them. Most rows of a file share one shape."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys_by_name = {plain_name(key): key for key in keys}

    def __missing__(self, names: str) -> list[_Path]:
        paths = self[names] = []
        for name in filter(None, names.split("|")):
            steps = name.strip().split(".")
            # `usage.input` is a key of its own in a span or a flattened export, and a path elsewhere.
            for length in range(len(steps), 0, -1):
                if key := self.keys_by_name.get(plain_name("".join(steps[:length]))):
                    paths.append((key, tuple(steps[length:])))
                    break
        return paths


_shape_of = lru_cache(maxsize=256)(Shape)


class Row:
    __slots__ = ("cells", "shape")

    def __init__(self, cells: dict[str, Any]) -> None:
        self.cells = cells
        self.shape = _shape_of(tuple(cells))

    def has(self, names: str) -> bool:
        return bool(self.shape[names])

    def get(self, names: str) -> Any:
        """The first value that is not empty under `names`, which are dotted paths with `|` between them."""
        for key, steps in self.shape[names]:
            value = self.cells[key]
            for step in steps:
                if isinstance(value, str):
                    value = unpacked(value)
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None and value != "":
                return value
        return None

    def text(self, names: str) -> str:
        """In lower case, for comparing with a known word."""
        value = self.get(names)
        return "" if value is None else str(value).strip().lower()

    def json(self, names: str) -> Any:
        return unpacked(self.get(names))


def unpacked(value: Any) -> Any:
    """Databases, spans and CSV files hold JSON as text, and some exports encode it twice."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"{', '"[')):
        try:
            inner = json.loads(value, parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            break
        if is_too_deep(inner, value):
            break
        value = inner
    return value


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
