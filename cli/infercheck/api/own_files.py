"""Tells the files that a run saved from other files of the same names.

It goes by what they hold. A list kept beside them would be missing from the folders of earlier releases, and would go
on vouching for a name after another tool had written there.
"""

import hashlib
import re
from pathlib import Path

RECORDS_FILE = "requests.jsonl"
SCENARIO_FILE = "scenario-used.yaml"
"""Not `scenario.yaml`, which may be the user's own file in the same folder."""

_HEAD_BYTES = 4096
_OUR_JSON = rb'\{\s*"format": ?\d+,.*?"infercheck_version": ?"'
_OPENINGS = {
    "result.json": _OUR_JSON,
    RECORDS_FILE: _OUR_JSON,
    "junit.xml": rb'<\?xml[^>]*>\s*<testsuites name="infercheck"',
    "summary.md": rb"### (\S+ )?infercheck \w+: ",
    "report.html": rb"\s*<!doctype html>.*?<title>[^<]*: infercheck \w+</title>",
    SCENARIO_FILE: rb"# The scenario that this run used\.",
}
_CHECKSUM = "# While the file matches this checksum, a later run may replace it: "


def is_ours(file: Path) -> bool:
    """An empty file counts, since a killed run or the shell's `> result.json` leaves one, and it holds nothing."""
    if file.is_symlink() or not file.is_file():
        return False
    try:
        if file.name not in _OPENINGS:
            return file.stem == body_stem(file.read_bytes())
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        if head and not re.match(_OPENINGS[file.name], head, re.DOTALL):
            return False
        return not head or file.name != SCENARIO_FILE or _is_unedited(file)
    except OSError:
        return False


def body_stem(content: bytes) -> str:
    """A saved request is named after its content, so an edited one is no longer ours."""
    return f"request-{hashlib.sha256(content).hexdigest()[:12]}"


def with_checksum(scenario: str) -> str:
    return f"{scenario}{_CHECKSUM}{hashlib.sha256(scenario.encode()).hexdigest()[:16]}\n"


def _is_unedited(scenario: Path) -> bool:
    text = scenario.read_text(encoding="utf-8", errors="replace")
    if _CHECKSUM in text:
        return text == with_checksum(text.rpartition(_CHECKSUM)[0])
    # Releases up to 0.2 wrote no checksum. They wrote the scenario before the run's records.
    records = scenario.with_name(RECORDS_FILE)
    return is_ours(records) and scenario.stat().st_mtime <= records.stat().st_mtime
