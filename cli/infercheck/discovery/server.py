"""What discovery found out about a server and its models."""

from dataclasses import dataclass, field

from infercheck.errors import CouldNotTell, InputError, NotReady, did_you_mean
from infercheck.protocols.core.exchange import Exchange, Request
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.request_spec import Model
from infercheck.results.redaction import excerpt
from infercheck.transport.endpoint import Endpoint

WAIT_HINT = "If it is still starting, add --wait 5m. Otherwise read the server's log."
UNIDENTIFIED = "unidentified"
"""The kind of a server that has shown nothing of itself yet."""
_SELF_HOSTED = (
    *("vllm", "sglang", "tgi", "tei", "llama.cpp", "dynamo"),
    *("kserve", "triton", "inference-protocol", "caikit", "tgis"),
)


@dataclass(frozen=True)
class ContextLimit:
    tokens: int
    source: str
    prompt_tokens: int | None = None
    """Set where the prompt alone has a lower limit than the whole context."""

    @property
    def for_prompt(self) -> int:
        return self.prompt_tokens or self.tokens


@dataclass
class ListedModel:
    model: Model
    listings: set[str]
    """The kinds of model list that it appears in; see `Protocol.listing`."""
    limit: ContextLimit | None = None
    loaded: bool | None = None
    """False if a request would load it, and might evict another."""
    metadata: Exchange | None = None
    """The request for its tensor metadata, where the server has such a route."""
    base_model: str | None = None
    """Set for an adapter, such as a LoRA. Another name for the same model has none."""
    protocols: set[str] = field(default_factory=set)
    """The names of those that a gateway says the model has. Empty if it does not say."""

    def advertises(self, protocol: Protocol) -> bool:
        return protocol.listing in self.listings


@dataclass
class Server:
    endpoint: Endpoint
    """With the URL cut back to the server's root."""
    kind: str
    version: str | None = None
    models: list[ListedModel] = field(default_factory=list)
    ready: bool | None = None
    health: Request | None = None
    named_in_url: str | None = None
    """The model, if the URL as typed was one of its routes."""
    hint: str | None = None
    """What to advise if no route answers."""
    is_gateway: bool = False

    @property
    def may_bill(self) -> bool:
        """A gateway may stand before a paid API, even on this machine and without a key. So may Ollama."""
        if self.kind == "ollama":
            is_hosted = self.endpoint.address[0].endswith("ollama.com")
            return is_hosted or any(listed.model.name.endswith(("-cloud", ":cloud")) for listed in self.models)
        return self.kind not in _SELF_HOSTED

    def record_answer(self, protocol: Protocol) -> None:
        """A server that lists nothing is known only by what it answers."""
        if self.kind == UNIDENTIFIED:
            self.kind = "openai-compatible" if protocol.listing == "openai" else protocol.name

    def lists(self, name: str) -> bool:
        return any(listed.model.name in (name, f"{name}:latest") for listed in self.models)

    def unlisted(self, name: str) -> ListedModel:
        """A model that may answer although it is not listed, such as a gateway's alias."""
        like = next((listed for listed in self.models if "openai" in listed.listings), self.models[0])
        return ListedModel(Model(name, like.model.api_root, dialect=like.model.dialect), like.listings & {"openai"})

    def find(self, name: str) -> ListedModel:
        for spelling in (name, f"{name}:latest"):
            for listed in self.models:
                if listed.model.name == spelling:
                    return listed
        raise self.no_such_model(name)

    def no_such_model(self, name: str) -> "NoSuchModel":
        names = [excerpt(listed.model.name, 80) for listed in self.models]
        hint = did_you_mean(name, names) or f"It lists: {', '.join(names[:10]) or 'none'}."
        return NoSuchModel(f"{self.endpoint.url} has no model named {name!r}", hint)

    def candidates(self) -> list[ListedModel]:
        """The models to use when the user names none. Unloaded ones are left out: loading one may evict another."""
        if self.named_in_url:
            return [self.find(self.named_in_url)]
        callable_now = [listed for listed in self.models if listed.loaded is not False]
        if not callable_now and len(self.models) > 1:
            names = ", ".join(excerpt(listed.model.name, 80) for listed in self.models[:10])
            raise CouldNotTell("no model is loaded, and none was named", f"Choose one with --model: {names}.")
        return callable_now or self.models


class NoSuchModel(InputError):
    pass


class KeyRefused(CouldNotTell):
    pass


class Unready(NotReady):
    def __init__(self, message: str, endpoint: Endpoint, exchange: Exchange) -> None:
        super().__init__(message, WAIT_HINT)
        self.endpoint = endpoint
        self.exchange = exchange
