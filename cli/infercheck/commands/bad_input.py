"""Clears --out when a command line is refused before the API is called, so that CI collects no earlier result."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from infercheck.api.out_folder import OutFolder
from infercheck.errors import InputError

DEMO_FOLDERS = ("probe", "load")

_SAVING_COMMANDS = ("probe", "load", "compare", "demo")


def clear_out_folder(words: list[str], commands: Collection[str]) -> None:
    """Reads the words itself, because the parser stops at the first mistake, which may come before --out."""
    command = next((word for word in words if word in commands), None)
    if command in _SAVING_COMMANDS and (out := _out_in(words)):
        set_earlier_runs_aside(Path(out, name) for name in (DEMO_FOLDERS if command == "demo" else ["."]))


def set_earlier_runs_aside(folders: Iterable[Path]) -> None:
    """A folder that another run holds is left alone."""
    for folder in folders:
        with suppress(InputError, OSError):
            if folder.is_dir():
                with OutFolder(folder) as held:
                    held.set_earlier_run_aside()


def _out_in(words: list[str]) -> str | None:
    out = None
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word == "--out":
            out = following
        elif word.startswith("--out="):
            out = word.removeprefix("--out=")
    return out
