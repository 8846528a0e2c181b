"""`${NAME}` and `${NAME:-default}`, read from the environment. `$${` stands for a literal `${`."""

import os
import re

VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}\n]*))?\}")


def expand(text: str) -> str:
    """Raises ValueError for a variable that is unset and has no default."""
    if re.search(r"\$\{[A-Za-z_]", VARIABLE.sub("", text)):
        raise ValueError("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
    return VARIABLE.sub(_value, text)


def _value(match: re.Match[str]) -> str:
    name, default = match["name"], match["default"]
    if name is None:
        return "${"
    value = os.environ.get(name)
    if not value and default is not None:
        return default
    if value is None:
        raise ValueError(f"the environment variable {name} is not set; set it, or write ${{{name}:-default}}")
    return value
