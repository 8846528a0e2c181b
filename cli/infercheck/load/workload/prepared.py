"""What calibration found out about the workload and the servers. It is sent to the workers."""

from msgspec import Struct

from infercheck.discovery.server import ContextLimit
from infercheck.discovery.token_counts import TokenFit
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.core.request_spec import Model, Option
from infercheck.protocols.registry import protocols_named
from infercheck.results.base import Notice
from infercheck.results.notice_codes import NoticeCode


class Note(Struct, frozen=True):
    code: NoticeCode
    message: str
    remedy: str | None = None


class PreparedPart(Struct, frozen=True, kw_only=True):
    name: str
    protocol: str
    variant: str | None
    model: Model
    limit: ContextLimit | None = None
    options: tuple[Option, ...] = ()
    calibrated: bool = False
    """The next two figures were measured, and not assumed."""
    template_tokens: float = 0.0
    tokens_per_word: float = 1.0
    turn_tokens: float = 0.0
    item_name: str | None = None
    shares_prefixes: bool = False
    """Cache hits are intended."""
    forces_length: bool = True
    """The server is asked for exactly the output length."""

    @property
    def wire_protocol(self) -> Protocol:
        named = protocols_named(self.protocol)
        return next(protocol for protocol in named if protocol.variant == self.variant).for_model(self.model)

    def words_for(self, tokens: int, turn: int = 0) -> int:
        return TokenFit(self.turn_tokens if turn else self.template_tokens, self.tokens_per_word).words_for(tokens)


class Preparation(Struct, frozen=True):
    run_id: str
    """Keeps one run's prompts out of the cache that an earlier run filled."""
    workloads: list[list[PreparedPart]]
    """For each distinct workload of the run, the parts of the mix."""
    notes: list[Note] = []
    whole_traces: frozenset[int] = frozenset()
    """The stages whose trace runs out before their `duration` does."""
    trace_lengths_s: dict[int, float] = {}
    """How long each stage with a trace will send for."""
    logged: dict[int, dict[str, dict[str, float | None]]] = {}
    """The latencies that each stage's log recorded."""

    @property
    def parts(self) -> list[PreparedPart]:
        """Those of the first workload. Their protocols, models and limits are the same in all."""
        return self.workloads[0]

    @property
    def warnings(self) -> list[Notice]:
        return [Notice(code=note.code, message=note.message, remedy=note.remedy) for note in self.notes]
