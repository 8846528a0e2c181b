"""Has the user's secret headers and fields masked in every output."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from infercheck.inputs.secret_names import is_credential_header, looks_like_a_key, secret_fields
from infercheck.results.redaction import keep_private, keep_secret

_PART_OF_A_VALUE = re.compile(r"""(?:([^\s;,="]+)=(?!=|$))?"?([^\s;,"]+)""")


def keep_fields_secret(node: Any) -> None:
    for name, value in secret_fields(node):
        keep_value_secret(name, value)


def keep_value_secret(name: str, value: str) -> None:
    """Masks a secret header or field in every output, and also its parts, since a server may echo just one."""
    keep = keep_secret if is_credential_header(name, value) or looks_like_a_key(value) else keep_private
    keep(value)
    for part_name, part in _PART_OF_A_VALUE.findall(value):
        is_credential = is_credential_header("cookie", f"{part_name}=") if part_name else value.endswith(f" {part}")
        for spelling in (part, unquote(part)):
            (keep if is_credential else keep_private)(spelling)
    if value.lower().startswith("basic "):
        with suppress(ValueError):
            keep_secret(b64decode(value[6:].strip()).decode().partition(":")[2])
    elif password := re.match(r"\w+://[^/:]*:([^/]+)@", value):
        keep_secret(password[1])
