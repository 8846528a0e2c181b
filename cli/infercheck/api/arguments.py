"""Reads the API's arguments. Each takes a natural Python value, or the text that its flag takes."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from infercheck.errors import InputError

if TYPE_CHECKING:
    from infercheck.load.engine.messages import ConnectionFlags
    from infercheck.transport.renewed_key import RenewedKey

PathLike = str | os.PathLike[str]
Names = str | Sequence[str] | None
Time = float | str | timedelta
"""Seconds, or a text such as "1m30s"."""
Headers = Mapping[str, str] | Sequence[str] | str | None
"""A dictionary, or lines such as "Name: value"."""
Extra = Mapping[str, Any] | Sequence[str] | str | None
"""A dictionary, or texts that are each a JSON object or "KEY=VALUE"."""

DEFAULT_WORKER_PORT = 5557
_SHORTEST_WORKER_SECRET = 16

ChoiceT = TypeVar("ChoiceT", bound=str)


def listed(values: Names) -> list[str]:
    return [values] if isinstance(values, str) else list(values or ())


def names(values: Names) -> list[str]:
    """Also splits each value at its commas."""
    return [name.strip() for value in listed(values) for name in value.split(",") if name.strip()]


def path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)


def seconds(name: str, value: Time | None) -> float | None:
    if value is None:
        return None
    from infercheck.inputs.quantities import parse_duration

    try:
        parsed = parse_duration(value.total_seconds() if isinstance(value, timedelta) else value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    if parsed <= 0:
        raise InputError(f"{name} must be longer than 0")
    return parsed


def choice(name: str, value: str, allowed: Sequence[ChoiceT]) -> ChoiceT:
    for each in allowed:
        if str(value).lower() == each:
            return each
    raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")


def whole_number(name: str, value: Any, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0 or (most is not None and value > most):
        allowed = "0 or more" if most is None else f"from 0 to {most}"
        raise InputError(f"{name} must be a whole number, {allowed}, not {value!r}")
    return value


def headers(value: Headers) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {name: str(text) for name, text in value.items()}
    pairs = [line.partition(":") for line in listed(value)]
    if not all(colon for _, colon, _ in pairs):
        raise InputError("a --header has no colon", "Write it as 'Name: value'.")
    return {name: text for name, _, text in pairs}


def extra(value: Extra) -> dict[str, Any]:
    """In KEY=VALUE, a dotted key makes nested objects, and a value that is not JSON is a string."""
    from infercheck.inputs.json_file import parse_json
    from infercheck.protocols.core.fields import merged, with_field
    from infercheck.transport.masking import keep_fields_secret

    fields: dict[str, Any] = dict(value) if isinstance(value, Mapping) else {}
    for text in () if isinstance(value, Mapping) else listed(value):
        name, equals, typed = text.partition("=")
        if text.lstrip().startswith("{"):
            given = parse_json(text, Path("--extra"))
        elif not (equals and name.strip()):
            raise InputError("an --extra is neither KEY=VALUE nor a JSON object", "Example: --extra input_type=query")
        elif re.fullmatch(r'[\[{"].*|true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?', typed.strip(), re.DOTALL):
            given = with_field({}, name.strip(), parse_json(typed, Path("--extra")))
        else:
            given = with_field({}, name.strip(), typed.strip())
        fields = merged(fields, given)
    keep_fields_secret(fields)
    return fields


def key(value: str | None, variable: str = "INFERCHECK_API_KEY") -> str | None:
    """An empty text sends no key, whatever the environment holds."""
    return os.environ.get(variable) or None if value is None else value


@contextmanager
def key_for_run(typed: str | None, file: PathLike | None, command: str | None) -> Iterator["str | RenewedKey | None"]:
    """A file or a command takes precedence over INFERCHECK_API_KEY, and is read again until the block ends."""
    if file is None and command is None:
        yield key(typed)
        return
    from infercheck.transport.key_source import KeyCommand, KeyFile
    from infercheck.transport.renewed_key import RenewedKey

    if (file is not None and command is not None) or (typed and typed != key(None)):
        raise InputError("give only one of --api-key, --api-key-file and --api-key-command")
    with RenewedKey(KeyCommand(command or "") if file is None else KeyFile(Path(file))) as renewed:
        yield renewed


def worker_secret(typed: str | None) -> str:
    from infercheck.results.redaction import keep_secret

    secret = (key(typed, "INFERCHECK_WORKER_SECRET") or "").strip()
    if len(secret) < _SHORTEST_WORKER_SECRET:
        problem = f"has fewer than {_SHORTEST_WORKER_SECRET} characters" if secret else "is not set"
        raise InputError(
            f"a master and its workers on other machines need a shared secret, and INFERCHECK_WORKER_SECRET {problem}",
            "Make one with `openssl rand -hex 32`, and set it to that on each machine. --workers N needs none.",
        )
    keep_secret(secret)
    return secret


def address(typed: str) -> tuple[str, int]:
    match = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+|\*)?(?::(\d{1,5}))?", typed.strip())
    if not match or int(match[2] or 0) > 65535 or (match[1] or "").isdecimal():
        examples = f"Examples: 10.0.0.5, 10.0.0.5:{DEFAULT_WORKER_PORT}, [::1]:6000"
        raise InputError(f"{typed!r} is not an address", examples)
    return match[1] or "127.0.0.1", int(match[2] or DEFAULT_WORKER_PORT)


def connection(
    api_key: "str | RenewedKey | None",
    header: Headers,
    ca_bundle: PathLike | None,
    client_cert: PathLike | None,
    client_key: PathLike | None,
    insecure: bool,
) -> "ConnectionFlags":
    from infercheck.load.engine.messages import ConnectionFlags

    fixed, changing = (api_key, None) if isinstance(api_key, str | None) else (api_key.value, api_key)
    return ConnectionFlags(
        api_key=fixed,
        changing_key=changing,
        headers=headers(header),
        ca_bundle=os.fspath(ca_bundle) if ca_bundle else None,
        client_cert=os.fspath(client_cert) if client_cert else None,
        client_key=os.fspath(client_key) if client_key else None,
        insecure=insecure,
    )


def pairs(given: Mapping[str, Any] | Names, flag: str, example: str) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    split = [setting.partition("=") for setting in listed(given)]
    if not all(key.strip() and equals for key, equals, _ in split):
        raise InputError(f"a {flag} is not KEY=VALUE", f"Example: {flag} {example}")
    return {key.strip(): value.strip() for key, _, value in split}


def columns(given: Mapping[str, str] | Names) -> dict[str, str]:
    if not given:
        return {}
    from infercheck.inputs.traffic.reader import checked_columns

    try:
        return checked_columns(pairs(given, "--column", "time=ts"))
    except ValueError as error:
        raise InputError(f"--column: {error}") from None
