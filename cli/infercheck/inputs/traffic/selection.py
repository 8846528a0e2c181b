"""Chooses a few of a file's requests that are as unlike each other as possible. The same file gives the same few."""

import hashlib
import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from infercheck.inputs.traffic.entry import Entry
from infercheck.inputs.traffic.fields import objects_in

_MOST_TRAITS = 2_000
_DEEPEST_TRAIT = 4


def content_of(entry: Entry) -> str:
    """Equal for rows that ask the same, wherever they stand and whichever model they were sent to."""
    body = entry.body and {key: value for key, value in entry.body.items() if key not in ("model", "stream")}
    return json.dumps(body or [entry.system, entry.turns[0].prompt], sort_keys=True, default=str)


def varied_sample(entries: Iterable[Entry], most: int) -> list[Entry]:
    """Rows with a rare trait come first, and the rest are drawn by a hash of their content."""
    counts: Counter[str] = Counter()
    examples: dict[str, tuple[int, Entry]] = {}
    drawn: dict[int, Entry] = {}
    for entry in entries:
        content = content_of(entry)
        rank = int.from_bytes(hashlib.blake2b(content.encode(), digest_size=8).digest())
        for trait in set(_traits(entry, content)):
            if trait in counts or len(counts) < _MOST_TRAITS:
                counts[trait] += 1
                if trait not in examples or rank < examples[trait][0]:
                    examples[trait] = rank, entry
        drawn.setdefault(rank, entry)
        if len(drawn) > 4 * most:
            drawn = {rank: drawn[rank] for rank in heapq.nsmallest(most, drawn)}
    chosen: dict[int, Entry] = {}
    covered: set[str] = set()
    # Tools are so many that they would crowd out every other trait.
    for trait in sorted(counts, key=lambda trait: (trait.startswith("tool "), counts[trait], trait)):
        if trait not in covered and len(chosen) < most:
            rank, entry = examples[trait]
            chosen[rank] = entry
            covered.update(_traits(entry, content_of(entry)))
    for rank in sorted(drawn):
        if len(chosen) < most:
            chosen.setdefault(rank, drawn[rank])
    return list(chosen.values())


def _traits(entry: Entry, content: str) -> Iterator[str]:
    body = entry.body or {}
    yield from (f"route {entry.route}", f"model {entry.model}", f"size {len(content).bit_length()}")
    yield from (f"failed {entry.failed}", f"expects {entry.expected is not None}")
    # In JSON with ASCII escapes, these begin a control character, any beyond ASCII, and one beyond the first plane.
    yield from (f"has {mark}" for mark in ("\\u000", "\\u", "\\ud8", "<|", "{{") if mark in content)
    yield f"messages {len(objects_in(body.get('messages'))).bit_length()}"
    yield f"fields {sorted(body)}"
    yield from _shapes({key: value for key, value in body.items() if key != "tools"}, "", 0)
    for tool in objects_in(body.get("tools")):
        function = tool["function"] if isinstance(tool.get("function"), dict) else tool
        yield f"tool {function.get('name')}"


def _shapes(value: Any, path: str, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and depth < _DEEPEST_TRAIT and not path.endswith(("schema", "metadata", "logit_bias")):
        for key, item in value.items():
            yield from _shapes(item, f"{path}.{key}", depth + 1)
    elif isinstance(value, list) and value:
        for item in value if isinstance(value[0], dict) else value[:1]:
            yield from _shapes(item, f"{path}[]", depth)
    elif isinstance(value, str) and path.endswith(("role", "type", "tool_choice", "effort")):
        yield f"{path}={value[:40]}"
    else:
        yield f"{path} {type(value).__name__} {bool(value)}"
