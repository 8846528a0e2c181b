"""Request validation.

A shape is a type, a rule made by a function below, or a dict of shapes. In a dict, `name` is required, `name?` may be
absent or null, and `name~` is also a parameter that a server with `refuses_optional` turns down.
"""

import math

from tests.mock.messages import Refusal

TYPE_NAMES = {str: "a string", bool: "a boolean", dict: "an object", list: "a list", object: "a value"}


def read(request, shape):
    """The request's body without its nulls, once it has the shape."""
    media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media != "application/json" and "inference-header-content-length" not in request.headers:
        raise Refusal(415, "Expected request with `Content-Type: application/json`", "media")
    if request.problem and not request.json:
        raise request.problem
    return check(request.json, shape, "body", request.engine)


def check(value, shape, where, engine):
    if isinstance(shape, dict):
        return _check_object(value, shape, where, engine)
    if not isinstance(shape, type):
        return shape(value, where, engine)
    require(isinstance(value, shape), where, f"must be {TYPE_NAMES[shape]}")
    return value


def _check_object(value, shape, where, engine):
    require(isinstance(value, dict), where, "must be an object")
    result = {name: item for name, item in value.items() if item is not None}
    for key, inner in shape.items():
        name = key.rstrip("?~")
        if name not in result:
            require(name != key, f"{where}.{name}", "is required")
        elif key.endswith("~") and engine.refuses_optional:
            raise Refusal(400, f"Unsupported parameter: '{name}' is not supported with this model.")
        else:
            result[name] = check(result[name], inner, f"{where}.{name}", engine)
    return result


def require(condition, where, complaint):
    if not condition:
        raise Refusal(400, f"{where} {complaint}", "schema")


def rule(test, complaint):
    def apply(value, where, engine):
        require(test(value), where, complaint)
        return value

    return apply


def integer(low=-(2**63), high=2**63 - 1):
    return rule(lambda value: type(value) is int and low <= value <= high, f"must be an integer from {low} to {high}")


def number(low=-3e38, high=3e38):
    return rule(
        lambda value: type(value) in (int, float) and low <= value <= high, f"must be a number from {low:g} to {high:g}"
    )


def one_of(*values):
    return rule(lambda value: value in values, f"must be one of {', '.join(map(str, values))}")


def list_of(shape, least=1, most=math.inf):
    def apply(value, where, engine):
        require(isinstance(value, list), where, "must be a list")
        require(len(value) >= least, where, f"must have at least {least} items")
        require(len(value) <= most, where, f"must have at most {most} items")
        return [check(item, shape, f"{where}.{index}", engine) for index, item in enumerate(value)]

    return apply


def map_of(shape):
    def apply(value, where, engine):
        require(isinstance(value, dict), where, "must be an object")
        return {name: check(item, shape, f"{where}.{name}", engine) for name, item in value.items()}

    return apply


def either(*shapes):
    def apply(value, where, engine):
        for shape in shapes[:-1]:
            try:
                return check(value, shape, where, engine)
            except Refusal:
                continue
        return check(value, shapes[-1], where, engine)

    return apply


def closed(shape):
    """Also refuses fields that the shape does not name."""

    def apply(value, where, engine):
        result = check(value, shape, where, engine)
        unknown = value.keys() - {key.rstrip("?~") for key in shape}
        require(not unknown, where, f"has unknown field(s) {sorted(unknown)}")
        return result

    return apply


def by_type(**shapes):
    """An object whose `type` field picks its shape."""

    def apply(value, where, engine):
        check(value, {"type": one_of(*shapes)}, where, engine)
        return check(value, shapes[value["type"]], where, engine)

    return apply


def as_list(value):
    return value if isinstance(value, list) else [value]


TEXT = rule(lambda value: isinstance(value, str) and value.strip(), "must be a string that is not empty")
TEXTS = either(TEXT, list_of(TEXT, most=2048))
CAP = integer(1, 2**31 - 1)
STOPS = list_of(rule(lambda value: isinstance(value, str) and value, "must be a string that is not empty"), 0, 4)
SAMPLING = {"temperature~": number(0, 2), "top_p~": number(1e-9, 1), "top_k~": integer(-1), "seed~": integer()}
