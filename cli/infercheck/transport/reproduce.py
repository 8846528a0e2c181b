"""A shell command that repeats a request. Credentials appear only as environment variables."""

import base64
import gzip
import json
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from infercheck.inputs.secret_names import is_secret_header, query_parameters, secret_variable
from infercheck.protocols.core.exchange import Request
from infercheck.protocols.core.forms import Upload, form_fields
from infercheck.results.redaction import redact
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.grpc import proto_files

KEY_VARIABLE = "INFERCHECK_API_KEY"

_REPEATED_WORD = re.compile(r"( [a-z]{1,20}| )\1{23,}+")
_LONGEST_INLINE = 4000
_UNSAFE = re.compile(r"[^\w ./-]", re.ASCII)
_LONGEST_READABLE = 700
"""A longer body is saved in a file, if there is somewhere to save it."""

SaveBody = Callable[[bytes, str], Path | None]
"""Saves a body in a file with the given suffix, and returns its path. None if it could not."""


def curl_line(
    endpoint: Endpoint,
    request: Request,
    key_variable: str | None = KEY_VARIABLE,
    flags: str = "",
    save: SaveBody | None = None,
) -> str:
    """With no `key_variable` the key is written out, which is for a made-up one."""
    words = ["curl", "-siSN" if request.stream else "-siS", *flags.split(), *_curl_tls_flags(endpoint)]
    if "[" in endpoint.url:
        words.append("-g")
    words.append(_url(endpoint, request))
    for header in header_words(endpoint, request, key_variable):
        # curl writes a form's content type itself, with a boundary of its own.
        if not (request.is_form and header.startswith("'content-type:")):
            words += ["-H", header]
    if request.is_form:
        source, fields = _form_words(endpoint, request, save)
        return source + _with_variables(endpoint, " ".join(words + fields))
    if request.body is None:
        return " ".join(words + (["-X", request.method] if request.method != "GET" else []))
    source, body = body_words(endpoint, request, save)
    return source + " ".join([*words, "--data-binary", body or "@-"])


def header_words(endpoint: Endpoint, request: Request, key_variable: str | None = KEY_VARIABLE) -> Iterator[str]:
    for name, value in endpoint.headers_for(request).items():
        if name in endpoint.headers and is_secret_header(name, value):
            yield shlex.quote(f"{name}: ") + _variable(name)
        elif endpoint.api_key and key_variable and name in ("authorization", request.key_header):
            yield f'"{name}: {"Bearer " if name == "authorization" else ""}${key_variable}"'
        elif name != "user-agent" or name in endpoint.headers or name in request.headers:
            yield shlex.quote(f"{name}: {value}")


def body_words(endpoint: Endpoint, request: Request, save: SaveBody | None = None) -> tuple[str, str | None]:
    """A short body as ("", one word); any other as (a pipeline that writes it, None).

    An argument cannot hold a NUL or more than 128 kB, so those go through standard input.
    """
    content = (
        request.body if isinstance(request.body, bytes) else json.dumps(request.body, separators=(",", ":")).encode()
    )
    origin, filling = endpoint.marked(request).private, ""
    command = origin and origin.body_command
    for value, name in endpoint.body_secrets.items():
        if (written := json.dumps(value).encode()) in content:
            content = content.replace(written, f'"{_placeholder(name)}"'.encode())
            if origin is None or (command and value in command):
                command = command and command.replace(value, _placeholder(name))
                filling += f'sed "s|{_placeholder(name)}|${secret_variable(name)}|g" | '
    if origin:
        unknown = f'cat "${{REQUEST_BODY:?name a file that holds the request of {_UNSAFE.sub("_", str(origin))}}}"'
        return f"{command or unknown} | {filling}", None
    source, word = _literal_words(content, save)
    return (source + filling, None) if word is None else ("", _with_variables(endpoint, word))


def _placeholder(name: str) -> str:
    """Its brackets make the shell word around it a quoted one."""
    return f"<{secret_variable(name)}>"


def _with_variables(endpoint: Endpoint, quoted_words: str) -> str:
    for name in endpoint.body_secrets.values():
        quoted_words = quoted_words.replace(_placeholder(name), f"'{_variable(name)}'")
    return quoted_words


def _literal_words(content: bytes, save: SaveBody | None) -> tuple[str, str | None]:
    text = content.decode(errors="replace")
    if text.isascii() and (text.isprintable() or not text) and not (save and ";base64," in text):
        longest = _LONGEST_READABLE if save else _LONGEST_INLINE
        if not _REPEATED_WORD.search(text) and len(text) <= longest:
            return "", shlex.quote(text)
        if len(built := _built_in_shell(text)) <= longest:
            return f"printf %s {built} | ", None
    return _pipeline(content, ".json" if text.startswith(("{", "[")) else ".bin", save), None


def _pipeline(content: bytes, suffix: str, save: SaveBody | None) -> str:
    if save and (path := save(content, suffix)):
        return f"cat {shlex.quote(str(path))} | "
    # Once it is packed, no later masking could find a key in it.
    content = redact(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return f"echo {base64.b64encode(gzip.compress(content, mtime=0)).decode()} | base64 -d | gunzip | "


def _form_words(endpoint: Endpoint, request: Request, save: SaveBody | None) -> tuple[str, list[str]]:
    """A pipeline that writes the form's one file, and the arguments for its fields."""
    source, words = "", []
    for name, value in form_fields(request.body):
        if isinstance(value, Upload):
            source = _pipeline(value.data, PurePath(value.filename).suffix or ".bin", save)
            words += ["-F", shlex.quote(f"{name}=@-;filename={value.filename};type={value.media_type}")]
        else:
            value = _placeholder(endpoint.body_secrets[value]) if value in endpoint.body_secrets else value
            # With -F, a value that begins with @ or < would name a local file.
            words += ["--form-string", shlex.quote(f"{name}={value}")]
    return source, words


def _built_in_shell(text: str) -> str:
    parts, position = [], 0
    for run in _REPEATED_WORD.finditer(text):
        repeats = len(run[0]) // len(run[1])
        parts += [shlex.quote(text[position : run.start()]), f"\"$(printf '{run[1]}%.0s' $(seq {repeats}))\""]
        position = run.end()
    return "".join(parts) + shlex.quote(text[position:])


def _url(endpoint: Endpoint, request: Request) -> str:
    word = shlex.quote(endpoint.url + request.path)
    for position, parameter in enumerate(query_parameters(endpoint.query)):
        separator = "&" if position or "?" in request.path else "?"
        word += shlex.quote(separator + (parameter.prefix if parameter.is_secret else parameter.text))
        word += _variable(parameter.name) if parameter.is_secret else ""
    return word


def _variable(name: str) -> str:
    return f'"${secret_variable(name)}"'


def _curl_tls_flags(endpoint: Endpoint) -> Iterator[str]:
    if not endpoint.uses_tls:
        return
    tls = endpoint.tls
    if tls.insecure:
        yield "-k"
    for flag, file in (("--cacert", tls.ca_bundle), ("--cert", tls.client_cert), ("--key", tls.client_key)):
        if file:
            yield f"{flag} {shlex.quote(str(file))}"


def grpcurl_line(
    endpoint: Endpoint, request: Request, key_variable: str | None = KEY_VARIABLE, save: SaveBody | None = None
) -> str:
    """With no `key_variable` the key is written out, which is for a made-up one."""
    words = ["grpcurl", *_grpcurl_tls_flags(endpoint)]
    if proto := proto_files.BY_SERVICE.get(proto_files.service_of(request.path)):
        words += ['-import-path "$(infercheck protos)" -proto', proto]
    headers = dict(endpoint.headers)
    if authority := headers.pop("host", None):
        words += ["-authority", shlex.quote(authority)]
    for header in header_words(replace(endpoint, headers=headers), request, key_variable):
        words += ["-H", header]
    source, body = body_words(endpoint, request, save)
    return source + " ".join(
        [*words, "-d", body or "@", shlex.quote(endpoint.host_and_port), shlex.quote(request.path[1:])]
    )


def _grpcurl_tls_flags(endpoint: Endpoint) -> Iterator[str]:
    if not endpoint.uses_tls:
        yield "-plaintext"
        return
    tls = endpoint.tls
    if tls.insecure:
        yield "-insecure"
    key = tls.client_cert and (tls.client_key or tls.client_cert)
    for flag, file in (("-cacert", tls.ca_bundle), ("-cert", tls.client_cert), ("-key", key)):
        if file:
            yield f"{flag} {shlex.quote(str(file))}"
