"""Builds exchanges for the judge: by hand, from recordings of real servers, and from the mock server."""

import json
from functools import cache
from pathlib import Path

from infercheck.discovery.sample_requests import small_request
from infercheck.protocols.core.exchange import Exchange
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.request_spec import Model
from infercheck.protocols.registry import PROTOCOLS

BY_LABEL = {protocol.label: protocol for protocol in PROTOCOLS}
MODEL = Model("m")


def sse(*events, named=False):
    def frame(event):
        if isinstance(event, bytes):
            return event
        name = f"event: {event['type']}\n" if named else ""
        return f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()

    return b"".join(map(frame, events))


def judged(label, body, stream=False, headers=None, **exchange):
    """`body` is bytes, a JSON value, or for a stream a list of reads that arrive at 1 s, 2 s and so on."""
    protocol = BY_LABEL[label]
    request = protocol.wrap(MODEL, protocol.body(MODEL, small_request(protocol)), stream)
    if not (stream and isinstance(body, list)):
        body = [body if isinstance(body, bytes) else json.dumps(body).encode()]
    label = protocol.splitter.media_types[0] if stream else "application/json"
    headers = {"content-type": label} | (headers or {})
    return judge(protocol, Exchange(request, 200, headers, list(enumerate(body, 1)), **exchange))


def details(reply):
    return [deviation.detail for deviation in reply.deviations]


@cache
def recorded(server, case):
    lines = (Path(__file__).parents[1] / "recorded" / "text" / f"{server}.jsonl").read_text().splitlines()
    line = next(line for line in map(json.loads, lines) if line["case"] == case)
    protocol = next(protocol for protocol in PROTOCOLS if protocol.fill(protocol.path, MODEL) == line["path"])
    request = protocol.wrap(MODEL, line["request"], case.endswith(".stream"))
    headers = {"content-type": line["content_type"]}
    return protocol, Exchange(request, line["status"], headers, [(1.0, line["body"].encode())])
