"""The recordings that a workload sends to be transcribed: the built-in one at any length, or the user's files."""

import io
import wave
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path

from infercheck.discovery.known_speech import known_recording
from infercheck.errors import InputError
from infercheck.inputs.media_files import read_media
from infercheck.load.scenario.media import Audio
from infercheck.protocols.core.audio_files import MEDIA_TYPES, audio_format, audio_seconds
from infercheck.protocols.core.forms import Upload

_UNIQUE_SAMPLES = 16


class RecordingSource:
    def __init__(self, settings: Audio | None, identity: str) -> None:
        self._identity = identity
        self._files = [_read_recording(file) for file in settings.files] if settings else []
        self._built_in = _repeated(known_recording(), settings.length if settings else None)

    @property
    def files_of_unknown_length(self) -> int:
        return sum(file.seconds is None for file in self._files)

    def recording(self, stage: int, number: int) -> Upload:
        if self._files:
            return self._files[number % len(self._files)]
        # A millisecond of faint noise at the end makes each file miss the server's caches.
        unique = blake2b(f"{self._identity} {stage} {number}".encode(), digest_size=_UNIQUE_SAMPLES).digest()
        noise = b"".join(bytes((byte % 16, 0)) for byte in unique)
        return replace(self._built_in, data=self._built_in.data[: -len(noise)] + noise)


def _repeated(recording: Upload, seconds: float | None) -> Upload:
    if seconds is None:
        return recording
    file = io.BytesIO()
    with wave.open(io.BytesIO(recording.data)) as source, wave.open(file, "wb") as target:
        samples = source.readframes(source.getnframes())
        length = round(seconds * source.getframerate()) * source.getsampwidth()
        target.setparams(source.getparams())
        target.writeframes((samples * (length // len(samples) + 1))[:length])
    return replace(recording, data=file.getvalue(), seconds=seconds)


def _read_recording(file: Path) -> Upload:
    """Servers choose their decoder by the name's suffix, so the upload is named for what the file really holds."""
    data = read_media(file)
    if (kind := audio_format(data)) is None:
        raise InputError(f"{file} is not audio in any of these formats: {', '.join(MEDIA_TYPES)}")
    try:
        return Upload(f"speech.{kind}", MEDIA_TYPES[kind], data, audio_seconds(data))
    except ValueError as error:
        raise InputError(f"{file} cannot be read: {error}", "Repair it, or remove it.") from None
