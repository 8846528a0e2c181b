"""The toy model: what it says, and how it embeds. One whitespace-separated word is one token."""

import json
import math
import random
import re
import zlib

from tests.mock.messages import Refusal

WORDS = re.findall(
    r"\w+",
    """river stone morning garden window silver market winter candle forest bridge yellow paper engine harbour meadow
    lantern copper valley thunder basket orchard pencil island marble curtain saddle pepper velvet anchor feather mirror
    ladder blanket compass walnut chimney ribbon glacier tunnel barley kettle pillow canyon timber violet hammer sparrow
    cellar button desert needle planet carpet temple bottle meteor jacket fountain magnet cactus parcel violin wagon""",
)
CAPITALS = {"france": "Paris", "japan": "Tokyo", "italy": "Rome", "germany": "Berlin", "spain": "Madrid"}
DIMENSIONS = 16
SCALARS = {"string": "river stone", "integer": 7, "number": 7.5, "boolean": True, "null": None}


def tokens(text):
    """Pieces that join back into the text."""
    return re.findall(r"\s*\S+", text)


def ramble(seed, count):
    chance = random.Random(zlib.crc32(seed.encode()))
    words = []
    while len(words) < count:
        words += chance.sample(WORDS, len(WORDS))
    return [f" {word}" for word in words[:count]]


def obey(prompt):
    """The answer to a prompt simple enough to follow, or None."""
    if "repeat" in prompt.lower() and ":" in prompt:
        return prompt.rpartition(":")[2].strip() or None
    if asked := re.findall(r"what is the ([\w ]+)\?", prompt.lower()):
        told = re.findall(rf"{asked[-1]} is (\w+)", prompt, re.IGNORECASE)
        if told:
            return told[-1]
    return next((city for country, city in CAPITALS.items() if f"capital of {country}" in prompt.lower()), None)


def mentions(prompt, tool_name):
    return any(len(word) > 3 and word in prompt.lower() for word in [tool_name.lower(), *tool_name.lower().split("_")])


def json_text(schema):
    try:
        return json.dumps(_instance(schema, schema, 0), ensure_ascii=False)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Refusal(400, "The JSON schema is invalid or not supported") from error


def _instance(schema, root, depth):
    if depth > 8:
        raise ValueError("recursive")
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _instance(target, root, depth + 1)
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _instance(options[0], root, depth + 1)
    kind = schema.get("type", "object")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        properties = schema.get("properties", {"answer": {"type": "string"}})
        return {name: _instance(inner, root, depth + 1) for name, inner in properties.items()}
    if kind == "array":
        return [_instance(schema.get("items", {}), root, depth + 1)] * min(schema.get("minItems", 1), 100)
    if kind == "string":
        return SCALARS[kind][: schema.get("maxLength")]
    return schema.get("minimum", schema.get("maximum", SCALARS[kind]))


def vector(text, dimensions=DIMENSIONS):
    """A unit vector; texts that share words lie close together."""
    totals = [0.01] * dimensions
    for word in set(re.findall(r"\w+", text.lower())) | {text}:
        chance = random.Random(zlib.crc32(word.encode()))
        totals = [total + chance.uniform(-1, 1) for total in totals]
    length = math.hypot(*totals)
    return [total / length for total in totals]


def relevance(query, document):
    """Between 0 and 1, higher for more shared words."""
    asked, found = (set(re.findall(r"\w+", text.lower())) for text in (query, document))
    return 0.05 + 0.9 * len(asked & found) / max(len(asked | found), 1) + zlib.crc32(document.encode()) % 1000 / 1e6


def probabilities(seed, count):
    chance = random.Random(zlib.crc32(seed.encode()))
    weights = [chance.uniform(0.1, 1) for _ in range(count)]
    return [weight / sum(weights) for weight in weights]
