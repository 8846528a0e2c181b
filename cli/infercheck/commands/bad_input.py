"""Clears --out when a command line is refused before the API is called, so that CI collects no earlier result."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from infercheck.api.out_folder import OutFolder
from infercheck.commands.help_page import PlainHelpCommand
from infercheck.errors import InputError

DEMO_FOLDERS = ("probe", "load")


class ClearsOutOnBadInput(PlainHelpCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # The parser stops at the first mistake, which may come before --out.
        with self._clearing(_out_in(args)):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with self._clearing(ctx.params["out"]):
            return super().invoke(ctx)

    @contextmanager
    def _clearing(self, out: str | Path | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if out and getattr(error, "exit_code", None) == InputError.exit_code:
                set_earlier_runs_aside(Path(out, name) for name in (DEMO_FOLDERS if self.name == "demo" else ["."]))
            raise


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
