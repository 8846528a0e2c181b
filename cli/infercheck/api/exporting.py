"""`render` and `read_requests`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infercheck.api import arguments
from infercheck.api.arguments import PathLike
from infercheck.api.boundary import api_call
from infercheck.api.out_folder import EARLIER_SUFFIX
from infercheck.api.own_files import RECORDS_FILE
from infercheck.errors import InputError

if TYPE_CHECKING:
    from infercheck.results.store import Reportable


def render(result: "Reportable", format: str) -> str:
    """Returns a result as text. `format` is json, markdown, junit, html, csv or prometheus."""
    with api_call():
        from infercheck.reports.files import RENDERERS

        return RENDERERS[arguments.choice("format", format, list(RENDERERS))](result)


def read_requests(path: PathLike) -> Iterator[dict[str, Any]]:
    """Yields a flat dictionary for each request of a load run, given its folder or its requests.jsonl."""
    with api_call():
        from infercheck.load.request_rows import request_rows

        file = Path(path)
        if not file.exists():
            raise InputError(f"there is no file or folder {file}")
        if (records := records_beside(file)) is None:
            folder = file if file.is_dir() else file.parent
            raise InputError(f"there is no {RECORDS_FILE} in {folder}", "Only a load run saves its requests.")
        return request_rows(records)


def records_beside(result: Path) -> Path | None:
    """Given a run's folder, its result.json or the records themselves."""
    if result.name.lower().removesuffix(EARLIER_SUFFIX).endswith(".jsonl"):
        return result
    folder = result if result.is_dir() else result.parent
    return next((each for suffix in ("", EARLIER_SUFFIX) if (each := folder / (RECORDS_FILE + suffix)).exists()), None)
