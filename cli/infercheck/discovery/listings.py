"""Reads each kind of model list."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from infercheck.discovery.caikit_models import caikit_models
from infercheck.discovery.pages import Pages, typed_field
from infercheck.discovery.server import ContextLimit, ListedModel
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.request_spec import Model, TensorSpec
from infercheck.protocols.kserve.v2 import BINARY_EXTENSION

MOST_MODELS = 2000
MOST_DESCRIBED = 16
"""Reading a model's tensor metadata takes a request of its own."""

_LIMIT_FIELDS = ("max_model_len", "meta.n_ctx", "max_input_tokens", "context_length", "context_window")
_NATIVE_LISTINGS = {"llama.cpp": "llamacpp", "sglang": "sglang", "tgi": "tgi", "ollama": "ollama"}


def list_models(pages: Pages, kind: str, named: Sequence[str]) -> list[ListedModel]:
    """Every model in any list, and those of `named` that the server describes without listing them."""
    models = {listed.model.name: listed for listed in _openai_models(pages)}
    for listed in _native_models(pages, kind):
        known = models.setdefault(listed.model.name, listed)
        known.listings |= listed.listings
        known.limit, known.loaded = listed.limit or known.limit, listed.loaded
    if kind in _NATIVE_LISTINGS:
        server_limit = _server_wide_limit(pages, kind)
        for listed in models.values():
            listed.listings.add(_NATIVE_LISTINGS[kind])
            listed.limit = server_limit or listed.limit
    if not models or kind in ("kserve", "triton", "inference-protocol"):
        _add_predictive_models(pages, models, named)
    if kind == "kserve" and pages.get("/openai/v1/models").status == 404:
        _mark_unlisted_openai_models(pages, models.values())
    return list(models.values())


def ollama_limit(pages: Pages, name: str) -> ContextLimit | None:
    """Known only while the model is loaded. The figure in /api/show is the trained one, not the one in force."""
    running = [entry for entry in _entries(pages, "/api/ps", "models") if typed_field(entry, "name", str) == name]
    return _limit(running[0], "context_length", "/api/ps") if running else None


def _entries(pages: Pages, path: str, field: str) -> list[Any]:
    return (pages.value(path, field, list) or [])[:MOST_MODELS]


def _limit(document: Any, field: str, path: str) -> ContextLimit | None:
    tokens = typed_field(document, field, int)
    return ContextLimit(tokens, f"{path} {field}") if tokens and tokens > 0 else None


def _openai_root(pages: Pages) -> str | None:
    """Where the server has an OpenAI model list, even an empty one."""
    # In this order, and no further than needed: LiteLLM forwards /openai/... to the vendor.
    roots = ("/v1", "/openai/v1", "")
    return next((root for root in roots if pages.value(f"{root}/models", "data", list) is not None), None)


def _openai_models(pages: Pages) -> Iterator[ListedModel]:
    if (root := _openai_root(pages)) is None:
        return
    path = f"{root}/models"
    for entry in _entries(pages, path, "data"):
        if name := typed_field(entry, "id", str):
            limit = next(filter(None, (_limit(entry, field, path) for field in _LIMIT_FIELDS)), None)
            base_model = parent if (parent := typed_field(entry, "parent", str)) and parent != name else None
            yield ListedModel(
                Model(name, api_root=root, dialect=pages.dialect), {"openai"}, limit, base_model=base_model
            )


def _native_models(pages: Pages, kind: str) -> Iterator[ListedModel]:
    if kind == "ollama":
        running = {typed_field(entry, "name", str) for entry in _entries(pages, "/api/ps", "models")}
        for entry in _entries(pages, "/api/tags", "models"):
            if name := typed_field(entry, "name", str):
                yield ListedModel(Model(name), {"ollama", "openai"}, ollama_limit(pages, name), name in running)
    elif kind in ("tgi", "tei"):
        name = pages.value("/info", "served_model_name", str) or pages.value("/info", "model_id", str) or kind
        yield ListedModel(Model(name), {kind, "openai"}, _limit(pages.document("/info"), "max_input_length", "/info"))
    elif kind == "caikit":
        yield from caikit_models(_entries(pages, "/info/models", "models"))


def _server_wide_limit(pages: Pages, kind: str) -> ContextLimit | None:
    if kind == "llama.cpp":
        return _limit(pages.document("/props"), "default_generation_settings.n_ctx", "/props")
    if kind == "tgi" and (total := _limit(pages.document("/info"), "max_total_tokens", "/info")):
        prompt = pages.value("/info", "max_input_tokens", int) or pages.value("/info", "max_input_length", int)
        return replace(total, prompt_tokens=prompt if prompt and prompt > 0 else None)
    return None


def _add_predictive_models(pages: Pages, models: dict[str, ListedModel], named: Sequence[str]) -> None:
    v1 = [name for name in _entries(pages, "/v1/models", "models") if isinstance(name, str)]
    v2 = [name for name in _entries(pages, "/v2/models", "models") if isinstance(name, str)] or _repository(pages)
    names = list(dict.fromkeys((*v1, *v2, *named)))
    described = sorted(names, key=lambda name: name not in named)[: max(MOST_DESCRIBED, len(named))]
    paths = {name: Protocol.fill("/v2/models/{model}", Model(name)) for name in described}
    pages.get_all(paths.values())
    extensions = extensions_of(pages.document("/v2"))
    root = _openai_root(pages)
    api_root = "/v1" if root is None else root
    for name in names:
        document = pages.document(paths[name]) if name in paths else None
        listings = {"kserve-v2"} if name in v2 or typed_field(document, "name", str) is not None else set()
        if name in v1 or (not v1 and name in named and _has_v1_status(pages, name)):
            listings.add("kserve-v1")
        # KServe puts every model in its V1 and V2 lists, also those that speak only OpenAI's routes.
        if name not in models and listings:
            model = replace(described_model(name, document), extensions=extensions, api_root=api_root)
            models[name] = ListedModel(model, listings)
        if name in models and name in paths:
            models[name].metadata = pages.get(paths[name])


def _mark_unlisted_openai_models(pages: Pages, models: Iterable[ListedModel]) -> None:
    """KServe before 0.13.0 does not list its OpenAI models. They are the ones whose V2 metadata request fails."""
    if pages.get("/openai/v1/completions").status == 405:
        for listed in models:
            listed.model = replace(listed.model, api_root="/openai/v1")
            if listed.metadata and listed.metadata.status == 500:
                listed.listings = {"openai"}


def _has_v1_status(pages: Pages, name: str) -> bool:
    status = pages.document(Protocol.fill("/v1/models/{model}", Model(name)))
    return isinstance(status, dict) and ("ready" in status or "model_version_status" in status)


def _repository(pages: Pages) -> list[str]:
    if not pages.value("/v2", "name", str):
        return []
    # A POST, but a read, and only to a server known to speak V2.
    pages.get("/v2/repository/index", body={"ready": True})
    index = pages.document("/v2/repository/index")
    entries = index[:MOST_MODELS] if isinstance(index, list) else []
    ready = (entry for entry in entries if typed_field(entry, "state", str) in ("READY", None))
    return [name for entry in ready if (name := typed_field(entry, "name", str))]


def extensions_of(about: Any) -> tuple[str, ...]:
    declared = [name for name in typed_field(about, "extensions", list) or () if isinstance(name, str)]
    # KServe reads binary tensors without declaring it; up to 0.13 it could not.
    version = typed_field(about, "version", str) or "0.0"
    if typed_field(about, "name", str) == "kserve" and not re.match(r"0\.(\d|1[0-3])\b", version):
        declared.append(BINARY_EXTENSION)
    return tuple(declared)


def described_model(name: str, metadata: Any) -> Model:
    versions = [version for version in typed_field(metadata, "versions", list) or () if isinstance(version, str)]
    inputs, outputs = (tuple(_tensors(metadata, side)) for side in ("inputs", "outputs"))
    return Model(name, version=versions[-1] if versions else None, inputs=inputs, outputs=outputs)


def _tensors(metadata: Any, side: str) -> Iterator[TensorSpec]:
    for entry in typed_field(metadata, side, list) or ():
        name, datatype = typed_field(entry, "name", str), typed_field(entry, "datatype", str)
        shape = typed_field(entry, "shape", list) or []
        if name and datatype and all(type(size) is int for size in shape):
            yield TensorSpec(name, datatype, tuple(shape))
