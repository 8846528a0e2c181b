"""A JSON file given by the user, such as a sample tensor request."""

import json
from pathlib import Path
from typing import Any, NoReturn

from infercheck.errors import InputError
from infercheck.inputs.text_file import read_text

MAX_MIB = 64
MAX_DEPTH = 64


def read_json(path: Path, limit_mib: int = MAX_MIB) -> Any:
    return parse_json(read_text(path, limit_mib), path)


def parse_json(text: str, path: Path, line: int = 1) -> Any:
    """`line` is where the text begins in the file."""
    try:
        value = _decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{line + error.lineno - 1}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}:{line}: the JSON is nested deeper than the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise InputError(f"{path}:{line}: not valid JSON: {error}") from None
    return value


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
