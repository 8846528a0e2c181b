"""Sets a finding's text for a page. The text may come from a server, so all of it is escaped."""

import re

from markupsafe import Markup, escape

_CODE = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
# A string (perhaps cut off), an array of plain values, an empty object, a punctuation mark, or a bare word.
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.?)*"?|\[[^][{}"]*(?:\]|$)|\{\}|[][{},:]|[^][{},:"\s]+')
_DEEPEST = 12


def with_code(text: str) -> Markup:
    """Text between backticks becomes code."""
    parts = _CODE.split(text)
    return Markup().join(Markup("<code>%s</code>") % part if i % 2 else escape(part) for i, part in enumerate(parts))


def indented_json(body: str) -> str:
    """Changes only the white space between tokens, because a body may be cut short, or malformed on purpose."""
    if not re.match(r'\{\s*"|\[\s*[{["]', body):
        return body
    lines, depth = [""], 0

    def start_line() -> None:
        lines.append("  " * min(depth, _DEEPEST))

    for token in _JSON_TOKEN.findall(body):
        if token in ("}", "]"):
            depth = max(depth - 1, 0)
            start_line()
        elif lines[-1].strip() and token not in (",", ":") and not lines[-1].endswith(" "):
            # Another document follows, as in NDJSON.
            start_line()
        lines[-1] += ": " if token == ":" else token
        depth += token in ("{", "[")
        if token in ("{", "[", ","):
            start_line()
    return "\n".join(line for line in lines if line.strip())
