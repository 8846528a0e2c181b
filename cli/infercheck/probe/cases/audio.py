"""Asks an audio route for each response format that OpenAI's API defines."""

from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.protocol import AUDIO_TASKS, Task
from infercheck.protocols.core.request_spec import Option

_TRANSCRIPT_FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
_SPEECH_FORMATS = ("wav", "pcm", "mp3", "opus", "aac", "flac")


def handles_audio(route: ModelRoute) -> bool:
    return route.works and route.protocol.task in AUDIO_TASKS


def every_format(route: ModelRoute) -> dict[tuple[str, str | None], Observation]:
    """The observations by response format, and by the timestamps that were asked for."""
    transcribes = route.protocol.task is Task.TRANSCRIBE
    wanted: list[tuple[str, str | None]] = [
        (name, None) for name in (_TRANSCRIPT_FORMATS if transcribes else _SPEECH_FORMATS)
    ]
    wanted += [("verbose_json", "segment"), ("verbose_json", "word")] if transcribes else []
    return {key: _send(route, *key) for key in wanted}


def _send(route: ModelRoute, name: str, timestamps: str | None) -> Observation:
    options = {Option.RESPONSE_FORMAT: name} | ({Option.TIMESTAMPS: timestamps} if timestamps else {})
    case = f"response_format {name}" + (f" with {timestamps} timestamps" if timestamps else "")
    return route.send(case, route.small(options=options))
