"""Builds a value that fits a JSON schema, from what a text says where it can."""

import math
import re

_FORMATS = {"uri": "http://localhost/a", "date": "2026-01-02", "date-time": "2026-01-02T03:04:05Z", "email": "a@b.test"}
_NUMBER = r"-?\d+(?:\.\d+)?"
_DEEPEST = 4
_NAME = r"(?<=[a-z,:] )[A-Z][a-z]+"


def names_in(text):
    """Capitalized words inside a sentence, which are most often places or people."""
    return list(dict.fromkeys(re.findall(_NAME, text)))


def value_for(schema, text, key="", root=None, depth=0):
    """`key` is the property's name, which says where in the text to look."""
    if not isinstance(schema, dict) or depth > 4 * _DEEPEST:
        return _string({}, text, key)
    root = root or schema

    def inner(part, key=key):
        return value_for(part, text, key, root, depth + 1)

    if isinstance(schema.get("$ref"), str):
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return inner(target)
    if "const" in schema:
        return schema["const"]
    if options := schema.get("enum"):
        return min(options, key=lambda each: f"{text} {each}".lower().index(str(each).lower()))
    if branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return inner(branches[-1 if depth > _DEEPEST else 0])
    kind = schema.get("type") or ("object" if "properties" in schema or not depth else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            properties, required = schema.get("properties") or {}, schema.get("required")
            wanted = [name for name in properties if required is None or name in required or _mentions(text, name)]
            return {name: inner(properties[name], name) for name in wanted}
        case "array":
            count = min(max(schema.get("minItems", 0), depth < _DEEPEST), schema.get("maxItems", math.inf))
            return [inner(schema.get("items"))] * int(count)
        case "integer":
            return int(_number(schema, text, key))
        case "number":
            return _number(schema, text, key)
        case "boolean":
            return not re.search(rf"(?i)\b(no|not|without) {re.escape(key)}|{re.escape(key)}\W+(is )?false", text)
        case "null":
            return None
    return _string(schema, text, key)


def _mentions(text, key):
    return re.search(rf"(?i)\b{re.escape(key)}\b", text)


def _number(schema, text, key):
    key = re.escape(key)
    patterns = (rf"({_NUMBER}) {key}", rf"{key}\W+(?:of |is )?({_NUMBER})", f"({_NUMBER})")
    said = next((found[1] for pattern in patterns if (found := re.search(pattern, text, re.I))), "1")
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf) + 1)
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf) - 1)
    return min(max(float(said) if "." in said else int(said), low), high)


def _string(schema, text, key):
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    key = re.escape(key or "value")
    patterns = (
        rf"""(?i)\b{key}\W*?(?: is|:|=)? ?["'`]([^"'`\n]+)["'`]""",
        rf"(?i)\b{key}(?: is|:| ?=) ?([\w/-]+(?:\.\w+)?)",
        r"""(?<!\w)["'`]([^"'`\n]{1,200})["'`]""",
        f"({_NAME})",
        r"(\w+)\W*$",
    )
    said = next((found[1] for pattern in patterns if (found := re.search(pattern, text))), "none")
    return said.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
