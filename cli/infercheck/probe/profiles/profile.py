"""The format of a client profile, and the profiles in `data/`. A new client is one more file there."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec
import yaml

from infercheck.errors import InputError, did_you_mean

Hurt = Literal["breaks", "degraded"]


class _Data(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Reader(_Data, frozen=True):
    """How a client reads the replies of one protocol."""

    needs: dict[str, dict[str, str]] = {}
    """By event type, or `chunk` or `whole`: the fields that it fails without. `readers/needs.py` has the notation."""
    rules: tuple[str, ...] = ()
    """What else it insists on, by the names in its protocol's module under `readers/`."""
    merges: str = ""
    """How it puts a stream's tool calls together, by the names in that module."""
    joins: tuple[str, ...] = ()
    """The fields of chat deltas, besides the text and the arguments, whose repeats it joins into one string."""
    stops_on: tuple[str, ...] = ()
    """If given, it runs tools only after one of these finish reasons."""


class Echo(_Data, frozen=True):
    """How a client sends the model's turn back."""

    style: Literal["verbatim", "rebuilt", "references"] = "rebuilt"
    reasoning: bool = False
    """A rebuilt turn keeps the reasoning."""
    defaults: dict[str, dict[str, Any]] = {}
    """By an item's type or role: the fields that it adds to a streamed turn which lacks them."""


class Usage(_Data, frozen=True):
    """One client on one protocol. `requests.py` describes the `$` placeholders of the templates."""

    body: dict[str, Any]
    tool: dict[str, Any] | None = None
    """The template of one tool. None for a client that offers none."""
    result: dict[str, Any] = {}
    """The template of one tool result."""
    headers: dict[str, str] = {}
    query: str = ""
    streamed: dict[str, Any] = msgspec.field(default_factory=lambda: {"stream": True})
    """The fields that it adds to a streamed request."""
    unstreamed: dict[str, Any] | None = {}
    """The same for an unstreamed one. None for a client that always streams."""
    later: tuple[dict[str, Any], ...] = ()
    """Turns that a longer session holds, and that a short task does not lead to."""
    image_result: tuple[dict[str, Any], ...] = ()
    """A tool round whose result is an image, which it sends to a model that sees."""
    aside: dict[str, Any] | None = None
    """A request besides the task's, without which the client goes on."""
    retries_without: tuple[str, ...] = ()
    """The parts that it goes without after a 4xx, as `body_features.py` names them."""
    ways_round: dict[str, str] = {}
    """By the same names: the setting in the client that stops it sending a part."""
    retries_unstreamed: tuple[str, ...] = ()
    """The rules of its reader whose breach makes it ask again without streaming."""
    reader: Reader = Reader()
    reads_like: str | None = None
    """The client whose reader it has built in."""
    echo: Echo = Echo()
    uses: dict[str, Hurt] = {}
    """Features of ordinary use that other checks try, and what a fault in each does to this client."""


class Profile(_Data, frozen=True):
    name: str
    version: str
    """Of the real client that the profile was recorded from."""
    kind: Literal["library", "product"]
    protocols: dict[str, Usage]
    origin: str | None = None
    """For a client that runs in a web page: where the page comes from."""

    def reader_for(self, protocol: str) -> Reader:
        usage = self.protocols[protocol]
        return profiles()[usage.reads_like].reader_for(protocol) if usage.reads_like else usage.reader


@cache
def profiles() -> dict[str, Profile]:
    """By name, with the libraries first."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    paths = (each for each in files(__package__).joinpath("data").iterdir() if each.name.endswith(".yaml"))
    found = (msgspec.convert(yaml.load(each.read_bytes(), loader), Profile) for each in paths)
    return {each.name: each for each in sorted(found, key=lambda each: (each.kind, each.name))}


def chosen_profiles(names: Iterable[str]) -> list[Profile]:
    """The named profiles, or all if there is no name."""
    return [profiles()[name] for name in names] or list(profiles().values())


def client_names(typed: Iterable[str]) -> tuple[str, ...]:
    """The profiles' own names for those that the user typed, such as `Claude Code` or `pydantic_ai`."""
    names = tuple(dict.fromkeys("-".join(each.lower().replace("_", " ").split()) for each in typed))
    for name in names:
        if name not in profiles():
            hint = f"{did_you_mean(name, list(profiles())) or ''} The clients are {', '.join(profiles())}."
            raise InputError(f"unknown client {name!r}", hint.strip())
    return names


def protocols_of(clients: Sequence[str], chosen: tuple[str, ...]) -> tuple[str, ...]:
    """The protocols to probe: the clients' own, or those of them that the user has chosen."""
    for name in clients:
        if chosen and not (own := profiles()[name].protocols).keys() & set(chosen):
            raise InputError(f"{name} speaks none of the chosen protocols", f"It speaks {', '.join(own)}.")
    spoken = dict.fromkeys(protocol for name in clients for protocol in profiles()[name].protocols)
    return tuple(each for each in spoken if not chosen or each in chosen) if clients else chosen
