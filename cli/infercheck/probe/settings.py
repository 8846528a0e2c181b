"""The targets and options of a probe."""

from dataclasses import dataclass, field
from typing import Any

from infercheck.discovery.server import Server
from infercheck.errors import InfercheckError
from infercheck.inputs.body_template import TemplateSettings
from infercheck.inputs.traffic.own_file import OwnFile
from infercheck.probe.expectation import Expectation
from infercheck.probe.token_budget import TokenBudget
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.registry import PROTOCOLS
from infercheck.results.fingerprint import Fingerprint, OwnFingerprint
from infercheck.results.probe import LEVELS, Level, ProbeResult
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.reproduce import SaveBody

# A route takes four or five full prompts, and a 128k model may have six routes.
DEFAULT_PROMPT_BUDGET = 4_000_000


@dataclass(frozen=True)
class ProbeTarget:
    endpoint: Endpoint
    models: tuple[str, ...] = ()
    sample: Any = None
    forbidden_key: str | None = field(default=None, repr=False)
    expectations: tuple[Expectation, ...] = ()
    template: TemplateSettings | None = None
    extra: dict[str, Any] = field(default_factory=dict, repr=False)
    name: str | None = None
    obstacle: InfercheckError | None = None
    """Why the list of targets says that it cannot be probed. Nothing is sent to it."""
    own_file: OwnFile | None = None
    first_models: tuple[str, ...] = ()
    """Those that the file's requests name. They are probed before the others, unless the user has chosen."""
    must_use_own_file: bool = False
    """It is the only target. Among several, the file may be meant for another."""


@dataclass(frozen=True)
class Reference:
    """What the targets are held against: a running server, or the fingerprints of a saved result."""

    server: Server | None = None
    fingerprints: tuple[Fingerprint, ...] = ()
    model: str | None = None
    own_fingerprints: tuple[OwnFingerprint, ...] = ()
    engine: str | None = None
    """The kind of server and its version."""


@dataclass(frozen=True)
class Settings:
    level: Level = "standard"
    protocols: tuple[Protocol, ...] = PROTOCOLS
    check_ids: frozenset[str] = frozenset()
    clients: tuple[str, ...] = ()
    """The only clients that the probe is about, if any are named."""
    only: tuple[str, ...] = ()
    """The checks and families that the user asked for by name."""
    named_protocols: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    all_models: bool = False
    prompt_budget: int = DEFAULT_PROMPT_BUDGET
    tokens: TokenBudget = field(default_factory=TokenBudget)
    """The run's. Each target takes a share, from which its reference is paid too."""
    save_replies: bool = False
    """The user wants their own text in the outputs, so no request is marked `private`."""
    skips_context: bool = False
    """The user left the `context` checks out, so no other check may send a prompt near the limit either."""
    long_stream_s: float | None = None
    explore_s: float | None = None
    seed: int = 0
    """What --explore draws from."""
    wait_s: float | None = None
    targets_at_once: int = 1
    budget_s: float | None = None
    reference: Reference | None = None
    baseline: ProbeResult | None = None
    drift_limit: float | None = None
    save_body: SaveBody | None = None
    """Saves a body that is too long to show in a command."""

    def reaches(self, level: Level) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)
