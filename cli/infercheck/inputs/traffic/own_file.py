"""What `--input` holds for a probe."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.traffic.entry import Entry
from infercheck.inputs.traffic.reader import Traffic
from infercheck.inputs.traffic.samples import sample_in
from infercheck.inputs.traffic.selection import varied_sample

MOST_REQUESTS = 32


@dataclass(frozen=True)
class OwnFile:
    path: Path
    columns: Mapping[str, str]
    sample: Any = field(default=None, repr=False)
    """The file as the one request of a tensor model or a plain JSON route, if it can be that."""
    entries: tuple[Entry, ...] = field(default=(), repr=False)
    """The requests to send, the most unusual first."""
    summary: str = ""
    unreadable: InputError | None = None
    """Why the file can only be a sample."""
    is_private: bool = True


def read_own_file(path: Path, columns: Mapping[str, str], is_private: bool) -> OwnFile:
    sample = sample_in(path, columns)
    try:
        # A request that failed is the one that an incident begins with.
        traffic = Traffic(path, columns, keeps_failed=True)
        entries = varied_sample((entry for entry in traffic if entry.has_text), MOST_REQUESTS)
        contents = traffic.contents
        if not entries:
            named = contents.unused_request
            hint = (
                f"Add --column request={named}" if named else "To send requests of those lengths, use `load --replay`."
            )
            raise InputError(f"{path} has the lengths of its requests, but not their text", hint)
    except InputError as error:
        if sample is None:
            raise
        return OwnFile(path, columns, sample, unreadable=error)
    with_text = sum(count for (_, has_text), count in contents.routes.items() if has_text)
    if without_text := contents.routes.total() - with_text:
        contents.routes -= Counter({kind: count for kind, count in contents.routes.items() if not kind[1]})
        contents.left_out["have no text"] = without_text
    if with_text > MOST_REQUESTS:
        chosen = f"a varied sample of {len(entries)} of its {with_text:,} requests was probed"
    else:
        chosen = f"{len(entries)} different requests were probed" if entries[1:] else "1 request was probed"
    summary = f"{path.name}: {'; '.join(filter(None, (chosen, contents.told())))}."
    return OwnFile(path, columns, sample, tuple(entries), summary, None, is_private)
