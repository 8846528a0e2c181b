"""A commented first scenario for a server that has been discovered."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from infercheck.discovery.resolve import Resolved
from infercheck.inputs.secret_names import is_secret_header, query_parameters, secret_fields
from infercheck.load.scenario.saving import literal
from infercheck.protocols.core.protocol import AUDIO_TASKS, Task
from infercheck.protocols.http_json.sample import HTTP_JSON
from infercheck.results.gates import DEFAULT_RULE
from infercheck.transport.endpoint import Endpoint

_MOST_MODELS_SHOWN = 8
_ITEMS = {
    Task.EMBED: "batch_size: 8  # texts in each request",
    Task.RANK: "documents: 8  # documents in each request; each is prompt_tokens long",
    Task.DECIDE: "questions: 3  # questions about each prompt",
    Task.INFER: "batch_size: 1  # rows in each request; ignored if there is an input_file",
    Task.TRANSCRIBE: "audio: {length: 10s}  # or {path: FOLDER} for your own recordings",
    Task.SPEAK: "prompt_tokens: 20  # words to speak; add `extra: {voice: NAME}` to choose the voice",
}
_STAGES = """\
stages:
  - {users: 1, requests: 2, warmup: true}  # a warm-up is left out of the figures
  - {users: 4, requests: 20}  # each user waits for an answer, then asks again
  # - {rate: 2, duration: 1m}  # 2 requests a second, however slow the answers are
  # - {users: [1, 2, 4, 8], duration: 30s}  # a sweep: one step for each number of users
  # - {search: rate, start: 1, duration: 1m}  # find the highest rate that meets the gates"""


def starter_scenario(
    found: Resolved, input_file: Path | None, folder: Path, extra: dict[str, Any] | None = None
) -> str:
    """`folder` is where the text will be saved, which its relative paths start from."""
    server = found.server
    about = " ".join(filter(None, (server.kind, re.sub(r"[^\w.+-]", "", server.version or "", flags=re.ASCII)[:40])))
    streams = found.protocol.task is Task.GENERATE and found.protocol.streams
    latency = "ttft.p95 < 500ms" if streams else "e2e.p95 < 200ms"
    sections = [
        f"# A load test for this {about} server. Run it with: infercheck load THIS_FILE\nformat: 1",
        "\n  ".join(["target:", *_target(found, input_file, folder)]),
        "\n  ".join(["workload:", *_workload(found), *_extra(extra)]),
        _STAGES,
        f"gates:  # if a gate is missed, the command exits with code 1\n  - {DEFAULT_RULE}\n  # - {latency}",
    ]
    return "\n\n".join(sections) + "\n"


def _target(found: Resolved, input_file: Path | None, folder: Path) -> list[str]:
    endpoint, protocol = found.server.endpoint, found.protocol
    route = (found.model.path or "") if protocol.name == HTTP_JSON else ""
    lines = [f"url: {_url(endpoint, route)}", f"protocol: {protocol.name}"]
    lines += [f"variant: {protocol.variant}"] if protocol.variant else []
    lines.append(f"model: {_quoted(found.model.name)}")
    others = [listed.model.name for listed in found.server.models if listed.model.name != found.model.name]
    lines += [f"# model: {_quoted(name[:200])}" for name in others[:_MOST_MODELS_SHOWN]]
    tls = endpoint.tls
    files = {"ca_bundle": tls.ca_bundle, "client_cert": tls.client_cert, "client_key": tls.client_key}
    for key, path in (files | {"input_file": input_file}).items():
        lines += [f"{key}: {_quoted(os.path.relpath(path.resolve(), folder.resolve()))}"] if path else []
    lines += ["insecure: true"] if tls.insecure else []
    lines += ["# No key is written here: set INFERCHECK_API_KEY, or pass --api-key."] if endpoint.api_key else []
    lines += ["headers:"] if endpoint.headers else []
    for name, value in endpoint.headers.items():
        lines.append(f"  {_quoted(name)}: {_variable(name) if is_secret_header(name, value) else _quoted(value)}")
    return lines


def _workload(found: Resolved) -> list[str]:
    task, limit = found.protocol.task, found.limit
    if task in (Task.INFER, *AUDIO_TASKS):
        return [_ITEMS[task]]
    context = f"; the model's context is {limit.tokens} tokens" if limit else ""
    tokens = max(1, min(128, limit.for_prompt // 2 if limit else 128))
    prompt = f"prompt_tokens: {tokens}  # or {{mean: {tokens}, stddev: {tokens // 4}}}{context}"
    return [prompt, _ITEMS.get(task, f"output_tokens: {max(1, tokens // 2)}")]


def _extra(extra: dict[str, Any] | None) -> list[str]:
    text = literal(json.dumps(extra, ensure_ascii=False))
    for name, value in secret_fields(extra):
        text = text.replace(literal(json.dumps(value, ensure_ascii=False)), f'"{_variable(name)}"')
    return [f"extra: {text}  # added to every request"] if extra else []


def _url(endpoint: Endpoint, route: str) -> str:
    query = "&".join(
        literal(each.prefix) + _variable(each.name) if each.is_secret else literal(each.text)
        for each in query_parameters(endpoint.query)
    )
    return _yaml_string(literal(endpoint.url + route) + (f"?{query}" if query else ""))


def _variable(name: str) -> str:
    return "${INFERCHECK_" + re.sub(r"[^A-Z0-9]", "_", name.upper() or "QUERY") + "}"


def _quoted(text: str) -> str:
    return _yaml_string(literal(text))


def _yaml_string(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', width=1 << 30).strip()
