"""A JSON file given by the user, such as a sample tensor request."""

import json
from pathlib import Path
from typing import Any, NoReturn

from infercheck.errors import InputError
from infercheck.inputs.text_file import FENCE_ADVICE, read_text

MAX_MIB = 64
MAX_DEPTH = 64


def read_json(path: Path, limit_mib: int = MAX_MIB) -> Any:
    text = read_text(path, limit_mib)
    if not text.strip():
        raise InputError(f"{path} is empty")
    return parse_json(text, path)


def parse_json(text: str, path: Path, line: int = 1) -> Any:
    """`line` is where the text begins in the file."""
    try:
        value = _decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{line + error.lineno - 1}: not valid JSON: {_cause(error)}") from None
    except RecursionError:
        raise InputError(f"{path}:{line}: the JSON is nested deeper than the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise InputError(f"{path}:{line}: not valid JSON: {error}") from None
    return value


def _cause(error: json.JSONDecodeError) -> str:
    """Python reports most slips of hand-edited JSON only as "Expecting value"."""
    rest = error.doc[error.pos : error.pos + 3]
    if rest == "```":
        return FENCE_ADVICE
    if rest.startswith(("//", "/*", "#")):
        return "JSON cannot hold comments; remove this one"
    if rest.startswith(("]", "}")) and error.doc[max(0, error.pos - 200) : error.pos].rstrip().endswith(","):
        return "remove the comma before the closing bracket"
    if rest.startswith(("'", "\u201c")):
        return 'JSON needs plain double quotes (") around text'
    return error.msg


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


_decode = json.JSONDecoder(parse_constant=_refuse).decode


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        groups = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not groups:
            return False
        level = [item for group in groups for item in group]
    return True
