"""Lists the image or audio files that a scenario names."""

from collections.abc import Collection
from pathlib import Path

from infercheck.errors import InputError

MOST_BYTES = 512 << 20
"""Every worker holds all the files in memory."""


def media_files(path: Path, suffixes: Collection[str]) -> list[Path]:
    """The file itself, or the files with these suffixes in the folder and its subfolders, sorted by name."""
    found, total_bytes = [], 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        # Hidden files include the `._name.jpg` companions that macOS adds to archives.
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file == path or (file.suffix.lower() in suffixes and not is_hidden and file.is_file()):
            found.append(file)
            total_bytes += file.stat().st_size
            if total_bytes > MOST_BYTES:
                raise InputError(f"the files in {path} take more than {MOST_BYTES >> 20} MiB", "Choose fewer.")
    if not found:
        raise InputError(f"{path} holds no file that ends in {', '.join(suffixes)}")
    return sorted(found)


def read_media(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
