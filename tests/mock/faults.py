"""Building blocks for faults. Those that take a response return it, and leave one of the wrong kind as it is."""

import functools
import gzip
import itertools

from tests.mock.messages import Disconnect, Refusal


def on(*suffixes, method="POST"):
    """Confine a fault to one method and, if any are given, to the paths that end in one of the suffixes."""

    def confine(fault):
        @functools.wraps(fault)
        def confined(request, answer):
            applies = request.method == method and request.path.endswith(suffixes or "")
            return fault(request, answer) if applies else answer(request)

        return confined

    return confine


def error(request, status, message="Something went wrong"):
    """An error with exactly this status, in the flavour's own envelope."""
    response = request.engine.flavour.error(request, Refusal(status, message, "planted"))
    response.status = status
    return response


def edit_events(response, edit):
    """Call `edit` on each dict event. It changes the event in place, or returns a replacement or a list of them."""

    def edited(events):
        for event in events:
            result = edit(event) if isinstance(event, dict) else None
            yield from result if isinstance(result, list) else [event if result is None else result]

    return _map_stream(response, edited)


def drop_events(response, unwanted):
    """Leave out the events, "[DONE]" among them, for which `unwanted` is true."""
    return _map_stream(response, lambda events: itertools.filterfalse(unwanted, events))


def end_after(response, count, *last_events):
    """End the body cleanly after `count` events and then `last_events`."""
    return _map_stream(response, lambda events: itertools.chain(itertools.islice(events, count), last_events))


def cut_after(response, count):
    """Close the connection inside the chunked body, after `count` events."""

    def cut(events):
        yield from itertools.islice(events, count)
        raise Disconnect

    return _map_stream(response, cut)


def stall_after(request, response, count, seconds=None):
    """Pause after `count` events, by default until the client leaves or the server stops."""

    def stalled(events):
        events = iter(events)
        yield from itertools.islice(events, count)
        request.wait(seconds)
        yield from events

    return _map_stream(response, stalled)


def all_at_once(response):
    """Hold a stream back until it is complete, as a buffering proxy does."""
    if response.events is not None:
        response.events = [b"".join(response.chunks())]
    return response


def gzipped(response):
    """Compress the body, which holds back a stream."""
    response.headers["content-encoding"] = "gzip"
    if response.events is None:
        response.body = gzip.compress(response.content())
    else:
        response.events = [gzip.compress(b"".join(response.chunks()))]
    return response


def drop():
    """Close the connection without an answer."""
    raise Disconnect


def hang(request):
    """Say nothing until the client leaves or the server stops."""
    request.wait()


def kill(request):
    """Die: this connection and all others close, and new ones are refused."""
    request.server.stop()
    raise Disconnect


def _map_stream(response, change):
    if response.events is not None:
        response.events = change(response.events)
    return response
