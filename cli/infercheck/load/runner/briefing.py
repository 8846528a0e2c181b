"""Gathers the workers and gives them the job."""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from infercheck.errors import CouldNotTell
from infercheck.load.engine.fleet import EVERY_ADDRESS, Fleet
from infercheck.load.engine.messages import Failed, Job, Joined, Listening, Lost, Ready, Report, Setup


@dataclass(frozen=True)
class Voice:
    say: Callable[[str], None]
    """For a status that the next one replaces."""
    announce: Callable[[str], None]


def gather(fleet: Fleet, setup: Setup, voice: Voice) -> None:
    joined = 0
    port: int | None = None
    while joined < fleet.size:
        match _next_report(fleet):
            case Listening(port=port, web_port=web_port):
                if fleet.remote:
                    host = socket.gethostname() if setup.host in EVERY_ADDRESS else setup.host
                    voice.announce(f"Workers join with: infercheck worker {host}:{port}")
                if web_port:
                    voice.announce(f"Live page: http://127.0.0.1:{web_port}")
            case Joined(count=count):
                joined = count
        if fleet.remote and port and joined < fleet.size:
            voice.say(f"Waiting for workers: {joined} of {fleet.size}")


def brief(fleet: Fleet, job: Job) -> None:
    fleet.send(job)
    ready = 0
    while ready < fleet.size:
        ready += isinstance(_next_report(fleet), Ready)


def _next_report(fleet: Fleet) -> Report | None:
    report = fleet.receive(0.5)
    if isinstance(report, Failed):
        raise report.error()
    if isinstance(report, Lost) or (report is None and fleet.lacks_a_child):
        raise CouldNotTell("a worker was lost before the first stage")
    return report
