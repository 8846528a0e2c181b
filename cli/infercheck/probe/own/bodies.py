"""The body that a row of the user's file is sent as, and the command that writes it again without quoting it."""

import json
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infercheck.discovery.sample_requests import small_request
from infercheck.errors import InputError
from infercheck.inputs.traffic.entry import Entry
from infercheck.inputs.traffic.own_file import OwnFile
from infercheck.inputs.traffic.reader import Traffic
from infercheck.protocols.core.conversation import Message
from infercheck.protocols.core.exchange import Origin
from infercheck.protocols.core.fields import merged
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec
from infercheck.protocols.own_requests import added_fields, own_body, tools_in
from infercheck.protocols.registry import protocols_named

Body = dict[str, Any]
BodyPath = tuple[str | int, ...]

_PROMPT_TOKENS_OUT = 256


@dataclass(frozen=True)
class Source:
    """A row, or a request of ours for a call of one of its tools."""

    file: OwnFile
    entry: Entry
    tool: int | None = None
    choice: str | None = None
    """The `Option.TOOL_CHOICE` that forces the call, if the route has one."""

    @property
    def name(self) -> str:
        row = f"{self.entry.where} of {self.file.path.name}"
        return row if self.tool is None else f"a call of tool {self.tool + 1} in {row}"

    def body(self, protocol: Protocol, model: Model, stream: bool = False) -> Body:
        entry, options = self.entry, {Option.USAGE: True} if stream and Option.USAGE not in _refused(model) else {}
        if entry.body is not None and self.tool is None:
            return own_body(protocol, model, entry.body, entry.route, stream, bool(options))
        if entry.body is not None and self.tool is not None:
            tool = tools_in(entry.body)[self.tool]
            calling = {Option.TOOLS: (tool,)} | ({Option.TOOL_CHOICE: self.choice} if self.choice else {})
            spec = RequestSpec(f"Call {tool.name} once, with short made-up arguments.", options=calling | options)
        else:
            history = (Message("system", entry.system),) if entry.system else ()
            spec = replace(small_request(protocol), prompt=entry.turns[0].prompt, history=history, options=options)
        return dict(protocol.valid_body(model, replace(spec, max_tokens=_PROMPT_TOKENS_OUT, stream=stream)))

    def origin(self, protocol: Protocol, model: Model, body: Body, dropped: Iterable[BodyPath] = ()) -> Origin | None:
        """`body` is this source's with other settings, and `dropped` is left out of it."""
        if not self.file.is_private:
            return None
        plain = self.body(protocol, Model(model.name))
        changes = {
            "protocol": protocol.name,
            "model": model.name,
            "tool": self.tool,
            "choice": self.choice,
            "set": added_fields(plain, merged(model.dialect.extra, body)) or None,
            "drop": [*([key] for key in plain if key not in body), *map(list, dropped)] or None,
        }
        program = ["infercheck"] if shutil.which("infercheck") else [sys.executable, "-m", "infercheck"]
        columns = [word for name, path in self.file.columns.items() for word in ("--column", f"{name}={path}")]
        written = json.dumps({key: value for key, value in changes.items() if value is not None}, separators=(",", ":"))
        words = [*program, "request", str(self.file.path.absolute()), self.entry.where, *columns, "--changes", written]
        return Origin(self.file.path.name, self.entry.where, shlex.join(words))


def _refused(model: Model) -> tuple[Option, ...]:
    return (Option.USAGE,) if model.dialect.refusing(Option.USAGE).refused == model.dialect.refused else ()


def without(value: Any, paths: Iterable[BodyPath]) -> Any:
    """A copy less the keys and items at these paths, whose indexes are all those of the original."""
    below: dict[str | int, list[BodyPath]] = {}
    for path in filter(None, paths):
        below.setdefault(path[0], []).append(path[1:])
    if not below or not isinstance(value, dict | list):
        return value
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {key: without(item, below.get(key, ())) for key, item in pairs if () not in below.get(key, ())}
    return kept if isinstance(value, dict) else list(kept.values())


def body_at(path: Path, row: str | None, columns: Mapping[str, str], changes: Mapping[str, Any]) -> Body:
    """The other half of `Source.origin`."""
    entries = (entry for entry in Traffic(path, columns, keeps_failed=True) if entry.has_text)
    entry = next((each for each in entries if row is None or each.where in (row, f"line {row}", f"entry {row}")), None)
    if entry is None:
        raise InputError(f"{path} has no request with text" + (f" at {row}" if row else ""))
    if entry.body is not None and not changes:
        return entry.body
    try:
        source = Source(OwnFile(path, columns), entry, changes.get("tool"), changes.get("choice"))
        protocol = protocols_named(changes.get("protocol", "openai-chat"))[0]
        body = source.body(protocol, Model(changes.get("model", entry.model or "")))
        return dict(without(merged(body, changes.get("set", {})), map(tuple, changes.get("drop", ()))))
    except (AttributeError, LookupError, TypeError):
        raise InputError(f"--changes does not fit {entry.where} of {path}", "Has the file changed?") from None
