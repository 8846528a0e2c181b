"""The file of `probe --targets`: URLs as people type them, or KServe's services as kubectl prints them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.inference_services import ListedTarget, service_target
from infercheck.inputs.json_file import parse_json
from infercheck.inputs.text_file import STANDARD_INPUT, read_standard_input, read_text

MAX_TARGETS = 1000
_MAX_MIB = 64
_FORMS = "Give one URL on each line, with a name before it if you like, or the output of `kubectl get isvc -o json`."

_SERVICE_KINDS = ("InferenceService", "LLMInferenceService")
_COMMENT = re.compile(r"(^|\s)#.*|^\s*(//|```|---).*")
_BULLET = re.compile(r"^\s*([-*\u2022]|\d+[.)])\s+")
# A comma or a semicolon inside a query belongs to the URL, unless a space or another URL follows.
_WORD = re.compile(r"[^\s,;|?]+(?:\?(?:[^\s,;]|[,;](?!\s|$|\w+://))*)?")
_QUOTES = "\"'`<>\u2018\u2019\u201c\u201d"
_NAMED = re.compile(r"([\w./-]+)=(.+)")
_CLEARLY_A_URL = re.compile(r"\w+://.*|[^/]+:\d+([/?].*)?|(localhost|\d+(\.\d+){3}|\[[\da-fA-F:]+\])([/?].*)?")
_HOST = re.compile(r"[\w-]+(\.[\w-]+)+([/?].*)?")
_HEADINGS = {"name", "service", "url", "urls", "endpoint", "endpoints", "target", "targets", "host", "address"}


def read_target_list(path: Path) -> list[ListedTarget]:
    is_piped = str(path) == "-"
    text = read_standard_input(_MAX_MIB) if is_piped else read_text(path, _MAX_MIB)
    source = Path(STANDARD_INPUT) if is_piped else path
    is_json = re.match(r'\s*(```\w*\s*)?(\{|\[\s*["{\]])', text)
    targets: dict[tuple[str | None, str | None], ListedTarget] = {}
    for target in _from_json(parse_json(text, source), source) if is_json else _from_lines(text, source):
        targets[target.name, target.url] = target
        if len(targets) > MAX_TARGETS:
            raise InputError(f"{source} lists more than the limit of {MAX_TARGETS:,} targets", "Split the list.")
    if not targets:
        raise InputError(f"{source} lists no targets", "If it came from kubectl, check the namespace, or add -A.")
    for name, count in Counter(name for name, _ in targets if name).items():
        if count > 1:
            raise InputError(f"{source} gives the name {name!r} to {count} URLs", "Each target needs its own name.")
    return list(targets.values())


def _from_json(document: Any, source: Path) -> Iterator[ListedTarget]:
    items = document.get("items", [document]) if isinstance(document, dict) else document
    for position, item in enumerate(items if isinstance(items, list) else [items], 1):
        match item:
            case str():
                yield ListedTarget(item)
            case {"metadata": {"name": str()}} if item.get("kind", _SERVICE_KINDS[0]) in _SERVICE_KINDS:
                yield service_target(item)
            case {"url": str(url)}:
                yield ListedTarget(url, str(item["name"]) if item.get("name") else None)
            case _:
                raise InputError(f"{source}: item {position} is neither an InferenceService nor a URL", _FORMS)


def _from_lines(text: str, source: Path) -> Iterator[ListedTarget]:
    has_begun = False
    for number, line in enumerate(text.splitlines(), 1):
        words = [word.strip(_QUOTES) for word in _WORD.findall(_BULLET.sub("", _COMMENT.sub("", line)))]
        words = [word for word in words if word.strip("-:=")]
        if words[:1] == ["apiVersion:"] or words[:3] == ["NAME", "URL", "READY"] or words[:2] == ["NAMESPACE", "NAME"]:
            raise InputError(f"{source} is kubectl's table or YAML", "Run kubectl with -o json.")
        if not words:
            continue
        if len(words) == 1 and (named := _NAMED.fullmatch(words[0])):
            words = list(named.groups())
        urls = [word for word in words if _CLEARLY_A_URL.fullmatch(word)]
        urls = urls or [word for word in words[-1:] if _HOST.fullmatch(word)]
        if not urls and not has_begun and _HEADINGS & {word.lower().rstrip(":") for word in words}:
            continue
        has_begun = True
        others = [word for word in words if word not in urls]
        if urls and all(_HOST.fullmatch(word) and not word[-1].isdigit() for word in others) and "," in line:
            urls, others = words, []
        # The line is not quoted, since it may hold a password.
        if not urls:
            hint = f"Write a bare host as http://host, and begin a comment with #. {_FORMS}"
            raise InputError(f"{source}:{number}: this line holds no URL", hint)
        if others and len(urls) > 1:
            raise InputError(f"{source}:{number}: this line holds a name and several URLs", _FORMS)
        # With words on both sides of the URL, those after it are further columns, such as a note.
        name = " ".join(words[: words.index(urls[0])] or others).rstrip(":")
        yield from (ListedTarget(url, name or None) for url in urls)
