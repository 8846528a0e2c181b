"""pyproject.toml declares exactly what the package imports, each with a lower bound for `make test-lowest` to try."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: listed for name, listed in PROJECT["optional-dependencies"].items() if name not in ("dev", "test")}
REQUIREMENTS = [*PROJECT["dependencies"], *(each for listed in EXTRAS.values() for each in listed)]


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages():
    for file in (ROOT / "cli").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_what_is_imported_is_what_is_declared():
    providers = packages_distributions()
    # Only pytest itself loads the code that imports pytest.
    packages = set(imported_packages()) - sys.stdlib_module_names - {"infercheck", "pytest"}
    assert {name_of(providers[package][0]) for package in packages} == set(map(name_of, REQUIREMENTS))


def test_every_requirement_has_a_lower_bound():
    assert [each for each in (*REQUIREMENTS, *PROJECT["optional-dependencies"]["test"]) if ">=" not in each] == []
