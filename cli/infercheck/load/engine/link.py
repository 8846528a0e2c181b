"""Authenticates and encrypts Locust's link with ZeroMQ's CURVE. Both ends derive their keys from one secret."""

import hashlib
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent
import zmq.green as zmq
from locust.rpc.zmqrpc import BaseSocket
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

_ZAP_ADDRESS = "inproc://zeromq.zap.01"
"""Where ZeroMQ asks whether a peer may come in."""
_FAILED_HANDSHAKE = (
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
)
_MOST_REFUSALS = 10
_ZEROMQ_GREETING = b"\xff"


def secure_master(secret: str) -> None:
    """Call it before Locust's runner is made."""
    master_key, worker_key = _secret_keys(secret)

    def secure(link: Any) -> None:
        link.curve_secretkey, link.curve_server = master_key, True
        questions = link.context.socket(zmq.REP)
        questions.bind(_ZAP_ADDRESS)
        gevent.spawn(_admit_only, z85.decode(zmq.curve_public(worker_key)), questions)

    _on_every_socket(secure)


def secure_worker(secret: str, master: tuple[str, int], on_refusal: Callable[[], object]) -> None:
    """Call it before Locust's runner is made. `on_refusal` is called if the master has another secret, or none."""
    master_key, worker_key = _secret_keys(secret)

    def secure(link: Any) -> None:
        link.curve_serverkey = zmq.curve_public(master_key)
        link.curve_secretkey, link.curve_publickey = worker_key, zmq.curve_public(worker_key)
        handshakes = link.get_monitor_socket(_FAILED_HANDSHAKE | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        gevent.spawn(_watch_first_handshake, handshakes, master, on_refusal)

    _on_every_socket(secure)


def require_secured(link: BaseSocket) -> None:
    """A later Locust might make its sockets in another way. Then nothing must run."""
    if link.socket.mechanism != zmq.CURVE:
        raise RuntimeError("this release of Locust does not let its link be secured")


def _secret_keys(secret: str) -> tuple[bytes, bytes]:
    # A recorded handshake lets guesses be tried offline, so each guess is made slow.
    seed = hashlib.pbkdf2_hmac("sha256", secret.encode(errors="surrogateescape"), b"infercheck workers", 200_000)
    keys = hashlib.sha512(seed).digest()
    return z85.encode(keys[:32]), z85.encode(keys[32:])


def _on_every_socket(secure: Callable[[Any], None]) -> None:
    """Locust has no setting for this, and makes a new socket whenever it resets the link."""
    create = BaseSocket.__init__

    def create_secured(self: BaseSocket, *arguments: Any, **keywords: Any) -> None:
        create(self, *arguments, **keywords)  # type: ignore[no-untyped-call]
        secure(self.socket)

    BaseSocket.__init__ = create_secured  # type: ignore[method-assign]


def _admit_only(public_key: bytes, questions: Any) -> None:
    while True:
        version, number, *_, offered_key = questions.recv_multipart()
        questions.send_multipart([version, number, b"200" if offered_key == public_key else b"400", b"", b"", b""])


def _watch_first_handshake(handshakes: Any, master: tuple[str, int], on_refusal: Callable[[], object]) -> None:
    """A proxy before a master that has yet to start fails the handshake too, and there the worker should wait."""
    refusals = 0
    while (event := recv_monitor_message(handshakes)["event"]) != zmq.EVENT_HANDSHAKE_SUCCEEDED:
        refusals = refusals + 1 if _speaks_zeromq(master) else 0
        # After any failure but a lost connection, ZeroMQ does not try again.
        if refusals >= _MOST_REFUSALS or event != zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL:
            on_refusal()
    while True:
        handshakes.recv_multipart()  # Unread events would block ZeroMQ's own thread.


def _speaks_zeromq(address: tuple[str, int]) -> bool:
    with suppress(OSError), socket.create_connection((address[0].strip("[]"), address[1]), timeout=2) as peer:
        return peer.recv(1) == _ZEROMQ_GREETING
    return False
