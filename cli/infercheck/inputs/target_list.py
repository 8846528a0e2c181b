"""The file of `probe --targets`: URLs as people type them, or KServe's services as kubectl prints them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from infercheck.errors import InputError
from infercheck.inputs.inference_services import ListedTarget, service_target
from infercheck.inputs.json_file import parse_json
from infercheck.inputs.tables import plain_name
from infercheck.inputs.text_file import STANDARD_INPUT, read_standard_input, read_text

MAX_TARGETS = 1000
_MAX_MIB = 64
_MOST_TITLE_LINES = 20
_FORMS = (
    "Write one URL such as http://host:8000 on each line, with a name before it if you like, and # before a comment. "
    "Or give a table with a header such as name,host,port, or the output of `kubectl get isvc -o json`."
)
_NO_URL = "holds no URL"

_SERVICE_KINDS = ("InferenceService", "LLMInferenceService")
_COMMENT = re.compile(r"(^|\s)#.*|^\s*(//|```|---).*")
_BULLET = re.compile(r"^\s*([-*\u2022]|\d+[.)])\s+")
# A comma or a semicolon inside a query belongs to the URL, unless a space or another URL follows.
_WORD = re.compile(r"[^\s,;|?]+(?:\?(?:[^\s,;]|[,;](?!\s|$|\w+://))*)?")
_QUOTES = "\"'`<>\u2018\u2019\u201c\u201d"
_NAMED = re.compile(r"([\w./-]+)=(.+)")
_CLEARLY_A_URL = re.compile(r"\w+://.*|(?!\d+:)[^/]+:\d+([/?].*)?|(localhost|\d+(\.\d+){3}|\[[\da-fA-F:]+\])([/?].*)?")
_HOST = re.compile(r"([\w-]+\.)+(?!(?:gguf|safetensors|onnx|bin)\b)[A-Za-z]{2,}([/?].*)?")
"""A domain ends in letters, and a version such as `llama-3.1-8b` does not."""
_LABEL = re.compile(r"[A-Za-z][\w-]*")
_PARTS = re.compile(r"^(?:(\w+)://)?([^/?]*)(.*)")
_HAS_PORT = re.compile(r"(\w+://)?[^/?]+:\d+([/?].*)?")
_FIRST_USUAL_PORT, _LAST_PORT = 80, 65535
_SCHEMES = ("http", "https", "grpc", "grpcs")
_HEADINGS = {"name", "service", "url", "urls", "endpoint", "endpoints", "target", "targets", "host", "address"}
_COLUMNS = {
    "name": ("name", "servicename", "label"),
    "url": ("url", "urls", "uri", "endpoint", "endpoints", "endpointurl", "baseurl", "apibase", "target", "address"),
    "host": ("host", "hostname", "ip", "ipaddress", "server"),
    "port": ("port", "ports", "portnumber", "httpport"),
    "scheme": ("scheme", "protocol"),
    "path": ("path", "basepath", "prefix"),
}
_ROLES = {heading: role for role, headings in _COLUMNS.items() for heading in headings}


class _Header(NamedTuple):
    delimiter: str
    roles: list[str | None]


class _Unclear(Exception):
    """Its text completes "this line ..."."""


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
            case str() if _is_address(item.strip()):
                yield ListedTarget(item)
            case {"metadata": {"name": str()}} if item.get("kind", _SERVICE_KINDS[0]) in _SERVICE_KINDS:
                yield service_target(item)
            case {"url": str(url)} if not _row_of(item).keys() - {"name", "url"}:
                yield ListedTarget(url, str(item["name"]) if item.get("name") else None)
            case dict() if _row_of(item).keys() & {"url", "host"}:
                try:
                    yield _from_columns(_row_of(item))
                except _Unclear as reason:
                    raise InputError(f"{source}: item {position} {reason}", _FORMS) from None
            case _:
                raise InputError(f"{source}: item {position} is neither an InferenceService nor a URL", _FORMS)


def _row_of(item: dict[str, Any]) -> dict[str, str]:
    return {role: str(value) for key, value in item.items() if value and (role := _ROLES.get(plain_name(key)))}


def _from_lines(text: str, source: Path) -> Iterator[ListedTarget]:
    header: _Header | None = None
    has_begun = False
    title_lines = _lines_above_header(text)
    for number, whole_line in enumerate(text.splitlines(), 1):
        line = _BULLET.sub("", _COMMENT.sub("", whole_line))
        words = [word for word in (word.strip(_QUOTES) for word in _WORD.findall(line)) if word.strip("-:=")]
        if words[:1] == ["apiVersion:"] or words[:3] == ["NAME", "URL", "READY"] or words[:2] == ["NAMESPACE", "NAME"]:
            raise InputError(f"{source} is kubectl's table or YAML", "Run kubectl with -o json.")
        if not words or number <= title_lines:
            continue
        if not has_begun and not any(map(_is_address, words)):
            if found := _header_in(line):
                header = found
            if found or _HEADINGS & {word.lower().rstrip(":") for word in words}:
                continue
        has_begun = True
        try:
            row = header and _row_under(header, line)
            yield from [_from_columns(row)] if row else _from_words(words, line)
        except _Unclear as reason:
            # The line is not quoted, since it may hold a password.
            raise InputError(f"{source}:{number}: this line {reason}", _FORMS) from None


def _lines_above_header(text: str) -> int:
    """A spreadsheet's title, or its `sep=;` line."""
    above = 0
    for number, line in enumerate(text.splitlines()[:_MOST_TITLE_LINES]):
        if any(_is_address(word.strip(_QUOTES)) for word in _WORD.findall(line)):
            break
        above = number if _header_in(_COMMENT.sub("", line)) else above
    return above


def _header_in(line: str) -> _Header | None:
    for delimiter in "\t;|, ":
        roles = [_ROLES.get(plain_name(cell)) for cell in _cells(line, delimiter)]
        if len(roles) > 1 and ("url" in roles or "host" in roles):
            return _Header(delimiter, roles)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    text = " ".join(line.split()) if delimiter == " " else line
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip().strip(_QUOTES) for cell in cells]


def _row_under(header: _Header, line: str) -> dict[str, str] | None:
    """None for a line that does not fit the header, which is then read by its words alone."""
    cells, roles = _cells(line, header.delimiter), header.roles
    while len(cells) > len(roles) and not cells[-1]:
        cells.pop()
    is_cut_short = header.delimiter != " " and 1 < len(cells) < len(roles)
    if len(cells) != len(roles) and not is_cut_short:
        if "port" in roles or "scheme" in roles or "path" in roles:
            raise _Unclear(f"does not have the header's {len(roles)} columns")
        return None
    row = {role: cell for role, cell in reversed(list(zip(roles, cells, strict=False))) if role and cell}
    address = row.get("url") or row.get("host") or ""
    if any("://" in cell for role, cell in zip(roles, cells, strict=False) if role == "name") and "://" not in address:
        raise _Unclear("has its URL in the column of names")
    return {"name": " ".join(cells[: cells.index(address)]).strip() if address else ""} | row


def _from_columns(row: dict[str, str]) -> ListedTarget:
    address, port, scheme = row.get("url") or row.get("host", ""), row.get("port"), row.get("scheme", "").lower()
    is_bare_name = _LABEL.fullmatch(address) and (port or "url" not in row)
    if not (_is_address(address) or is_bare_name):
        raise _Unclear(_NO_URL)
    ((own_scheme, host, tail),) = _PARTS.findall(address)
    if port:
        digits = re.fullmatch(r":?(\d{1,5})(\.0|/tcp)?", port, re.IGNORECASE)
        if not digits or not 0 < int(digits[1]) <= _LAST_PORT:
            raise _Unclear("has a port that is not a number from 1 to 65535")
        port, own_port = digits[1], re.search(r":(\d+)$", host)
        if own_port and own_port[1] != port:
            raise _Unclear("has two different ports")
        host += "" if own_port else f":{port}"
    scheme = own_scheme or (scheme if scheme in _SCHEMES else "https" if port == "443" else "")
    path = f"/{row['path'].lstrip('/')}" if row.get("path") and not tail.strip("/") else tail
    return ListedTarget(f"{scheme}://" * bool(scheme) + host + path, row.get("name") or None)


def _from_words(words: list[str], line: str) -> list[ListedTarget]:
    """Without a header, a word is taken for a host only where it can be nothing else, since it will get the key."""
    if len(words) == 1 and (named := _NAMED.fullmatch(words[0])):
        words = list(named.groups())
    urls = [word for word in words if _CLEARLY_A_URL.fullmatch(word)]
    hosts = [word for word in words if _HOST.fullmatch(word) and word not in urls]
    is_a_list = any(mark in line for mark in ",;")
    if (len(hosts) > 1 and not urls) or (hosts and urls and is_a_list) or _may_hold_a_tag(urls):
        raise _Unclear("has a word that may be a name or a host")
    urls = urls or hosts
    if not urls:
        raise _Unclear(_NO_URL)
    others, first = [word for word in words if word not in urls], words.index(urls[0])
    if others and len(urls) > 1:
        raise _Unclear("holds a name and several URLs")
    columns = words[first + 1 :] + (words[:first] if first == 1 or is_a_list else [])
    if not _HAS_PORT.fullmatch(urls[0]) and any(map(_may_be_a_port, columns)):
        raise _Unclear("has a number that may be a port")
    if urls == hosts and words[-1] != urls[0]:
        raise _Unclear(_NO_URL)
    # With words on both sides of the URL, those after it are further columns, such as a note.
    name = " ".join(words[:first] or others).rstrip(":")
    return [ListedTarget(url, name or None) for url in urls]


def _is_address(word: str) -> bool:
    return bool(_CLEARLY_A_URL.fullmatch(word) or _HOST.fullmatch(word))


def _may_be_a_port(word: str) -> bool:
    digits = re.fullmatch(r"(?:port)?[:=]?(\d{2,5})(/tcp)?", word, re.IGNORECASE)
    return digits is not None and _FIRST_USUAL_PORT <= int(digits[1]) <= _LAST_PORT


def _may_hold_a_tag(urls: list[str]) -> bool:
    """`llama:3` has the form of a host and its port. Beside a likelier URL it may be a model's name."""
    tagged = [url for url in urls if (found := re.fullmatch(r"[^/]+:(\d+)", url)) and not _may_be_a_port(found[1])]
    return 0 < len(tagged) < len(urls)
