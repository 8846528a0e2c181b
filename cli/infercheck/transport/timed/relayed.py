"""Load through the probe's transports, for what the timed reader does not speak: gRPC, and HTTP through a proxy."""

from dataclasses import replace

import gevent

from infercheck.protocols.core.exchange import Exchange
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.timed.poller import Poller
from infercheck.transport.timed.request import Ended, TimedRequest


class RelayedClient:
    """Times are taken in user space. The poller only measures how late that can be."""

    def __init__(self, endpoint: Endpoint, poller: Poller) -> None:
        if endpoint.is_grpc:
            from grpc.experimental.gevent import init_gevent

            init_gevent()
        else:
            endpoint = replace(endpoint, headers={"accept-encoding": "identity", **endpoint.headers})
        self._endpoint = endpoint
        self._poller = poller
        self._transport = open_transport(endpoint)

    def send(self, timed: TimedRequest) -> None:
        def take_chunks(exchange: Exchange) -> bool:
            if exchange.connect_s is not None and timed.connect_s is None:
                timed.connect_s = exchange.connect_s
                timed.sent += exchange.connect_s
            if exchange.status and not timed.status:
                timed.begin_response(exchange.status, exchange.headers)
            if exchange.chunks and timed.status:
                times = [at - (timed.connect_s or 0) for at, _ in exchange.chunks]
                timed.feed(times, [data for _, data in exchange.chunks])
                exchange.chunks.clear()
            return False

        self._poller.request_began()
        watchdog = _Watchdog(timed)
        try:
            # The watchdog's deadline comes first, and says which one it was.
            exchange = self._transport.send(self._endpoint, timed.request, timed.deadlines.total_s + 1, take_chunks)
            take_chunks(exchange)
            timed.end(exchange.ending, exchange.detail, exchange.elapsed_s - (timed.connect_s or 0))
        except Ended as end:
            timed.end(end.ending, end.detail)
        finally:
            watchdog.stop()
            self._poller.request_ended()

    def close(self) -> None:
        self._transport.close()


class _Watchdog:
    """Raises Ended in the sending greenlet, wherever it is waiting, once a deadline has passed."""

    def __init__(self, timed: TimedRequest) -> None:
        self._timed = timed
        self._sender = gevent.getcurrent()
        self._check_after(0)

    def stop(self) -> None:
        self._timer.stop()
        self._timer.close()

    def _check_after(self, seconds: float) -> None:
        self._timer = gevent.get_hub().loop.timer(seconds)
        self._timer.start(self._check, update=True)

    def _check(self) -> None:
        self.stop()
        try:
            self._check_after(self._timed.patience_s())
        except Ended as end:
            self._sender.throw(end)
