"""Writes the scenario that a run used, with its flags applied, as a file that runs again as it is."""

import os
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from infercheck.inputs.secret_names import is_secret_header, secret_variable
from infercheck.inputs.yaml_file import FORMAT, Loaded
from infercheck.inputs.yaml_tree import typed
from infercheck.load.scenario.credentials import without_masks
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.target import TargetSettings
from infercheck.results.redaction import MASK
from infercheck.transport.endpoint import Tls

_KEY_NOTE = "The API key was left out. Set INFERCHECK_API_KEY, or pass --api-key."
_PATH_KEYS = ("file", "path", "trace", "input_file", "ca_bundle", "client_cert", "client_key")
_FREE_FORM_KEYS = ("extra", "headers", "tags", "columns")


def scenario_text(loaded: Loaded[Scenario], headers: Mapping[str, str], tls: Tls, has_api_key: bool = False) -> str:
    """The other arguments come from flags. Comments at the top say how to supply each secret that is left out."""
    notes: dict[str, None] = {_KEY_NOTE: None} if has_api_key else {}
    scenario = deepcopy(loaded.written)
    if any("@" in (part.target.url or "").partition("?")[0] for part in loaded.value.parts):
        notes["A password in a URL is never saved. Write it as ${VAR}, or pass the whole URL with --url."] = None
    for holder in [scenario, *scenario.get("mix", ())]:
        own = holder.get("target")
        target = {"url": own} if isinstance(own, str) else own or {}
        if "url" in target:
            target = _with_flags(target, headers, tls)
            holder["target"] = target["url"] if len(target) == 1 else target
    scenario = _portable(scenario, loaded.folder, notes, "", free_form=False)
    ordered = {"format": FORMAT} | {key: scenario[key] for key in Scenario.model_fields if key in scenario}
    comments = ["The scenario that this run used. Run it again with: infercheck load THIS_FILE", *notes]
    body = "".join(
        yaml.dump(
            {key: value},
            Dumper=_Dumper,
            sort_keys=False,
            default_flow_style=None if isinstance(value, dict | list) else False,
            allow_unicode=True,
            width=120,
        )
        for key, value in ordered.items()
    )
    return "".join(f"# {line}\n" for line in comments) + body


def literal(text: str) -> str:
    """Escapes `${`, or a server could put a variable in a model's name and be sent its value."""
    return text.replace("${", "$${")


def _with_flags(target: dict[str, Any], headers: Mapping[str, str], tls: Tls) -> dict[str, Any]:
    files = {"ca_bundle": tls.ca_bundle, "client_cert": tls.client_cert, "client_key": tls.client_key}
    flags: dict[str, Any] = {key: literal(str(path.absolute())) for key, path in files.items() if path}
    flags |= {"insecure": True} if tls.insecure else {}
    merged = flags | target
    if all_headers := {
        name: MASK if is_secret_header(name, value) else literal(value.strip()) for name, value in headers.items()
    }:
        merged["headers"] = all_headers | (target.get("headers") or {})
    return {key: merged[key] for key in TargetSettings.model_fields if key in merged}


def _portable(node: Any, folder: Path, notes: dict[str, None], key: str, free_form: bool) -> Any:
    """Replaces each masked secret by a way to supply it, and makes paths independent of where the file is kept."""
    if isinstance(node, list):
        return [_portable(item, folder, notes, key, free_form) for item in node]
    if isinstance(node, dict):
        kept = {}
        for name, value in node.items():
            if value == MASK and key == "headers":
                notes[f"The header {name!r} is secret and was left out. Pass it with --header."] = None
            elif value == MASK and (key, name) == ("target", "api_key"):
                notes[_KEY_NOTE] = None
            elif value is not None or free_form:
                kept[name] = _portable(value, folder, notes, name, free_form or name in _FREE_FORM_KEYS)
        return {name: value for name, value in kept.items() if value != {} or free_form}
    if not isinstance(node, str):
        return node
    if MASK in node:
        text: str = without_masks(node, "url").replace(MASK, f"${{{secret_variable(key)}}}")
        for name in re.findall(r"\$\{(INFERCHECK_\w+)\}", text):
            notes[f"A secret was left out. Set {name} to it."] = None
        return text
    if key in _PATH_KEYS and not free_form and not node.startswith(("${", "~")):
        notes["Paths are absolute. Before you commit this file, make them relative to its folder."] = None
        return os.path.join(literal(str(folder)), node)  # noqa: PTH118 (the result is text, and may hold variables)
    return str(node)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes text such as `1e3`, which PyYAML would leave bare and our reader would take for a number."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if isinstance(typed(text), str) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
