"""Opening the user's files, with failures that name the file."""

import gzip
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO

from infercheck.errors import InputError

MAX_UNPACKED_MIB = 1024
STANDARD_INPUT = "standard input"
FENCE_ADVICE = "remove the ``` lines that were copied with the text"
NOT_TEXT_HINT = (
    "Save it as UTF-8 text. The name of a gzip file must end in .gz, and that of a Parquet file in .parquet."
)


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def content_suffix(path: Path) -> str:
    """The extension that says what the file holds, which is `.jsonl` for `Prompts.JSONL.gz`."""
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with (
        _naming_failures(path),
        gzip.open(path) if is_gzip(path) else path.open("rb") as content,
        TextIOWrapper(content, _encoding(content.peek(4))) as file,
    ):
        yield file


def _encoding(opening: bytes) -> str:
    """PowerShell's `>` writes UTF-16 with a byte-order mark. Anything else must be UTF-8."""
    return "utf-16" if json.detect_encoding(opening) == "utf-16" else "utf-8-sig"


def read_standard_input(limit_mib: int) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("nothing is piped to standard input", "Example: infercheck load - < scenario.yaml")
    limit = limit_mib << 20
    with _naming_failures(STANDARD_INPUT):
        content = sys.stdin.buffer.read(limit + 1)
        if len(content) > limit:
            raise InputError(f"{STANDARD_INPUT} is larger than the limit of {limit_mib} MiB")
        return content.decode(_encoding(content))


def read_text(path: Path, limit_mib: int) -> str:
    limit = limit_mib << 20
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit_mib} MiB")
    return text


def check_unpacked_size(path: Path) -> None:
    """Refuses a gzip file that is damaged or unpacks to too much, before any time is spent on parsing it."""
    if not is_gzip(path):
        return
    limit = MAX_UNPACKED_MIB << 20
    with _naming_failures(path), gzip.open(path) as file:
        size = 0
        while size <= limit and (block := file.read(1 << 20)):
            size += len(block)
    if size > limit:
        raise InputError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_MIB} MiB", "Use a file with fewer rows."
        )


def out_of_memory(path: Path | str) -> InputError:
    hint = "Use a file with fewer rows, or give infercheck more memory."
    return InputError(f"this machine ran out of memory while reading {path}", hint)


@contextmanager
def _naming_failures(path: Path | str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise out_of_memory(path) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text", NOT_TEXT_HINT) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        hint = "Download it again. If it has already been unpacked, remove .gz from its name."
        raise InputError(f"{path} is not a complete gzip file", hint) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
