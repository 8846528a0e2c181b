"""What a worker sets up once for a run: the workload, and a client for each target."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gevent
import msgspec

from infercheck import __version__
from infercheck.errors import InputError
from infercheck.load.content.reply_checks import load_validator
from infercheck.load.engine.counting import ReplyCounter
from infercheck.load.engine.endpoints import endpoint_of
from infercheck.load.engine.messages import LONGEST_CONNECTING_S, Job, ProcessConfig
from infercheck.load.engine.prefixes import SeenPrefixes
from infercheck.load.scenario import Scenario, scenario_from_written
from infercheck.load.scenario.cells import expand
from infercheck.load.scenario.own_traffic import unlink_timelines
from infercheck.load.scenario.reading import read_files
from infercheck.load.workload.prepared import Preparation
from infercheck.load.workload.source import Workload
from infercheck.results.redaction import keep_model_names
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.timed.client import TimedClient
from infercheck.transport.timed.connection import keep_kernel_stamping
from infercheck.transport.timed.poller import Poller, best_poller
from infercheck.transport.timed.relayed import RelayedClient
from infercheck.transport.timed.request import Deadlines


class WorkerSetup:
    def __init__(self, job: Job, config: ProcessConfig) -> None:
        if job.version != __version__:
            raise InputError(f"a worker runs infercheck {__version__}, and the master {job.version}")
        self.scenario = scenario = _scenario(job, config)
        scenario.keep_fields_secret()
        self.canaries = job.canaries
        self.may_have_live_page = config.role != "alone" or config.web_port is not None
        self.endpoints = endpoints = list(_endpoints(scenario, job, config))
        relayed = [endpoint.is_grpc or endpoint.is_proxied for endpoint in endpoints]
        self._stamping = keep_kernel_stamping()
        self.kernel_stamps = bool(self._stamping) and not any(relayed)
        self.poller = Poller() if any(relayed) else best_poller()
        self.clients: list[TimedClient | RelayedClient] = [
            RelayedClient(endpoint, self.poller)
            if is_relayed
            else TimedClient(endpoint, self.poller, bool(self._stamping), scenario.reuse_connections)
            for endpoint, is_relayed in zip(endpoints, relayed, strict=True)
        ]
        for client in self.clients:
            if isinstance(client, TimedClient):
                client.look_up_host()
        limits = scenario.timeouts
        self.deadlines = Deadlines(limits.connect, limits.first_output, limits.idle, limits.request)
        preparation = msgspec.msgpack.decode(job.preparation, type=Preparation)
        keep_model_names(part.model.name for part in preparation.parts)
        self.models = [part.model for part in preparation.parts]
        self.protocols = [part.wire_protocol for part in preparation.parts]
        self.counters = [
            ReplyCounter(prepared, part.workload, chosen.habits.obeys_forced_length)
            for prepared, part, chosen in zip(preparation.parts, scenario.parts, job.canaries, strict=True)
        ]
        self.workload = Workload(scenario, preparation)
        self.workloads = expand(scenario).workloads
        self.prefixes = SeenPrefixes()
        self.shares_prefixes = [[part.shares_prefixes for part in parts] for parts in preparation.workloads]
        self.replica_header = scenario.replica_header and scenario.replica_header.lower()
        workloads = (part.workload for workload in self.workloads for part in workload.parts)
        load_validator(workloads, replays=any(stage.trace for stage in scenario.stages))

    def open_connections(self, users: int) -> None:
        with gevent.Timeout(LONGEST_CONNECTING_S, False):
            for client in self.clients:
                if isinstance(client, TimedClient):
                    client.open_ahead(users // len(self.clients))


def _endpoints(scenario: Scenario, job: Job, config: ProcessConfig) -> Iterator[Endpoint]:
    for part, url, needs_credentials in zip(scenario.parts, job.urls, job.need_credentials, strict=True):
        endpoint = replace(endpoint_of(part.target, config.connection), url=url)
        if needs_credentials and not (endpoint.has_secret_headers or endpoint.has_credentials):
            hint = "Keys are never sent to workers: give it --api-key, --api-key-file, --api-key-command or --header."
            raise InputError(f"a worker has no credentials for {url}", hint)
        # The master reached this URL without a key, so a key in this machine's environment is meant for another.
        yield endpoint if needs_credentials else replace(endpoint, api_key=None, changing_key=None)


def _scenario(job: Job, config: ProcessConfig) -> Scenario:
    if config.scenario:
        scenario: Scenario = pickle.loads(config.scenario)
        return scenario
    folder = Path(job.folder)
    try:
        scenario = scenario_from_written(job.scenario, folder if folder.is_dir() else Path.cwd())
        # A long log takes a minute to read, and the master gives up on a worker that is silent for three seconds.
        gevent.get_hub().threadpool.apply(read_files, (scenario,))
        unlink_timelines(scenario)
        return scenario
    except InputError as error:
        hint = "A worker needs the scenario's variables in its own environment, and its files on its own disk."
        raise InputError(f"on a worker, {error.message}", hint) from None
