"""Validation errors in the user's terms. Values are not quoted, since any of them may be a misplaced key."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from infercheck.inputs.yaml_tree import KeyPath

ValidationIssue = tuple[KeyPath, str]

_LONGEST_NAME = 24
# What other load tools call the same thing.
_OTHER_NAMES = {
    "input_tokens": "prompt_tokens",
    "max_tokens": "output_tokens",
    "ignore_eos": "force_length",
    "dataset": "file",
    "concurrency": "users",
    "vus": "users",
    "rps": "rate",
    "qps": "rate",
    "thresholds": "gates",
    "base_url": "url",
}
_WORDING = {
    "missing": "this key is required",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "list_type": "expected a list",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "path_type": "expected a file name",
    "int_type": "expected a whole number",
    "int_parsing": "expected a whole number, in digits only",
    "int_from_float": "expected a whole number",
    "float_type": "expected a number",
    "float_parsing": "expected a number, such as 20 or 0.5",
    "finite_number": "expected a number, such as 20 or 0.5",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "greater_than": "must be more than {gt:,.10g}",
    "greater_than_equal": "must be at least {ge:,.10g}",
    "less_than_equal": "is over the limit of {le:,.10g}",
    "too_short": "needs at least {min_length} entry",
    "too_long": "is over the limit of {max_length:,} entries",
}


class ValidationErrors(ValueError):
    """Lets one validator report several errors, each at its own key."""

    def __init__(self, complaints: Iterable[ValidationIssue]) -> None:
        self.complaints = list(complaints)
        super().__init__("; ".join(text for _, text in self.complaints))


def refuse(complaints: Iterable[ValidationIssue]) -> None:
    if found := list(complaints):
        raise ValidationErrors(found)


def suggest(word: str, known: Iterable[str], kind: str = "choices") -> str:
    names = list(known)
    close = _closest(word, names)
    return f"did you mean {close}?" if close else f"the {kind} are: {', '.join(names)}"


def shown(path: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{_name(key)}" for key in path).lstrip(".")


def explain(errors: list[ErrorDetails], model: type[BaseModel]) -> Iterator[ValidationIssue]:
    unknown = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
    meant = {(*path[:-1], _closest(_name(str(path[-1])), list(_fields_at(model, path[:-1])))) for path in unknown}
    for error in errors:
        path, kind, context = error["loc"], error["type"], error.get("ctx", {})
        cause = context.get("error")
        if isinstance(cause, ValidationErrors):
            yield from (((*path, *below), text) for below, text in cause.complaints)
        elif isinstance(cause, Exception):
            yield path, str(cause)
        elif kind == "extra_forbidden":
            yield path, _unknown_key(str(path[-1]), _fields_at(model, path[:-1]))
        elif kind == "literal_error":
            choices = re.findall(r"[\w.-]+", context["expected"].replace(" or ", " "))
            yield path, f"not a valid choice; {suggest(str(error['input']), choices)}"
        elif not (kind == "missing" and path in meant):
            yield path, _WORDING[kind].format(**context) if kind in _WORDING else error["msg"]


def _unknown_key(key: str, known: dict[str, Any]) -> str:
    if re.fullmatch(r"[0-9]{3}", key):
        return "write numbers without commas"
    homes = [name for name, annotation in known.items() if key in _fields(annotation)]
    if homes and not _closest(key, list(known)):
        return f"unknown key here; it belongs under {homes[0]}"
    if re.match(r"[\w-]+(:|=| +\S)", key) and _name(key).removesuffix("...") in known:
        return "a colon and a space must follow the key"
    return f"unknown key; {suggest(_name(key), known, 'keys here')}"


def _name(key: str) -> str:
    """A key that is safe to show. After a mistyped colon the key contains its value, which may be a credential."""
    name = re.split(r"[^\w.-]", key, maxsplit=1)[0]
    if len(name) > _LONGEST_NAME or (len(name) > 8 and re.search(r"\d", name)):
        name = name[:3]
    return name if name == key else f"{name}..."


def _closest(word: str, known: list[str]) -> str | None:
    word = word[:100].lower()
    if _OTHER_NAMES.get(word) in known:
        return _OTHER_NAMES[word]
    close = get_close_matches(word, known, n=1, cutoff=0.7) or [name for name in known if word in name.split("_")]
    return close[0] if close else None


def _fields_at(model: type[BaseModel], path: KeyPath) -> dict[str, Any]:
    fields = _fields(model)
    for key in path:
        if isinstance(key, str) and key in fields:
            fields = _fields(fields[key])
    return fields


def _fields(annotation: Any) -> dict[str, Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    return {name: inner for argument in get_args(annotation) for name, inner in _fields(argument).items()}
