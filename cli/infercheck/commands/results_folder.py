"""Where a command saves its result when --out does not say."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from infercheck.api.out_folder import new_dated_folder, require_writable
from infercheck.commands.console import show_error
from infercheck.errors import InputError

RESULTS = Path("infercheck-results")


@contextmanager
def folder_for_run(out: Path | None, required: bool = True) -> Iterator[Path | None]:
    """Unless it is `required`, a run in a read-only place goes on without a folder."""
    if out:
        yield out
        return
    try:
        require_writable(RESULTS)
    except InputError as error:
        if required:
            raise
        show_error(f"The result will not be saved: {error.with_hint}")
        yield None
        return
    folder = new_dated_folder(RESULTS)
    try:
        yield folder
    finally:
        with suppress(OSError):  # They are removed only if nothing was saved.
            folder.rmdir()
            RESULTS.rmdir()
