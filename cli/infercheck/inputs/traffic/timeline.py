"""A file's requests in order of time, in constant memory however long the file is and however it is ordered."""

import os
import pickle
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from infercheck.errors import CouldNotTell
from infercheck.inputs.traffic.entry import Entry
from infercheck.inputs.traffic.reader import Traffic


class Timeline:
    """Reads the file once, into a temporary database that only this user can open and that goes with this object.

    A pickled copy reads the same database, so that the local workers need not read the file again.
    """

    def __init__(self, path: Path, columns: Mapping[str, str] | None = None, unit_s: float | None = None) -> None:
        traffic = Traffic(path, columns, unit_s=unit_s, needs_times=True)
        self.unit_s, self.usual_unit_s, self.block_tokens = traffic.unit_s, traffic.layout.unit_s, traffic.block_tokens
        handle, name = tempfile.mkstemp(prefix="infercheck-", suffix=".sqlite")
        os.close(handle)
        self._file = Path(name)
        weakref.finalize(self, _remove, self._file)
        rows = ((entry.at_s, pickle.dumps((entry.place, *entry[2:]))) for entry in traffic)
        try:
            with self._connect() as database:
                database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; CREATE TABLE log (at, entry)")
                database.executemany("INSERT INTO log VALUES (?, ?)", rows)
                database.execute("CREATE INDEX by_time ON log (at)")
        except sqlite3.Error as error:
            hint = "Set TMPDIR to a folder with about as much free space as the file takes."
            raise CouldNotTell(f"cannot sort {path} in {tempfile.gettempdir()}: {error}", hint) from None
        except BaseException:
            self.unlink()
            raise
        self.contents = traffic.contents

    def unlink(self) -> None:
        """Call it once every copy is made. They go on reading, and no text stays behind however the processes end."""
        _remove(self._file)

    def __len__(self) -> int:
        return self.contents.routes.total()

    def __iter__(self) -> Iterator[Entry]:
        """Requests with the same time keep the order of the file."""
        origin = None
        for at_s, stored in self._database.execute("SELECT at, entry FROM log ORDER BY at, rowid"):
            origin = at_s if origin is None else origin
            place, *rest = pickle.loads(stored)
            yield Entry(place, round(at_s - origin, 6), *rest)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_database"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def _connect(self) -> sqlite3.Connection:
        self._database = sqlite3.connect(f"{self._file.as_uri()}?mode=rw", uri=True, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        return self._database


def _remove(file: Path) -> None:
    with suppress(OSError):  # It has gone already, or this is Windows and it is still open.
        file.unlink()
