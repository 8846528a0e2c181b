"""What a user says that an answer must be: the keys that every `expect` has, in a probe config or a load scenario."""

import json
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from infercheck.inputs.validation_errors import explain, shown
from infercheck.inputs.yaml_file import Section

EXPECT_COLUMNS = ("expect", "expectequals", "expectcontains", "expectregex", "expectjson")
"""A table cannot nest keys under `expect`, so each has a column of its own too."""


def _pattern(text: str) -> str:
    try:
        re.compile(text.replace("$model_name", "m"))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


class ExpectedAnswer(Section):
    equals: str | None = Field(default=None, description="The whole text, apart from white space at its ends.")
    contains: str | None = Field(default=None, description="Text that the answer must hold.")
    regex: Annotated[str, AfterValidator(_pattern)] | None = Field(default=None, description="Must match somewhere.")
    json_value: Any = Field(default=None, alias="json", description="Objects may hold more keys than are given.")
    tolerance: float = Field(default=1e-6, ge=0, description="For numbers under `json`.")

    @property
    def compares_text(self) -> bool:
        return self.equals is not None or self.contains is not None or self.regex is not None

    @property
    def compares_anything(self) -> bool:
        return self.compares_text or self.json_value is not None


def _in_full(value: Any) -> Any:
    """Bare text is short for `contains`. YAML and JSON read an unquoted 42 as a number, which is meant as text."""
    if type(value) in (str, int, float):
        return {"contains": str(value)}
    if isinstance(value, dict):
        return value | {key: str(value[key]) for key in ("equals", "contains") if type(value.get(key)) in (int, float)}
    return value


def _not_empty(expected: ExpectedAnswer) -> ExpectedAnswer:
    if not expected.compares_anything:
        raise ValueError("needs one of the keys equals, contains, regex or json")
    return expected


Expect = Annotated[
    ExpectedAnswer,
    BeforeValidator(_in_full, json_schema_input_type=ExpectedAnswer | str | float),
    AfterValidator(_not_empty),
]


def expected_in(row: dict[str, Any]) -> ExpectedAnswer | None:
    """Reads a dataset's row, whose keys are plain names. Raises ValueError for an `expect` that cannot be used."""
    cells = {name: row[name] for name in EXPECT_COLUMNS if name in row and str(row[name]).strip()}
    if not cells:
        return None
    cells = {name: cell.strip() if isinstance(cell, str) else cell for name, cell in cells.items()}
    keys = _in_full(cells.pop("expect", {}))
    if not isinstance(keys, dict):
        raise ValueError("expect must be text, or an object with equals, contains, regex or json")
    if isinstance(cells.get("expectjson"), str):
        try:
            cells["expectjson"] = json.loads(cells["expectjson"])
        except (ValueError, RecursionError) as error:
            raise ValueError(f"expect_json is not valid JSON: {error}") from None
    keys |= {name.removeprefix("expect"): cell for name, cell in cells.items()}
    try:
        expected = ExpectedAnswer.model_validate(_in_full(keys))
    except ValidationError as error:
        path, problem = next(explain(error.errors(), ExpectedAnswer))
        raise ValueError(f"{shown(('expect', *path))}: {problem}") from None
    return expected if expected.compares_anything else None
