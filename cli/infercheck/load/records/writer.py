"""Writes requests.jsonl."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from infercheck.errors import InputError
from infercheck.load.records.format import Mark, Record, RunHeader
from infercheck.results.redaction import redact


class RecordWriter:
    """Writes unbuffered, so that a killed run keeps its records. A failed write never stops the run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None
        self._encoder = msgspec.json.Encoder(enc_hook=str)
        try:
            self._file = path.open("wb", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error

    def __enter__(self) -> "RecordWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write_mark(self, mark: RunHeader | Mark) -> None:
        self._write(redact(self._encoder.encode(mark).decode()).encode() + b"\n")

    def write_records(self, records: Sequence[Record]) -> None:
        """Writes records as they are: the judge has already removed secrets from their messages."""
        self._write(self._encoder.encode_lines(records))

    def _write(self, lines: bytes) -> None:
        # After a failure nothing more is written: lines beyond a hole would rebuild into wrong figures.
        while lines and self.error is None:
            try:
                lines = lines[self._file.write(lines) :]
            except OSError as error:
                self.error = error.strerror or str(error)
