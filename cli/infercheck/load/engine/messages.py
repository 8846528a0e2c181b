"""The messages between the main process and the load processes.

`ProcessConfig` only ever goes down a pipe to a child. The others may cross Locust's network link, so they hold no
credentials.
"""

import os
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, Literal

import msgspec
from msgspec import Struct, field

from infercheck.errors import CouldNotTell, InfercheckError, InputError
from infercheck.load.content.canary import CanarySet
from infercheck.load.plan import StagePlan
from infercheck.load.records.format import CanaryMark, Record, SampleMark


class ConnectionFlags(Struct, frozen=True, kw_only=True):
    """The key, headers and TLS files given on this machine's command line."""

    api_key: str | None = None
    changing_key: Any = None
    """A `ChangingKey`, which takes the place of `api_key`. Each process has its own, so it is never encoded."""
    headers: dict[str, str] = {}
    ca_bundle: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    insecure: bool = False


class ProcessConfig(Struct, tag=True, kw_only=True):
    role: Literal["alone", "master", "worker"]
    host: str = "127.0.0.1"
    port: int = 0
    """Where the master listens."""
    secret: str = field(default_factory=lambda: os.urandom(32).hex())
    """What a master and its workers prove to each other that they know. Local ones get it down their pipes."""
    workers: int = 1
    web_port: int | None = None
    connection: ConnectionFlags = ConnectionFlags()
    scenario: bytes | None = None
    """The pickled scenario, for local workers. A remote worker reads `Job.scenario` instead."""


class Job(Struct, tag=True, kw_only=True):
    version: str
    scenario: dict[str, Any]
    """As written: variables unexpanded, and literal credentials removed."""
    folder: str
    preparation: bytes
    urls: list[str]
    """For each part, the server's root as discovered."""
    need_credentials: list[bool]
    canaries: list[CanarySet] = []


LONGEST_CONNECTING_S = 4.0


class Connect(Struct, tag=True):
    """Open a TLS connection for each user of the next stage, and report `Ready`."""

    users: int


class Begin(Struct, tag=True):
    plan: StagePlan


class Stop(Struct, tag=True):
    """Send no more, and give the requests in flight at most this long."""

    drain_s: float


class Listening(Struct, tag=True):
    port: int | None
    web_port: int | None


class Joined(Struct, tag=True):
    count: int


class Ready(Struct, tag=True):
    worker: int


class Batch(Struct, tag=True):
    worker: int
    records: list[Record]
    in_flight: int
    content: list[CanaryMark | SampleMark] = []
    silent_s: float = 0.0
    """How long the requests in flight have all gone without receiving a byte; 0 if that is unknown."""


class LostKey(Struct):
    """A target stopped accepting a worker's key."""

    url: str
    refused_s: float
    """When the first refused request was sent, in seconds since the stage began."""
    answer: str
    hint: str


class WorkerHealth(Struct, kw_only=True):
    """How one worker kept up during one stage."""

    cpu_share: float = 0.0
    kernel_stamps: bool = False
    loop_delays_ms: dict[float, int] = field(default_factory=Counter)
    pauses: list[tuple[float, float]] = []
    outputs: int = 0
    merged_outputs: int = 0
    resent: int = 0
    resent_with_new_key: int = 0
    lost_key: LostKey | None = None
    gave_up: bool = False
    """An open loop fell so far behind its schedule that it stopped."""


class Done(Struct, tag=True):
    worker: int
    health: WorkerHealth


class Lost(Struct, tag=True):
    worker: int | None
    """None if every worker is lost."""
    name: str


class Failed(Struct, tag=True):
    message: str
    hint: str | None = None
    input_at_fault: bool = False
    traceback: str = ""

    def error(self) -> InfercheckError:
        return (InputError if self.input_at_fault else CouldNotTell)(self.message, self.hint)


class Dismissed(Struct, tag=True):
    """The master has said that the run is over."""


Command = ProcessConfig | Job | Connect | Begin | Stop
Report = Listening | Joined | Ready | Batch | Done | Lost | Failed | Dismissed

encode = msgspec.msgpack.encode
decode_command = msgspec.msgpack.Decoder(Command).decode
decode_report = msgspec.msgpack.Decoder(Report).decode


def write_frame(pipe: IO[bytes], payload: bytes) -> None:
    pipe.write(len(payload).to_bytes(4) + payload)
    pipe.flush()


def read_frames(pipe: IO[bytes]) -> Iterator[bytes]:
    while size := int.from_bytes(pipe.read(4)):
        if len(payload := pipe.read(size)) < size:
            return
        yield payload
