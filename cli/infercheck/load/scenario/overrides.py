"""Values from flags, put into a scenario before it is checked."""

from collections.abc import Mapping
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.validation_errors import shown
from infercheck.inputs.yaml_file import as_yaml_value
from infercheck.inputs.yaml_tree import KeyPath, Plain, Tree, Unreadable, parse_tree

_TARGET_FLAGS = ("url", "model", "protocol")
_WORKLOAD_FLAGS = ("prompt_tokens", "output_tokens")
_REPLACED_BY = {
    "users": ("rate", "end_rate", "arrivals", "burstiness", "max_in_flight"),
    "rate": ("users", "ramp"),
    "requests": ("duration",),
    "duration": ("requests",),
}


def apply_overrides(tree: Tree, overrides: Mapping[str, Any]) -> None:
    """A name is a flag's (`url`, `users`, `gate`, ...) or a dotted path (`stages.0.think`). None changes nothing."""
    given = {name: as_yaml_value(value) for name, value in overrides.items() if value not in (None, [], ())}
    for one, other in (("users", "rate"), ("requests", "duration")):
        if one in given and other in given:
            raise InputError(f"give --{one} or --{other}, not both")
    for name, value in given.items():
        if name in _TARGET_FLAGS:
            _refuse_if_shadowed(tree, "target", name)
            _put(tree, ("target", name), str(value))
        elif name in _WORKLOAD_FLAGS:
            _refuse_if_shadowed(tree, "workload", name)
            _put(tree, ("workload", name), _parsed(name, value))
        elif name in _REPLACED_BY:
            _set_in_stages(tree, name, value)
        elif name == "gate":
            tree.root["gates"] = [*_listed(tree.root.get("gates")), *_listed(value)]
        else:
            _put(tree, tuple(int(key) if key.isdecimal() else key for key in name.split(".")), _parsed(name, value))


def _refuse_if_shadowed(tree: Tree, section: str, key: str) -> None:
    """Refuses a flag that every entry of the mix overrides, since it would silently have no effect."""
    own = [entry.get(section) if isinstance(entry, dict) else None for entry in _listed(tree.root.get("mix"))]
    if own and all({key, "url"} & each.keys() if isinstance(each, dict) else each for each in own):
        message = f"--{key.replace('_', '-')} would have no effect, since every entry of the mix has its own"
        raise InputError(message, f"Set one entry's with --set mix.0.{section}.{key}=VALUE.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _parsed(name: str, value: Any) -> Any:
    if not isinstance(value, str) or not value.startswith(("[", "{", '"', "'")):
        return Plain(value) if isinstance(value, str) else value
    try:
        return parse_tree(value).root
    except Unreadable as error:
        raise InputError(f"the value given for {shown((name,))}: {error}") from None


def _set_in_stages(tree: Tree, name: str, value: Any) -> None:
    """Applies a flag to each stage. Warm-ups are left alone, and searches and traces keep their own load."""
    if name in ("users", "rate") and isinstance(value, str) and "," in value:
        value = f"[{value.strip('[]')}]"
    stages = tree.root["stages"] = _listed(tree.root.get("stages")) or [{}]
    changed = False
    for index, stage in enumerate(stages):
        if not isinstance(stage, dict) or str(stage.get("warmup")).lower() in ("true", "yes", "on"):
            continue
        if name in ("requests", "duration") or not {"search", "trace"} & stage.keys():
            for key in _REPLACED_BY[name]:
                stage.pop(key, None)
            _put(tree, ("stages", index, name), _parsed(name, value))
            changed = True
    if not changed:
        raise InputError(f"--{name} fits no stage of this scenario", "It leaves warm-ups, searches and traces alone.")


def _put(tree: Tree, path: KeyPath, value: Any) -> None:
    node = tree.root
    for depth, key in enumerate(path, 1):
        if isinstance(node, list) and key not in range(len(node)):
            raise InputError(f"cannot set {shown(path)}: {shown(path[: depth - 1])} is a list of {len(node)}")
        inner = node[int(key)] if isinstance(node, list) else node.get(key)
        if depth == len(path):
            node[key] = value
        elif not isinstance(inner, dict | list):
            short_form = {"target": "url", "trace": "file"}.get(str(key))
            node[key] = {short_form: inner} if short_form and inner else {}
        node = node[key]
    tree.lines[path] = 0
