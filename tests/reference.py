"""Writes docs/reference.md from the definitions: `python -m tests.reference > docs/reference.md`."""

import ast
import inspect
import json
from itertools import pairwise

import typer

from infercheck.commands.main import app
from infercheck.inputs.schema import schema_for_editors
from infercheck.load.scenario import Scenario
from infercheck.probe.config import ProbeConfig
from infercheck.results.metrics import LATENCIES, SCALARS
from infercheck.results.notice_codes import NoticeCode
from infercheck.results.outcomes import Outcome


def page():
    lines = ["# Reference", "", "Generated from the definitions by `python -m tests.reference`."]
    lines += ["", "## Commands"]
    for name, command in typer.main.get_command(app).commands.items():
        lines += ["", f"### {name}", "", " ".join(command.help.partition("\n\n")[0].split())]
        lines += _table(["Flag", "Meaning"], map(_flag, command.params))
    for title, model in (("Scenario keys", Scenario), ("Keys of the probe's config", ProbeConfig)):
        lines += ["", f"## {title}"]
        for path, section in _sections(schema_for_editors(model)):
            lines += ["", f"### {f'`{path}`' if path else 'At the top'}"]
            lines += _table(["Key", "Default", "Meaning"], (_key(*each) for each in section["properties"].items()))
    lines += ["", "## Figures that a gate can name", ""]
    lines += [f"Latencies, with `.mean`, `.max`, `.count` or a percentile such as `.p99.9`: {_codes(LATENCIES)}."]
    by_unit = {unit: [name for name in SCALARS if SCALARS[name] == unit] for unit in SCALARS.values()}
    lines += _table(["Unit", "Figures"], ([f"`{unit}`", _codes(names)] for unit, names in by_unit.items()))
    for title, codes in (("How a request can end", Outcome), ("Codes of problems and warnings", NoticeCode)):
        lines += ["", f"## {title}"]
        lines += _table(["Code", "Meaning"], ([f"`{code}`", text] for code, text in descriptions(codes).items()))
    return "\n".join([*lines, ""])


def descriptions(codes):
    """The string that follows each member of an enum."""
    body = ast.parse(inspect.getsource(codes)).body[0].body
    pairs = ((member, after) for member, after in pairwise([*body, None]) if isinstance(member, ast.Assign))
    return {member.value.value: after.value.value if isinstance(after, ast.Expr) else "" for member, after in pairs}


def _flag(parameter):
    names = [each for each in parameter.opts if each.startswith("-")]
    value = "" if getattr(parameter, "is_flag", False) else parameter.metavar or ""
    text = parameter.help or ""
    if parameter.envvar:
        text += f" Also read from `{parameter.envvar}`."
    if parameter.default and getattr(parameter, "show_default", False) and "default" not in text.lower():
        text += f" Default: `{parameter.default}`."
    return [f"`{' '.join(filter(None, (', '.join(names), value))) or parameter.name.upper()}`", text]


def _sections(schema):
    """Each section once, under the shortest path that leads to it."""
    pending, seen = [("", schema)], set()
    for path, section in pending:
        yield path, section
        for key, value in section["properties"].items():
            for name in _references(value, schema["$defs"]):
                if name not in seen:
                    seen.add(name)
                    inner = f"{path}.{key}".lstrip(".")
                    pending.append((f"{inner}[]" if inner in dict(pending) else inner, schema["$defs"][name]))


def _references(node, definitions):
    if isinstance(node, dict) and "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        yield from [name] if "properties" in definitions[name] else _references(definitions[name], definitions)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _references(child, definitions)


def _key(name, schema):
    default = schema.get("default")
    is_shown = default not in (None, "") and not isinstance(default, dict | list)
    return [f"`{name}`", f"`{json.dumps(default).strip(chr(34))}`" if is_shown else "", schema.get("description", "")]


def _codes(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(header, rows):
    rows = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    return ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))] if rows else []


if __name__ == "__main__":
    print(page(), end="")
