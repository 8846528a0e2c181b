"""Whether transcripts and speech come in the format that was asked for, and hold what they should."""

import re
from collections.abc import Iterator
from typing import Any

from infercheck.answers.transcripts import is_transcript_of
from infercheck.discovery.known_speech import SENTENCE, known_recording
from infercheck.probe.cases.audio import every_format, handles_audio
from infercheck.probe.check import Diagnosis, Fault, Phase, check, does
from infercheck.probe.client.observation import Observation, quoted
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.exchange import media_type
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Speech

_CUE_TIMES = {
    "srt": re.compile(rb"\d\d:\d\d:\d\d,\d{3} --> \d\d:\d\d:\d\d,\d{3}"),
    "vtt": re.compile(rb"\A(\xef\xbb\xbf)?WEBVTT.*\d\d:\d\d\.\d{3} --> [\d:]+\.\d{3}", re.DOTALL),
}
_CONTAINERS = {"opus": ("ogg", "webm"), "aac": ("aac", "m4a")}
_WHISPER_WINDOW_S = 30
"""Whisper pads a short recording to this length, and may stretch the last segment to the end of the padding."""
_WORDS_PER_S = (0.3, 10)
"""No one speaks slower or faster."""
_TEXT_ONLY = Diagnosis(
    "Recordings are accepted, but the chat model does not transcribe them",
    "A client that sends a recording gets a chat reply in place of a transcript, with status 200.",
    "If the model can hear, load its audio encoder. If it is a text model, refuse the route with a 4xx, or waive this "
    "check if no client calls it.",
)


@check(
    "media.wrong-format",
    "warning",
    "A transcript or speech is not in the format that was asked for",
    why="The client saves or parses it as that format, so subtitles, timestamps or playback break later and elsewhere.",
    fix="Honor `response_format` and `timestamp_granularities`, or refuse what is not supported with a 400.",
    phase=Phase.ALONE,
    applies=handles_audio,
)
def wrong_format(route: ModelRoute) -> Iterator[Fault]:
    for (name, timestamps), observation in every_format(route).items():
        if observation.failed or not observation.exchange.succeeded:
            continue
        if not observation.reply.ok:
            problem: str | None = observation.summary
        elif speech := observation.reply.speech:
            problem = _speech_problem(observation, speech, name)
        else:
            problem = _transcript_problem(observation, name, timestamps)
        if problem:
            yield Fault(observation, f"a response in the format {name}, or a 4xx that declines it", problem, cause="")


def _speech_problem(observation: Observation, speech: Speech, name: str) -> str | None:
    if speech.format not in _CONTAINERS.get(name, (name,)):
        return f"audio in the format {speech.format}"
    label = media_type(observation.exchange.headers)
    is_labelled = label.startswith("audio/") or label in ("application/octet-stream", "application/ogg")
    return None if is_labelled else f"audio with the content type {label or 'missing'}"


def _transcript_problem(observation: Observation, name: str, timestamps: str | None) -> str | None:
    document, body = observation.reply.document, observation.exchange.body
    if name == "verbose_json":
        return _timing_problem(document, "words" if timestamps == "word" else "segments")
    if name != "json" and document is not None:
        return f"JSON: {quoted(body.decode(errors='replace'))}"
    if name in _CUE_TIMES and not _CUE_TIMES[name].search(body):
        return f"text that is not valid {name}: {quoted(body.decode(errors='replace'))}"
    return None


def _timing_problem(document: dict[str, Any], field: str) -> str | None:
    if missing := [name for name in ("language", "duration", field) if not document.get(name)]:
        return "JSON without " + ", ".join(f"`{name}`" for name in missing)
    seconds = known_recording().seconds or 0
    try:
        # Some servers send the duration as a string, as OpenAI once did.
        duration = float(document["duration"])
        times = [(float(each["start"]), float(each["end"])) for each in document[field]]
    except (KeyError, TypeError, ValueError, OverflowError):
        return f"`duration`, or a `start` or `end` in `{field}`, is missing or not a number"
    if not 0.8 * seconds <= duration <= seconds + 1:
        return f"a `duration` of {duration:g} for a recording of {seconds:g} s"
    if not all(0 <= start <= end <= _WHISPER_WINDOW_S for start, end in times):
        return f"times in `{field}` that run backwards, or lie outside the recording of {seconds:g} s"
    return None


@check(
    "media.wrong-transcript",
    "warning",
    "A clear recording is transcribed wrongly",
    why="If the audio is decoded, resampled or passed to the model wrongly, every transcript is wrong with status 200.",
    fix="Check the sample rate, the feature extractor and the language that the server forces. The recording is "
    "synthetic English speech, so waive this check for a model of another language.",
    phase=Phase.REVIEW,
    applies=does(Task.TRANSCRIBE),
)
def wrong_transcript(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline
    text = route.baseline.reply.text
    if not is_transcript_of(SENTENCE, text):
        writes_text = any(each.works and each.protocol.task is Task.GENERATE for each in route.probed.routes)
        yield Fault(
            route.baseline,
            quoted(SENTENCE),
            quoted(text, 200),
            cause="",
            cases=("a known sentence",),
            diagnosis=_TEXT_ONLY if writes_text else None,
        )


@check(
    "media.broken-speech",
    "warning",
    "Speech is silent, or far too short or long for its text",
    why="The file is valid and the status is 200, but the listener does not hear the text.",
    fix="Check the sample rate in the file's header, and that the vocoder does not overflow in half precision.",
    phase=Phase.REVIEW,
    applies=does(Task.SPEAK),
)
def broken_speech(route: ModelRoute) -> Iterator[Fault]:
    assert route.baseline and route.baseline.reply.speech
    speech, words = route.baseline.reply.speech, len(route.small().prompt.split())
    slowest, fastest = _WORDS_PER_S
    if speech.is_silent:
        yield Fault(route.baseline, f"{words} spoken words", "audio in which the samples never change")
    elif speech.seconds and not slowest <= words / speech.seconds <= fastest:
        yield Fault(route.baseline, f"{words} spoken words", f"{speech.seconds:.2f} s of audio")
