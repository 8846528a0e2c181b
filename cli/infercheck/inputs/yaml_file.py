"""Reads a YAML file into a pydantic model, reporting every fault at once with its line and key."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from infercheck.errors import InputError
from infercheck.inputs.text_file import STANDARD_INPUT, read_standard_input, read_text
from infercheck.inputs.validation_errors import ValidationIssue, explain, shown
from infercheck.inputs.variables import VARIABLE, expand
from infercheck.inputs.yaml_tree import KeyPath, Plain, Tree, Unreadable, parse_tree, typed

FORMAT = 1
MAX_MIB = 1
_MOST_SHOWN = 30

ModelT = TypeVar("ModelT", bound=BaseModel)


class Section(BaseModel):
    # A class docstring here would become the description of every section in the JSON Schemas.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    found = folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not os.path.isfile(found):  # noqa: PTH113 (Path.is_file raises on an over-long name)
        # Text too long for a file name may be the content of a key file, pasted in its place.
        name = found if len(str(path)) < 200 and "\n" not in str(path) else "of that name"
        raise ValueError(f"there is no file {name}")
    return found


InputFile = Annotated[Path, AfterValidator(_existing_file)]
"""Must exist. A relative path starts at the YAML file's folder."""


@dataclass(frozen=True)
class Loaded(Generic[ModelT]):
    value: ModelT
    written: dict[str, Any]
    """With ${VAR} unexpanded."""
    folder: Path


def read_yaml(path: Path, model: type[ModelT], edit: Callable[[Tree], None] | None = None) -> Loaded[ModelT]:
    """`edit` may change the keys and values before they are checked."""
    return _read_yaml_text(read_text(path, MAX_MIB), model, path.absolute().parent, str(path), edit)


def _read_yaml_text(
    text: str, model: type[ModelT], folder: Path, source: str, edit: Callable[[Tree], None] | None
) -> Loaded[ModelT]:
    try:
        tree = parse_tree(text)
    except Unreadable as error:
        raise InputError(f"{source}:{error.line}: {error}") from None
    if not isinstance(tree.root, dict):
        found = "is empty" if tree.root is None else "must hold keys and values"
        raise InputError(f"{source} {found}", f"Its keys are: {', '.join(model.model_fields)}.")
    if edit:
        edit(tree)
    return validate_tree(tree, model, folder, source)


def read_document(
    source: str | os.PathLike[str] | Mapping[str, Any],
    model: type[ModelT],
    name: str,
    edit: Callable[[Tree], None] | None = None,
) -> Loaded[ModelT]:
    """Reads a YAML file, standard input for `-`, or the same keys from a dictionary, which errors then call `name`."""
    if source == "-":
        return _read_yaml_text(read_standard_input(MAX_MIB), model, Path.cwd(), STANDARD_INPUT, edit)
    if not isinstance(source, Mapping):
        return read_yaml(Path(source), model, edit)
    tree = Tree(as_yaml_value(source))
    if edit:
        edit(tree)
    return validate_tree(tree, model, Path.cwd(), name)


def as_yaml_value(value: Any) -> Any:
    """A copy of a Python value that holds only what a YAML file could."""
    if isinstance(value, Mapping):
        return {str(key): as_yaml_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_yaml_value(item) for item in value]
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    return str(value) if isinstance(value, os.PathLike | date) else value


def validate_tree(tree: Tree, model: type[ModelT], folder: Path, source: str) -> Loaded[ModelT]:
    _check_format(tree, source)
    root = {key: value for key, value in tree.root.items() if key != "format" or key in model.model_fields}
    as_text: set[KeyPath] = set()
    while True:
        unset: list[ValidationIssue] = []
        try:
            value = model.model_validate(_values(root, (), as_text, unset), context={"folder": folder})
            errors = []
        except ValidationError as error:
            errors = error.errors()
        wanted_text = {_within(root, e["loc"]) for e in errors if e["type"] in ("string_type", "path_type")}
        if wanted_text <= as_text:
            break
        as_text |= wanted_text
    if errors or unset or tree.duplicates:
        unexpanded = {path for path, _ in unset}
        others = [found for found in explain(errors, model) if _within(root, found[0]) not in unexpanded]
        raise _report(tree, source, unset + others)
    return Loaded(value, _values(tree.root, (), as_text, None), folder)


def _check_format(tree: Tree, source: str) -> None:
    version = typed(str(tree.root.get("format", FORMAT)))
    where = f"{source}:{tree.lines.get(('format',), 1)}"
    if isinstance(version, int | float) and version > FORMAT:
        message = f"{where}: this file is in format {version}, and this infercheck reads format {FORMAT}"
        raise InputError(message, "Upgrade infercheck.")
    if version not in (FORMAT, None):
        raise InputError(f"{where}: format must be {FORMAT}, or left out")


def _values(node: Any, path: KeyPath, as_text: set[KeyPath], unset: list[ValidationIssue] | None) -> Any:
    """Give the scalars their types. Variables are expanded only if there is an `unset` list for the failures."""
    if isinstance(node, dict):
        return {key: _values(value, (*path, key), as_text, unset) for key, value in node.items()}
    if isinstance(node, list):
        return [_values(item, (*path, index), as_text, unset) for index, item in enumerate(node)]
    if not isinstance(node, str):
        return node
    text = str(node)
    if unset is not None:
        try:
            text = expand(text)
        except ValueError as error:
            unset.append((path, str(error)))
    # Quotes are gone from a saved scenario, so they cannot be what decides a variable's type.
    takes_type = isinstance(node, Plain) or VARIABLE.fullmatch(node)
    return typed(text) if takes_type and path not in as_text else text


def _within(node: Any, location: KeyPath) -> KeyPath:
    """Pydantic's error location, without the steps that are not in the file, such as union members."""
    path: list[str | int] = []
    for key in location:
        if key in (node.keys() if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()):
            path.append(key)
            node = node[key]
    return tuple(path)


def _report(tree: Tree, source: str, complaints: list[ValidationIssue]) -> InputError:
    found = [(line, path, f"given twice, first on line {tree.lines.get(path)}") for path, line in tree.duplicates]
    for path, text in complaints:
        written = _within(tree.root, path)
        parents = (written[:length] for length in range(len(written), -1, -1))
        line = next((tree.lines[key] for key in parents if key in tree.lines), 0)
        is_short_form = not isinstance(reduce(getitem, written, tree.root), dict | list)
        found.append((line, written if is_short_form else path, text))
    # Only an edit, or a scenario that never was a file here, has no line.
    unplaced = "command line" if () in tree.lines else source
    lines = [
        ": ".join(filter(None, (f"{source}:{line}" if line else unplaced, shown(path), text)))
        for line, path, text in sorted(found, key=lambda fault: fault[0])
    ]
    lines = list(dict.fromkeys(lines))
    if len(lines) == 1:
        return InputError(lines[0])
    more = [f"and {len(lines) - _MOST_SHOWN} more"] if len(lines) > _MOST_SHOWN else []
    return InputError("\n  ".join([f"{source} has {len(lines)} errors:", *lines[:_MOST_SHOWN], *more]))
