"""Reads any file of the user's traffic as a stream of entries, in the order of the file."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Any

from infercheck.errors import InputError, did_you_mean
from infercheck.inputs.tables import parse_count, parse_time
from infercheck.inputs.text_file import check_unpacked_size
from infercheck.inputs.traffic.bodies import Logged, as_sent, from_parts
from infercheck.inputs.traffic.chat_form import UnknownForm, is_message
from infercheck.inputs.traffic.contents import Contents
from infercheck.inputs.traffic.datasets import CONTENT_COLUMNS, entry_of
from infercheck.inputs.traffic.entry import MAX_TOKENS, Entry, Place
from infercheck.inputs.traffic.fields import Row, objects_in, unpacked
from infercheck.inputs.traffic.layouts import LAYOUTS, NOT_TRAFFIC, OTHER_KIND, OWN, Field, Layout, has_failed
from infercheck.inputs.traffic.rows import FileFormat, container_of, rows_in

COLUMNS = ("time", "request", "prompt_tokens", "output_tokens", "session", "model", "ttft_ms", "latency_ms")
TIME_UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "d": 86400.0}
MOONCAKE_BLOCK_TOKENS = 512
MAX_HELD_MIB = 1024
_FAILED = "had failed when they were logged"

_SAMPLE_ROWS = 200
_BLOCK_SIZES = (MOONCAKE_BLOCK_TOKENS, 16, 32, 64, 128, 256, 1024)
# The years 2014 to 2064, as Unix time and as a spreadsheet's count of days since 1900.
_UNIX_SECONDS, _SPREADSHEET_DAYS = (1.4e9, 3e9), (41_640, 60_000)
_PLAIN_PATH = re.compile(r"[^\W\d][\w -]*(?:\.[\w-]+)*")
_HEADER_NAMES = (
    *CONTENT_COLUMNS.split(" | "),
    *str(OWN.prompt_tokens).split(" | "),
    *("num_prefill_tokens", "startTime", "span_id", "Failure Count"),
)
_MOST_FIELDS_NAMED = 12


def checked_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """Raises ValueError for a name that is not one of `COLUMNS`, or an expression that is not JMESPath."""
    for name, expression in columns.items():
        if name not in COLUMNS:
            hint = did_you_mean(name, COLUMNS) or f"The names are: {', '.join(COLUMNS)}."
            raise ValueError(f"{name[:40]!r} is not something that a column can hold. {hint}")
        _field(expression)
    return dict(columns)


class Traffic:
    """One file. Its layout is worked out from the first rows, and each iteration reads the file again."""

    def __init__(
        self,
        path: Path,
        columns: Mapping[str, str] | None = None,
        *,
        prompt_columns: Sequence[str] = (),
        file_format: FileFormat | None = None,
        unit_s: float | None = None,
        needs_times: bool = False,
        keeps_failed: bool = False,
    ) -> None:
        """`columns` is `--column`. `prompt_columns` names a dataset's columns that are joined to make the prompt."""
        check_unpacked_size(path)
        self.path = path
        self.contents = Contents(path.name)
        """Of the last iteration."""
        self._keeps_failed = keeps_failed
        self._columns, self._prompt_columns = dict(columns or {}), tuple(prompt_columns)
        named = [*self._prompt_columns, *(re.split(r"[.\[]", each)[0].strip('"') for each in self._columns.values())]
        self._names = [*named, *(() if self._prompt_columns else _HEADER_NAMES)]
        self._container = file_format or container_of(path, self._names)
        sample = list(islice(self._rows(), _SAMPLE_ROWS))
        if not sample:
            raise InputError(f"{path} holds no prompts" if self._container == "text" else f"{path} has no rows")
        rows = [row for _, row in sample if isinstance(row, Row)]
        self._is_one_body = len(sample) == 1 and self._container == "json"
        self.layout = self._with_columns(self._known_layout(rows), rows)
        self._needs_times = needs_times
        self._read = {name: _getter(getattr(self.layout, name)) for name in _FIELDS}
        is_read = self.layout.request or any(row.has("messages | body | request") for row in rows)
        self._unused_request = None if is_read else _likely_field(rows, "request")
        if needs_times and not any(self._read["time"](row) is not None for row in rows):
            hint = _hint(rows, "time", *(["request"] if self._unused_request else []))
            raise InputError(f"{path} has no known field that says when its requests were sent", hint)
        self.unit_s = unit_s or self._unit_s(rows, sample[0][0])
        self.block_tokens = self.layout.block_tokens or self._block_tokens(rows)

    def __iter__(self) -> Iterator[Entry]:
        contents = self.contents = Contents(self.path.name, unused_request=self._unused_request)
        first_route = None
        for place, row in self._rows():
            try:
                entry = self._entry(place, row)
                if (
                    isinstance(entry, Entry)
                    and entry.is_batch
                    and entry.route != (first_route := first_route or entry.route)
                ):
                    raise ValueError("every request in a batch must have the same url; use a mix for several")
            except ValueError as error:
                raise InputError(f"{self.path}:{place}: {error}") from None
            if isinstance(entry, Entry) and (self._keeps_failed or not entry.failed):
                contents.add(entry)
                yield entry
            elif entry:
                contents.left_out[entry if isinstance(entry, str) else _FAILED] += 1
        if not contents.routes:
            message = f"{self.path} was read as {self.layout.name}, and leaves nothing to send: {contents.told()}"
            raise InputError(message if contents.left_out else f"{self.path} holds no prompts")

    def held(self) -> list[Entry]:
        """All the entries at once, for a caller that needs them in any order."""
        if self.path.stat().st_size > MAX_HELD_MIB << 20:
            raise InputError(
                f"{self.path} is larger than the limit of {MAX_HELD_MIB} MiB", "Use a file with fewer rows."
            )
        entries = list(self)
        if empty := [entry for entry in entries if entry.is_empty]:
            self.contents.routes -= Counter((entry.route, False) for entry in empty)
            self.contents.left_out["were skipped for having no tokens"] = len(empty)
        if len(empty) == len(entries):
            raise InputError(f"{self.path} leaves nothing to send: {self.contents.told()}")
        return [entry for entry in entries if not entry.is_empty]

    def _rows(self) -> Iterator[tuple[Place, Any]]:
        return rows_in(self.path, self._container, self._names)

    def _known_layout(self, rows: list[Row]) -> Layout:
        if self._prompt_columns or not rows:
            return OWN
        if known := next((layout for layout in LAYOUTS if any(map(layout.fits, rows))), None):
            return known
        if self._columns:
            return OWN
        for marks, what, hint in NOT_TRAFFIC:
            if all(map(rows[0].has, marks)) and not rows[0].has("messages | prompt | question | body | request"):
                raise InputError(f"{self.path} is {what}", hint)
        if not any(map(_has_usual_fields, rows)):
            message = f"{self.path} is not in a known layout: no field holds a request, a prompt or their lengths"
            raise InputError(message, _hint(rows, "time", "request"))
        return OWN

    def _with_columns(self, layout: Layout, rows: list[Row]) -> Layout:
        if not self._columns:
            return layout
        fields: dict[str, Any] = {name: _field(expression) for name, expression in self._columns.items()}
        for name, field in fields.items():
            if name in ("time", "request") and all(_getter(field)(row) is None for row in rows):
                message = f"{self.path}: --column {name}={self._columns[name]} finds nothing in the first rows"
                raise InputError(message, _hint(rows, name))
        if "request" in fields:
            read = _getter(fields["request"])
            fields["request"] = lambda row: _named_request(unpacked(read(row)), row)
        usual: dict[str, Any] = {"failed": has_failed} if layout is OWN else {}
        return replace(layout, is_log=True, **usual, **fields)

    def _entry(self, place: Place, row: Any) -> Entry | str | None:
        """A row that is no request gives the reason, or None if it is merely blank."""
        layout, read = self.layout, self._read
        if not isinstance(row, Row):
            if layout.is_log:
                return OTHER_KIND
            if self._needs_times:
                raise ValueError("expected a JSON object")
            entry = entry_of(row, self._prompt_columns)
            return entry and entry._replace(place=place)
        if layout.is_log and not layout.fits(row):
            return OTHER_KIND
        if layout.left_out and (reason := layout.left_out(row)):
            return reason
        prompt, output = _tokens(read["prompt_tokens"](row)), _tokens(read["output_tokens"](row))
        failed = bool(layout.failed and layout.failed(row))
        content = self._content(row, prompt is not None or failed)
        if content is None:
            return None
        if not content.has_text and (prompt is None or (output is None and not layout.is_log)):
            if failed or layout.is_log:
                return _FAILED if failed else "hold neither a request nor its lengths"
            raise ValueError(f"the row has no {self._name_of(row, 'prompt' if prompt is None else 'output')}")
        at_s = self._time(read["time"](row))
        if at_s is None and self._needs_times:
            raise ValueError("the row has no time")
        model, session = read["model"](row) or (content.body or {}).get("model"), read["session"](row)
        return Entry(
            place,
            at_s,
            prompt,
            content.output_tokens if output is None else output,
            content.body,
            content.route,
            None if model is None else str(model),
            None if session is None else str(session),
            *self._latencies(row, at_s),
            failed,
            _hash_ids(row.get("hash_ids")),
            content.turns,
            content.system,
            content.expected,
            content.is_batch,
            content.added_columns,
            content.unsent_columns,
        )

    def _content(self, row: Row, may_lack_text: bool) -> Entry | None:
        if self.layout.request:
            try:
                body, route = self.layout.request(row)
            except UnknownForm:
                if not may_lack_text:
                    raise
                return _NO_TEXT
            return Entry(body=body, route=route) if route else _NO_TEXT
        has_content = self._prompt_columns or row.get(CONTENT_COLUMNS) is not None
        if not has_content and (may_lack_text or self.layout.is_log or self.layout is not OWN):
            return _NO_TEXT
        if row.has("input") and isinstance(row.json("input"), dict) and not row.has("messages | body | prompt"):
            raise ValueError(f"`input` is not a prompt. {_hint([row], 'request')}")
        is_logged = any(self._read[name](row) is not None for name in ("time", "prompt_tokens"))
        return entry_of(row.cells, self._prompt_columns, self._is_one_body, is_logged)

    def _name_of(self, row: Row, side: str) -> str:
        """The name that the file's other rows, or its header, have for a length that this row lacks."""
        names = str(getattr(self.layout, f"{side}_tokens"))
        rows = (each for _, each in islice(self._rows(), _SAMPLE_ROWS) if isinstance(each, Row) and each.has(names))
        if other := next(rows, None):
            return other.shape[names][0][0]
        return f"{side} tokens. {_hint([row], f'{side}_tokens')}"

    def _time(self, value: Any) -> float | None:
        try:
            return None if value is None else parse_time(value, self.unit_s)
        except ValueError:
            if self._needs_times:
                raise
            return None

    def _latencies(self, row: Row, at_s: float | None) -> tuple[float | None, float | None]:
        ttft_ms, e2e_ms = _duration(self._read["ttft_ms"](row)), _duration(self._read["latency_ms"](row))
        if at_s is not None and self.layout.end_time:
            with suppress(ValueError):
                e2e_ms = e2e_ms or _duration((parse_time(self._read["end_time"](row), self.unit_s) - at_s) * 1000)
                if (first := self._read["first_token_time"](row)) is not None:
                    ttft_ms = ttft_ms or _duration((parse_time(first, self.unit_s) - at_s) * 1000)
        # Loggers give an answer that was not streamed its end as the time of its first token.
        return None if ttft_ms and e2e_ms and ttft_ms >= e2e_ms else ttft_ms, e2e_ms

    def _unit_s(self, rows: list[Row], place: Place) -> float:
        times = []
        for value in map(self._read["time"], rows):
            with suppress(ValueError):  # A bad row is reported with its line when the file is read.
                times += [] if value is None or ":" in str(value) else [parse_time(value, 1)]
        if not times:
            return self.layout.unit_s
        if self._needs_times and _may_be_days(times, rows[0].has("ContextTokens")):
            raise InputError(
                f"{self.path}:{place}: the time {times[0]} may be a number of seconds, or a date that a spreadsheet "
                "saved as days",
                "Give the trace `time_unit: d` for a spreadsheet's dates, or `time_unit: s`.",
            )
        # Logs give Unix time in any unit, and only one unit makes it a recent date.
        units = (TIME_UNITS_S[name] for name in ("s", "ms", "us", "ns"))
        unix = next((unit for unit in units if _UNIX_SECONDS[0] < times[0] * unit < _UNIX_SECONDS[1]), None)
        named = re.search(r"_(s|ms|us|ns)$", self._columns.get("time", ""))
        return unix or (TIME_UNITS_S[named[1]] if named else self.layout.unit_s)

    def _block_tokens(self, rows: list[Row]) -> int:
        blocks = []
        for row in rows:
            with suppress(ValueError):
                if (ids := _hash_ids(row.get("hash_ids"))) and (tokens := _tokens(self._read["prompt_tokens"](row))):
                    blocks.append((tokens, len(ids)))
        fitting = (size for size in _BLOCK_SIZES if blocks and all(abs(tokens / size - n) < 1 for tokens, n in blocks))
        return next(fitting, MOONCAKE_BLOCK_TOKENS)


_FIELDS = (*(name for name in COLUMNS if name != "request"), "first_token_time", "end_time")
_NO_TEXT = Entry()


def _has_usual_fields(row: Row) -> bool:
    return row.has(CONTENT_COLUMNS) or row.get(str(OWN.prompt_tokens)) is not None


def _field(expression: str) -> Field:
    """A plain path is looked up as a known layout's is, which is far quicker and also looks inside JSON text."""
    if _PLAIN_PATH.fullmatch(expression):
        return expression
    import jmespath

    try:
        compiled = jmespath.compile(expression)
    except (ValueError, RecursionError):
        problem = f"{expression[:40]!r} is not a JMESPath expression"
        raise ValueError(f'{problem}. Examples: request.body, attempts[0].time, "@timestamp"') from None

    def search(row: Row) -> Any:
        with suppress(ValueError, TypeError):  # A function got the wrong type, in a row of another kind.
            return compiled.search({key: unpacked(cell) for key, cell in row.cells.items()})
        return None

    return search


def _getter(field: Field) -> Callable[[Row], Any]:
    return methodcaller("get", field) if isinstance(field, str) else field


def _named_request(value: Any, row: Row) -> Logged:
    """The column may hold a whole body, or only its messages or prompt, with the settings in the row's other fields."""
    if not isinstance(value, dict) or is_message(value):
        return from_parts(value, {key: cell for key, cell in row.cells.items() if key != "user"})
    logged = as_sent(value, row.text("endpoint | path | route | url"))
    return logged if logged.body else from_parts(value.get("prompt"), value)


def _may_be_days(times: list[float], expects_dates: bool) -> bool:
    """Read as seconds, a spreadsheet's dates would send a whole day's requests within one second."""
    if not all(_SPREADSHEET_DAYS[0] < time < _SPREADSHEET_DAYS[1] for time in times):
        return False
    return expects_dates or (max(times) - min(times) < 1 and any(time % 1 for time in times))


def _tokens(value: Any) -> int | None:
    if value is None:
        return None
    count = parse_count(value)
    if count > MAX_TOKENS:
        raise ValueError(f"{count:,} tokens is over the limit of {MAX_TOKENS:,}")
    return count


def _duration(value: Any) -> float | None:
    if value is None:
        return None
    try:
        milliseconds = float(_as_plain_number(value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return round(milliseconds, 3) if 0 < milliseconds < math.inf else None


def _as_plain_number(text: str) -> str:
    """A spreadsheet writes 1200.5 as `1,200.5`, `1200,5` or `1200.5 ms`."""
    text = re.sub(r",(?=\d{3}\b)|\s|ms$", "", text)
    return text.replace(",", ".")


def _hash_ids(value: Any) -> tuple[int, ...]:
    if not value:
        return ()
    if isinstance(value := unpacked(value), list):
        with suppress(TypeError, ValueError, OverflowError):
            return tuple(map(int, value))
    raise ValueError("hash_ids must be a JSON list of whole numbers")


def _hint(rows: list[Row], *wanted: str) -> str:
    """Names the file's fields, and suggests the flags where a value looks like what is wanted."""
    if not rows or (wanted == ("time",) and not _likely_field(rows, "time") and rows[0].has(CONTENT_COLUMNS)):
        return "To send them at a load of your choice, use --input. If a field has the times, add --column time=FIELD"
    flags = " ".join(f"--column {name}={_likely_field(rows, name) or 'FIELD'}" for name in wanted)
    names = ", ".join(
        key[:40] if key.count(" ") < 3 else "(a sentence)" for key in islice(rows[0].cells, _MOST_FIELDS_NAMED)
    )
    return f"Its fields are: {names}. Say which holds what, as in: {flags}"


def _likely_field(rows: list[Row], name: str) -> str | None:
    return next((path for row in rows[:20] for path, value in _leaves(row.cells) if _looks_like(name, value)), None)


def _leaves(cells: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, cell in cells.items():
        name = prefix + (key[:40] if key.isidentifier() else json.dumps(key[:40]))
        yield name, (value := unpacked(cell))
        if isinstance(value, dict) and prefix.count(".") < 3:
            yield from _leaves(value, f"{name}.")


def _looks_like(name: str, value: Any) -> bool:
    if name == "request":
        return any(map(is_message, objects_in(value.get("messages") if isinstance(value, dict) else value)))
    if name != "time" or isinstance(value, dict | list):
        return False
    with suppress(ValueError):
        return any(_UNIX_SECONDS[0] < parse_time(value, unit) < _UNIX_SECONDS[1] for unit in (1, 1e-3, 1e-6, 1e-9))
    return False
