"""Fills a profile's templates with our own words, at the client's real size or with every text cut to a sentence.

`$task`, `$id`, `$image`, `$image_url`     the user's request, a session id, and a picture
`{$text: BYTES, place: NAME}`              prose of that size, at a place that is checked for reaching the model
`$task_tools`                              in a list: the tools that the task needs
`{$tools: N, bytes: BYTES, place: NAME}`   in a list: that many other tools, or one at the short size
`$name`, `$description`, `$schema`         in the template of a tool
`$call_id`, `$result`                      in the template of a tool result
`{$with: $schema, KEY: VALUE}`             a placeholder's object with more keys
"""

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from infercheck.probe.cases.conversations import TOOL_DESCRIPTION, Fill
from infercheck.probe.cases.filler import filler
from infercheck.probe.cases.images import plain_image
from infercheck.probe.cases.tool_definitions import CLOCK, WEATHER
from infercheck.probe.profiles.profile import Usage
from infercheck.protocols.core.conversation import Tool

TASKS = (
    "Call get_weather to find the weather in Oslo and in Lima.",
    "What is the weather in Rome and in Tokyo? Use get_weather.",
)
"""A defect that a model could cause by itself must show on both wordings."""
TASK_TOOLS = tuple(
    replace(tool, schema={"required": [], **(tool.schema or {}), "additionalProperties": False})
    for tool in (WEATHER, CLOCK)
)

_SESSION_ID = "0b6f3c1e-5d2a-4e87-9c41-7a8e2f5d6b30"
_BYTES_PER_WORD = 5.1
_SCHEMA_OF_OTHER_TOOLS = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "maxLength": 400},
        "lines": {"type": "integer", "minimum": 1, "maximum": 9007199254740991, "default": 50},
    },
    "required": ["path"],
    "additionalProperties": False,
}


def plain_sentence(place: str) -> str:
    return "Be brief."


@dataclass(frozen=True)
class Wording:
    usage: Usage
    task: str = TASKS[0]
    fill: Fill = plain_sentence
    """Gives the words that end the text at each place."""
    is_real_size: bool = False
    values: Mapping[str, Any] = field(default_factory=dict)

    def filled(self, template: Any, **values: Any) -> Any:
        return replace(self, values={f"${name}": value for name, value in values.items()})._filled(template)

    def _filled(self, node: Any) -> Any:
        if isinstance(node, list | tuple):
            return [item for each in node for item in self._items(each)]
        if not isinstance(node, dict):
            return self._value(node) if isinstance(node, str) and node.startswith("$") else node
        if "$text" in node:
            return self._text(node["$text"], self.fill(node["place"]))
        fields = {key: self._filled(value) for key, value in node.items()}
        return fields.pop("$with") | fields if "$with" in fields else fields

    def _value(self, name: str) -> Any:
        if name in ("$image", "$image_url"):
            return ("data:image/png;base64," if name == "$image_url" else "") + _image()
        return {"$task": self.task, "$id": _SESSION_ID, **self.values}[name]

    def _items(self, node: Any) -> Iterator[Any]:
        if node == "$task_tools":
            first, *others = TASK_TOOLS
            yield self._tool(replace(first, description=f"{first.description} {self.fill(TOOL_DESCRIPTION)}"))
            yield from map(self._tool, others)
        elif isinstance(node, dict) and "$tools" in node:
            count = node["$tools"]
            size = node["bytes"] // count - len(json.dumps(self._tool(Tool("", "", _SCHEMA_OF_OTHER_TOOLS))))
            for number in range(1 if self.is_real_size else count, count + 1):
                text = self._text(size - number, self.fill(node["place"]))
                # The size tells the groups of one request apart, so that no two tools share a name.
                yield self._tool(Tool(f"workspace_{node['bytes']}_{number}", text, _SCHEMA_OF_OTHER_TOOLS))
        else:
            yield self._filled(node)

    def _tool(self, tool: Tool) -> Any:
        return self.filled(self.usage.tool, name=tool.name, description=tool.description, schema=tool.schema)

    def _text(self, size: int, ending: str) -> str:
        return f"{filler(int(size / _BYTES_PER_WORD), seed=size)} {ending}".strip() if self.is_real_size else ending


@cache
def _image() -> str:
    return base64.b64encode(plain_image("green", (64, 64))).decode()
