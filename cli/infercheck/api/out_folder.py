"""The folder that `out` names. One run holds it at a time, and no earlier run's file stays in it under its name.

A file that no run of ours wrote is never moved or replaced.
"""

import errno
import os
import tempfile
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from infercheck.api.arguments import PathLike
from infercheck.api.boundary import without_secrets
from infercheck.api.errors import FolderInUse, Interrupted, NotSaved
from infercheck.api.own_files import RECORDS_FILE, SCENARIO_FILE, body_stem, is_ours, with_checksum
from infercheck.errors import InputError

if TYPE_CHECKING:
    from infercheck.results.store import AnyResult, Reportable

REPORT_FILES = ("result.json", "junit.xml", "summary.md", "report.html")
BODY_FILES = "request-" + "[0-9a-f]" * 12 + ".*"
"""Matches the bodies that the commands of findings read."""
EARLIER_RUNS = "previous"
EARLIER_SUFFIX = ".old"
"""Added to the names of an earlier run's files, because CI jobs collect by patterns such as **/*.xml."""

ResultT = TypeVar("ResultT", bound="AnyResult")
SavedT = TypeVar("SavedT", bound="Reportable")


class OutFolder:
    """Without a path it writes nothing. However the block ends, the earlier run's files have been set aside."""

    def __init__(self, path: PathLike | None, also_writes: Collection[str] = ()) -> None:
        self._names = (*REPORT_FILES, *also_writes)
        self.path = None if path is None else Path(path)
        self._lock: int | None = None
        self._is_cleared = self._is_new = False

    def __enter__(self) -> Self:
        if self.path:
            self._is_new = not os.path.lexists(self.path)
            self._lock = _lock(self.path) if self.path.is_dir() else None
            try:
                require_writable(self.path)
                self._require_free(self._names)
            except InputError:
                # On a full disk the earlier files can often still be renamed.
                with suppress(InputError):
                    self.__exit__()
                raise
            if self._lock is None:
                self._lock = _lock(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.set_earlier_run_aside()
            if self.path and self._is_new:
                with suppress(OSError):  # It is removed only if nothing was saved.
                    self.path.rmdir()
        finally:
            if self._lock is not None:
                os.close(self._lock)

    def _require_free(self, names: Iterable[str]) -> None:
        files = [self.path / name for name in names] if self.path else []
        if taken := [file.name for file in files if _is_taken(file)]:
            raise InputError(
                f"saving in {self.path} would replace {', '.join(taken)}, which infercheck did not write, or which "
                "someone has edited since",
                "Name another folder with --out, or rename what is in the way.",
            )

    @property
    def records(self) -> Path | None:
        return self.path / RECORDS_FILE if self.path else None

    def set_earlier_run_aside(self, keep: Collection[str] = ()) -> None:
        """Call it once the baseline has been read, which may be one of these files. Only the first call acts."""
        if self.path is None or self._is_cleared:
            return
        self._is_cleared = True
        files = [self.path / name for name in (*REPORT_FILES, RECORDS_FILE) if name not in keep]
        files += [] if keep else self.path.glob(BODY_FILES)
        if not (files := [file for file in files if is_ours(file)]):
            return
        try:
            (self.path / EARLIER_RUNS).mkdir(exist_ok=True)
            folder = new_dated_folder(self.path / EARLIER_RUNS, files[0].stat().st_mtime)
            for file in files:
                file.rename(folder / (file.name + EARLIER_SUFFIX))
        except OSError as error:
            message = f"cannot move the earlier run's files to {self.path / EARLIER_RUNS}: {error.strerror}"
            raise InputError(message, "Name another folder with --out.") from None

    def deliver(self, result: ResultT) -> ResultT:
        """Saves the result of a run and returns it, without secrets. If Ctrl-C ended the run, that is raised."""
        result = self.save(result)
        if result.interrupted:
            raise Interrupted(result)
        return result

    def save(self, result: SavedT) -> SavedT:
        """Returns the result as it was saved, without secrets."""
        result = without_secrets(result)
        if self.path:
            from infercheck.reports.files import files_of
            from infercheck.results.store import write_atomically

            self.set_earlier_run_aside()
            for name, render in files_of(result).items():
                try:
                    if _is_taken(self.path / name):
                        raise FileExistsError(errno.EEXIST, "another program has written there during the run")
                    self.path.mkdir(parents=True, exist_ok=True)
                    write_atomically(self.path / name, render(result))
                except OSError as error:
                    raise NotSaved(f"cannot save {self.path / name}: {error.strerror}", result) from None
        return result

    def save_scenario(self, text: str) -> Path | None:
        """An earlier run's copy is replaced only now, since it may be the scenario that this run was given."""
        if self.path is None:
            return None
        from infercheck.results.store import write_atomically

        try:
            write_atomically(self.path / SCENARIO_FILE, with_checksum(without_secrets(text)))
        except OSError as error:
            raise InputError(f"cannot save {self.path / SCENARIO_FILE}: {error.strerror}") from None
        return self.path / SCENARIO_FILE

    def save_body(self, content: bytes, suffix: str) -> Path | None:
        """Saves a request's body under a name made from its content. None if it cannot be saved."""
        from infercheck.results.redaction import redact

        assert self.path
        content = redact(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        file = self.path / f"{body_stem(content)}{suffix}"
        try:
            if not os.path.lexists(file):
                file.write_bytes(content)
        except OSError:
            return None
        return file if is_ours(file) else None

    def save_partial(self, result: "AnyResult") -> None:
        """A failure here does not stop the run. If it lasts, the final save reports it."""
        with suppress(NotSaved):
            self.save(result)


def _is_taken(file: Path) -> bool:
    return os.path.lexists(file) and not is_ours(file)


def require_writable(folder: Path, hint: str = "Name another with --out.") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\n")
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to the folder {folder}: {reason}", hint) from None


def new_dated_folder(parent: Path, moment: float | None = None) -> Path:
    name = time.strftime("%Y-%m-%d-%H%M%S", time.localtime(moment))
    folder, numbers = parent / name, count(2)
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = parent / f"{name}-{next(numbers)}"
        else:
            return folder


def _lock(folder: Path) -> int | None:
    """Locks the folder itself, so there is no lock file for a killed run to leave behind."""
    if os.name != "posix":
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FolderInUse(f"another run is saving to {folder}", "Give each run its own --out folder.") from None
    except OSError:
        pass  # Some network file systems cannot lock a folder, which is no reason to refuse the run.
    return descriptor
