"""Values from flags, put into a scenario before it is checked."""

import re
from collections.abc import Mapping
from typing import Any

from infercheck.errors import InputError
from infercheck.inputs.quantities import has_thousands_separator
from infercheck.inputs.validation_errors import shown
from infercheck.inputs.yaml_file import as_yaml_value
from infercheck.inputs.yaml_tree import KeyPath, Plain, Tree, Unreadable, parse_tree

_TARGET_FLAGS = ("url", "model", "protocol", "input_file")
_WORKLOAD_FLAGS = ("prompt_tokens", "output_tokens")
_REPLACED_BY = {
    "users": ("rate", "end_rate", "arrivals", "burstiness", "max_in_flight"),
    "rate": ("users", "ramp"),
    "requests": ("duration", "requests_per_user"),
    "requests_per_user": ("requests", "duration"),
    "duration": ("requests", "requests_per_user"),
}


def is_given(value: Any) -> bool:
    return value not in (None, [], ())


def apply_overrides(tree: Tree, overrides: Mapping[str, Any], lines: Mapping[str, int] | None = None) -> None:
    """A name is a flag's (`url`, `users`, `gate`, ...) or a dotted path (`stages.0.think`). None changes nothing.

    `lines` says where in the file a value was written, if it does not come from a flag.
    """
    given = {name: as_yaml_value(value) for name, value in overrides.items() if is_given(value)}
    for one, other in (("users", "rate"), ("requests", "duration")):
        if one in given and other in given:
            raise InputError(f"give --{one} or --{other}, not both")
    for name, value in given.items():
        if name in _TARGET_FLAGS:
            _refuse_if_shadowed(tree, "target", name)
            _put(tree, ("target", name), str(value))
        elif name in _WORKLOAD_FLAGS:
            _refuse_if_shadowed(tree, "workload", name)
            _set_length(tree, name, value)
        elif name in _REPLACED_BY:
            _set_in_stages(tree, name, value, (lines or {}).get(name, 0))
        elif name == "replay":
            _replay(tree, str(value))
        elif name in ("speed", "column"):
            _set_for_own_traffic(tree, name, value)
        elif name == "name":
            _put(tree, ("name",), str(value))
        elif name == "tag":
            for key, text in value.items():
                _put(tree, ("tags", key), str(text))
        elif name == "extra":
            for key, field in value.items():
                _put(tree, ("workload", "extra", key), field)
        elif name == "gate":
            tree.root["gates"] = [*_listed(tree.root.get("gates")), *_listed(value)]
        else:
            _put(tree, tuple(int(key) if key.isdecimal() else key for key in name.split(".")), parsed_flag(name, value))


def _replay(tree: Tree, file: str) -> None:
    """One replay takes the place of the measured stages. It keeps their gates, and the settings of a trace."""
    stages = [stage for stage in _listed(tree.root.get("stages")) if isinstance(stage, dict)]
    measured = [stage for stage in stages if not _is_warmup(stage)]
    replay = next((stage for stage in measured if "trace" in stage), {})
    if gates := [gate for stage in measured for gate in _listed(stage.get("gates"))]:
        replay["gates"] = gates
    tree.root["stages"] = [*filter(_is_warmup, stages), replay]
    _put(tree, ("stages", len(stages) - len(measured), "trace", "file"), file)


def _set_for_own_traffic(tree: Tree, name: str, value: Any) -> None:
    stages = enumerate(_listed(tree.root.get("stages")))
    homes: list[KeyPath] = [
        ("stages", at, "trace") for at, each in stages if isinstance(each, dict) and "trace" in each
    ]
    files = ((tree.root.get("target"), "input_file"), (tree.root.get("workload"), "file"))
    if name == "column" and any(isinstance(section, dict) and key in section for section, key in files):
        homes.append(("workload",))
    if not homes:
        raise InputError(f"--{name} needs {'--replay' if name == 'speed' else '--input or --replay'}")
    for home in homes:
        if name == "speed":
            _put(tree, (*home, "speed"), parsed_flag(name, value))
        else:
            _put(tree, (*home, "columns"), {key: str(expression) for key, expression in value.items()})


def _set_length(tree: Tree, name: str, value: Any) -> None:
    """`64,256` or a Python list makes a grid. The text `[64, 256]` means what it does in a workload: random choices."""
    if isinstance(value, str) and "," in value and not value.startswith(("[", "{")):
        value = _comma_list(name, value)
    lengths = [parsed_flag(name, each) for each in value] if isinstance(value, list) else [parsed_flag(name, value)]
    stages = [stage for stage in _listed(tree.root.get("stages")) if isinstance(stage, dict) and not _is_warmup(stage)]
    if stages and all(isinstance(stage.get("workload"), dict) and name in stage["workload"] for stage in stages):
        message = f"{_flag(name)} would have no effect, since every stage has its own"
        raise InputError(message, f"Set one stage's with --set stages.0.workload.{name}=VALUE.")
    if isinstance(grid := tree.root.get("grid"), dict):
        grid.pop(name, None)
    if len(lengths) > 1:
        _put(tree, ("grid", name), lengths)
    else:
        _put(tree, ("workload", name), lengths[0])


def _comma_list(name: str, text: str) -> list[Plain]:
    items = [item.strip() for item in text.strip("[]").split(",") if item.strip()]
    if not items or has_thousands_separator(text.strip("[]")) or any(re.fullmatch(r"0\d\d", item) for item in items):
        hint = "Commas separate the values of a list, so write numbers without them, as in 1024,2048."
        raise InputError(f"{_flag(name)} {text[:40]} is not a list of numbers", hint)
    return [Plain(item) for item in items]


def _flag(name: str) -> str:
    return f"--{name.removesuffix('_file').replace('_', '-')}"


def _is_warmup(stage: dict[str, Any]) -> bool:
    return str(stage.get("warmup")).lower() in ("true", "yes", "on")


def _refuse_if_shadowed(tree: Tree, section: str, key: str) -> None:
    """Refuses a flag that every entry of the mix overrides, since it would silently have no effect."""
    own = [entry.get(section) if isinstance(entry, dict) else None for entry in _listed(tree.root.get("mix"))]
    if own and all({key, "url"} & each.keys() if isinstance(each, dict) else each for each in own):
        message = f"{_flag(key)} would have no effect, since every entry of the mix has its own"
        raise InputError(message, f"Set one entry's with --set mix.0.{section}.{key}=VALUE.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def parsed_flag(name: str, value: Any) -> Any:
    if not isinstance(value, str) or not value.startswith(("[", "{", '"', "'")):
        return Plain(value) if isinstance(value, str) else value
    try:
        return parse_tree(value).root
    except Unreadable as error:
        raise InputError(f"the value given for {shown((name,))}: {error}") from None


def _set_in_stages(tree: Tree, name: str, value: Any, line: int) -> None:
    """Applies a flag to each stage. Warm-ups are left alone, and searches and traces keep their own load."""
    if name in ("users", "rate") and isinstance(value, str) and "," in value:
        value = _comma_list(name, value)
    stages = tree.root["stages"] = _listed(tree.root.get("stages")) or [{}]
    changed = False
    for index, stage in enumerate(stages):
        if not isinstance(stage, dict) or _is_warmup(stage):
            continue
        if name not in ("users", "rate") or not {"search", "trace"} & stage.keys():
            for key in _REPLACED_BY[name]:
                stage.pop(key, None)
            _put(tree, ("stages", index, name), parsed_flag(name, value), line)
            changed = True
    if not changed:
        raise InputError(
            f"{_flag(name)} fits no stage of this scenario",
            "It does not change warm-ups, or the load of searches and traces.",
        )


def _put(tree: Tree, path: KeyPath, value: Any, line: int = 0) -> None:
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
    tree.lines[path] = line
