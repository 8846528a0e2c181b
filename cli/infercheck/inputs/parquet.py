"""Rows of a Parquet file. PyArrow is large, so it is installed only with the `parquet` extra."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.text_file import MAX_UNPACKED_MIB

SUFFIXES = (".parquet", ".pq")
_BATCH_ROWS = 64


def parquet_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row with its place in the file, for error messages."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        hint = "Install it with: pip install 'infercheck[parquet]'"
        raise InputError(f"{path} is a Parquet file, and Parquet support is not installed", hint) from None
    number = size = 0
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _check_size(path, sum(group.total_byte_size for group in groups))
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                # The sizes in the metadata count a repeated value only once.
                size += batch.nbytes
                _check_size(path, size)
                # Python's datetime has no nanoseconds, which is the unit that pandas writes.
                columns = [
                    column.cast(pyarrow.string()) if pyarrow.types.is_timestamp(column.type) else column
                    for column in batch.columns
                ]
                for row in pyarrow.record_batch(columns, batch.schema.names).to_pylist():
                    number += 1
                    yield f" row {number}", row
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        hint = "If it comes from a Git repository, `git lfs pull` may be needed to fetch its content."
        raise InputError(f"cannot read {path} as Parquet: {error}", hint) from None


def _check_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_MIB << 20:
        raise InputError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_MIB} MiB", "Use a file with fewer rows."
        )
