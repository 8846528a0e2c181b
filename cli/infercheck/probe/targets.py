"""Joins the command line and the config file into the targets of a probe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infercheck.errors import InputError, NotReady
from infercheck.inputs.inference_services import ListedTarget
from infercheck.inputs.json_file import read_json
from infercheck.inputs.secret_names import secret_fields
from infercheck.inputs.text_file import read_text
from infercheck.inputs.traffic.own_file import OwnFile, read_own_file
from infercheck.probe.config import ProbeConfig, TargetConfig
from infercheck.probe.expectation import Expectation, NamedKey
from infercheck.probe.settings import ProbeTarget
from infercheck.protocols.core.exchange import Origin
from infercheck.protocols.core.fields import merged
from infercheck.protocols.core.own_text import OwnText
from infercheck.results.redaction import keep_secret
from infercheck.transport.endpoint import Endpoint, Tls
from infercheck.transport.masking import keep_fields_secret
from infercheck.transport.renewed_key import ChangingKey

_LARGEST_TEXT_MIB = 16


@dataclass(frozen=True)
class TargetDefaults:
    """From the command line, for every target that the config file does not give its own."""

    api_key: str | ChangingKey | None = field(default=None, repr=False)
    forbidden_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    tls: Tls = field(default_factory=Tls)
    timeout_s: float = 30.0
    models: Sequence[str] = ()
    input_file: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    save_replies: bool = False


def gather_targets(
    urls: Sequence[str],
    config: ProbeConfig,
    defaults: TargetDefaults,
    listed: Sequence[ListedTarget] = (),
    waits: bool = False,
) -> list[ProbeTarget]:
    """With `waits`, a listed service that is not ready yet is probed all the same."""
    configured = {Endpoint.parse(each.url).url: each for each in config.targets}
    chosen = [*map(ListedTarget, dict.fromkeys(urls)), *listed] or [ListedTarget(each.url) for each in config.targets]
    if not chosen:
        raise InputError("no URL to probe", "Give one, as in: infercheck probe localhost:8000")
    expectations = [_with_input(each, number, defaults.save_replies) for number, each in enumerate(config.expect, 1)]
    known = {*configured, *(Endpoint.parse(each.url).url for each in chosen if each.url is not None)}
    for url in (Endpoint.parse(each.url).url for each in expectations if each.url):
        if url not in known:
            raise InputError(f"an expectation names {url}, which is not a target", "Add it under `targets`.")

    files = dict.fromkeys(filter(None, (defaults.input_file, *(each.input_file for each in config.targets))))
    if defaults.columns and not files:
        raise InputError("--column needs --input")
    own_files = {path: read_own_file(path, defaults.columns, not defaults.save_replies) for path in files}

    def target_of(entry: ListedTarget) -> ProbeTarget:
        if entry.url is None:
            return ProbeTarget(Endpoint(""), name=entry.name, obstacle=entry.obstacle)
        own = configured.get(Endpoint.parse(entry.url).url) or TargetConfig(url=entry.url)
        path = own.input_file or defaults.input_file
        target = _target(entry.url, own, defaults, expectations, own_files[path] if path else None)
        obstacle = None if waits and isinstance(entry.obstacle, NotReady) else entry.obstacle
        models = (entry.model,) if entry.model else target.models
        return replace(target, name=entry.name, models=models, obstacle=obstacle, must_use_own_file=len(chosen) == 1)

    return [target_of(entry) for entry in chosen]


def _target(
    url: str, own: TargetConfig, defaults: TargetDefaults, expectations: list[Expectation], file: OwnFile | None
) -> ProbeTarget:
    headers = {**defaults.headers, **own.headers}
    key = defaults.api_key if own.api_key is None else own.api_key
    endpoint = Endpoint.parse(url, key, headers, defaults.tls, defaults.timeout_s)
    forbidden_key = _secret(own.forbidden_key or defaults.forbidden_key)
    mine = [each for each in expectations if not each.url or Endpoint.parse(each.url).url == endpoint.url]
    extra = merged(defaults.extra, own.extra)
    if "stream" in extra:
        raise InputError("`extra` cannot set `stream`", "The probe sends both streamed and unstreamed requests.")
    sample = file.sample if file else None
    given = [extra, sample, own.template and own.template.body, *(each.input for each in mine)]
    keep_fields_secret(given)
    own_texts = [each.own_text for each in mine if each.own_text]
    if file and sample is not None and not defaults.save_replies:
        own_texts.append(OwnText.of_sample(sample, file.path))
    endpoint = replace(endpoint, own_texts=tuple(own_texts))
    return ProbeTarget(
        replace(endpoint, body_secrets={value: name for name, value in secret_fields(given)}),
        tuple(own.models or defaults.models),
        sample,
        forbidden_key,
        tuple(mine),
        template=own.template,
        extra=extra,
        own_file=file,
    )


def _with_input(expectation: Expectation, number: int, is_shown: bool) -> Expectation:
    if expectation.refuses not in tuple(NamedKey):
        _secret(expectation.refuses)
    file, given = expectation.input_file, expectation.input
    is_json = file is not None and file.suffix.lower() == ".json"
    if file:
        given = read_json(file) if is_json else read_text(file, _LARGEST_TEXT_MIB).strip()
    own = OwnText.of(given, Origin("the config", f"expectation {number}"), file if is_json else None)
    return expectation.with_input(given, own if own.texts and not is_shown else None)


def _secret(key: str | None) -> str | None:
    if not key:
        return None
    keep_secret(key)
    if not (key.isascii() and key.isprintable()):
        raise InputError("a key holds a line break or a character outside ASCII")
    return key
