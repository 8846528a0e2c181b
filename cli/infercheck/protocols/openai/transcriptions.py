"""OpenAI's speech to text, which takes a multipart form."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from infercheck.protocols.core.conformance import require
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.exchange import Request, media_type
from infercheck.protocols.core.fields import get_field
from infercheck.protocols.core.forms import FORM_CONTENT_TYPE, Upload
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Deviation, Reply
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec

TEXT_FORMATS = ("text", "srt", "vtt")
_SUBTITLE_MARKUP = re.compile(r"^(?:WEBVTT.*|\d+|.* --> .*)\r?$", re.MULTILINE)
_NOT_AUDIO = Upload("speech.wav", "audio/wav", b"This is text, not audio.\n" * 8)
_EMPTY_FILE = Upload("speech.wav", "audio/wav", b"")


class _Transcription(Struct, gc=False):
    text: str


class Transcriptions(Protocol):
    name = "openai-transcriptions"
    task = Task.TRANSCRIBE
    listing = "openai"
    path = "{root}/audio/transcriptions"
    headers = {"content-type": FORM_CONTENT_TYPE}
    options = frozenset({Option.RESPONSE_FORMAT, Option.TIMESTAMPS})
    reports_usage = False
    required = ("file",)
    known_invalid_requests = (
        InvalidRequest("a file that is not audio", {"file": _NOT_AUDIO}, unanswerable=True),
        InvalidRequest("an empty file", {"file": _EMPTY_FILE}, unanswerable=True),
        InvalidRequest("unknown response_format", {"response_format": "yaml"}),
        InvalidRequest("unknown language", {"language": "xx"}),
        InvalidRequest("`temperature` is a string", {"temperature": "warm"}),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        body = {"model": model.name, **spec.options_named({Option.RESPONSE_FORMAT: "response_format"})}
        if Option.TIMESTAMPS in spec.options:
            body["timestamp_granularities"] = [spec.options[Option.TIMESTAMPS]]
        return body | {"file": spec.audio}

    def read_response(self, request: Request, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        asked = get_field(request.body, "response_format")
        if asked not in TEXT_FORMATS or isinstance(parse_or_none(body), dict):
            self.read_body(body, headers, at, reply)
        elif media_type(headers) == "text/html" and body.lstrip().startswith(b"<"):
            raise ValueError("the transcript is an HTML page")
        else:
            text = body.decode()
            reply.add_output(at, " ".join((text if asked == "text" else _SUBTITLE_MARKUP.sub("", text)).split()))

    def read(self, document: Any, at: float, reply: Reply) -> None:
        reply.add_output(at, msgspec.convert(document, _Transcription).text.strip())

    def deviations(self, request: Request, reply: Reply) -> Iterator[Deviation]:
        if get_field(request.body, "response_format") == "verbose_json":
            yield from require(reply.document, "language", "duration")


PROTOCOLS = (Transcriptions(),)
