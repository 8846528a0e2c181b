"""OpenAI's text to speech. The response's body is the audio, which many servers send while they make it."""

from collections.abc import Mapping
from typing import Any

from infercheck.protocols.core.audio_files import audio_format, audio_seconds, wav_samples
from infercheck.protocols.core.error_bodies import parse_or_none
from infercheck.protocols.core.exchange import Request, media_type
from infercheck.protocols.core.fields import ABSENT, get_field
from infercheck.protocols.core.protocol import InvalidRequest, Protocol, Task
from infercheck.protocols.core.reply import Reply, Speech
from infercheck.protocols.core.request_spec import Model, Option, RequestSpec

_DEFAULTS = {"voice": "alloy", "response_format": "wav"}
"""The user's `extra` replaces these. WAV needs no encoder on the server, and its length can be read exactly."""
_PCM_BYTES_PER_S = 48_000
"""Raw PCM has no header. OpenAI defines it as 24 kHz, 16-bit mono."""
_FRAME_BYTES = 24
"""A whole number of frames, for every usual sample width and channel count."""


class SpeechSynthesis(Protocol):
    name = "openai-speech"
    task = Task.SPEAK
    listing = "openai"
    path = "{root}/audio/speech"
    options = frozenset({Option.RESPONSE_FORMAT})
    reports_usage = False
    required = ("input",)
    known_invalid_requests = (
        InvalidRequest("`text` in place of `input`", {"input": ABSENT, "text": "Hello"}, unanswerable=True),
        InvalidRequest("an empty text", {"input": ""}),
        InvalidRequest("unknown voice", {"voice": "infercheck-no-such-voice"}),
        InvalidRequest("unknown response_format", {"response_format": "midi"}),
        InvalidRequest("speed 0", {"speed": 0}, disruptive=True),
    )

    def body(self, model: Model, spec: RequestSpec) -> dict[str, Any]:
        chosen = {name: model.dialect.extra.get(name, default) for name, default in _DEFAULTS.items()}
        asked = spec.options_named({Option.RESPONSE_FORMAT: "response_format"})
        return {"model": model.name, "input": spec.prompt, **chosen, **asked}

    def read_response(self, request: Request, body: bytes, headers: Mapping[str, str], at: float, reply: Reply) -> None:
        kind, label = audio_format(body), media_type(headers)
        if kind is None and body.lstrip().startswith(b"{") and parse_or_none(body) is not None:
            self.read_body(body, headers, at, reply)
            return
        asked_for_pcm = get_field(request.body, "response_format") == "pcm"
        # Raw samples may begin like an MP3 or AAC frame by chance.
        is_chance = kind in ("mp3", "aac") and label not in ("audio/mpeg", "audio/mp3", "audio/aac")
        if asked_for_pcm and (kind is None or is_chance) and not label.startswith("text/"):
            kind, start, end, seconds = "pcm", 0, len(body), len(body) / _PCM_BYTES_PER_S
        elif kind is None:
            raise ValueError("the body is not audio in any known format")
        elif kind == "wav":
            samples = wav_samples(body)
            start, end, seconds = samples.start, samples.end, samples.seconds
        else:
            start, end, seconds = 0, len(body), audio_seconds(body) or 0.0
        reply.document = {"format": kind, "seconds": seconds or None}
        if end > start:
            first_at = next((arrived for arrived, length in reply.arrivals if length > start), at)
            is_silent = kind in ("wav", "pcm") and _never_changes(memoryview(body)[start:end])
            reply.speech = Speech(kind, seconds or None, first_at, is_silent)

    def read(self, document: Any, at: float, reply: Reply) -> None:
        raise ValueError("the body is JSON, not audio")


def _never_changes(samples: memoryview) -> bool:
    return len(samples) > _FRAME_BYTES and samples[_FRAME_BYTES:] == samples[:-_FRAME_BYTES]


PROTOCOLS = (SpeechSynthesis(),)
