"""`--input` also takes the one valid request of a tensor model or a plain JSON route, which is posted as it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.json_file import read_json
from infercheck.inputs.traffic.fields import Row
from infercheck.inputs.traffic.layouts import LAYOUTS
from infercheck.inputs.traffic.rows import container_of, rows_in


def sample_in(path: Path, columns: Mapping[str, str] | None = None) -> Any:
    """The JSON to post if the target turns out to be such a model. None if the file can only be traffic.

    A log is never a sample, even if it is one JSON value: it may hold keys.
    """
    container = container_of(path, ())
    if columns or container not in ("json", "curl", "text"):
        return None
    if container == "curl":
        return next(filter(None, (row.get("curl_body") for _, row in rows_in(path, container, ()))), None)
    try:
        sample = read_json(path)
    except InputError:
        return None
    _, first = next(rows_in(path, "json", ()), (0, None))
    is_log = isinstance(first, Row) and any(layout.is_log and layout.fits(first) for layout in LAYOUTS)
    return None if is_log else sample
