"""Recognises an audio file by its content, and measures its length."""

import io
import struct
from typing import NamedTuple

MEDIA_TYPES = {
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
    "m4a": "audio/mp4",
    "aac": "audio/aac",
    "webm": "audio/webm",
}
_SIGNATURES = {b"RIFF": "wav", b"fLaC": "flac", b"OggS": "ogg", b"\x1aE\xdf\xa3": "webm"}
_LENGTH_NOT_YET_KNOWN = 0x7FFF0000
"""A server that streams a WAV file writes 0, or a number at least this large, for the length of its samples."""


class WavSamples(NamedTuple):
    start: int
    end: int
    bytes_per_s: int

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / self.bytes_per_s


def audio_format(data: bytes) -> str | None:
    """A key of MEDIA_TYPES, or None if the data does not begin as any of them."""
    if data[:4] in _SIGNATURES:
        return _SIGNATURES[data[:4]] if data[:4] != b"RIFF" or data[8:12] == b"WAVE" else None
    if data[4:8] == b"ftyp":
        return "m4a"
    start = _after_id3_tag(data)
    first, second, third = data[start : start + 3].ljust(3, b"\0")
    if first == 0xFF and second & 0xF6 == 0xF0:
        return "aac"
    # An MPEG layer III frame, with a bit rate that exists.
    return "mp3" if start or (first == 0xFF and second & 0xE6 == 0xE2 and third >> 4 != 15) else None


def _after_id3_tag(data: bytes) -> int:
    if not data.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=False))


def wav_samples(data: bytes) -> WavSamples:
    """Finds the samples. Unlike the `wave` module, this reads float samples and a streamed file of unknown length."""
    position, bytes_per_s = 12, 0
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"fmt ":
            bytes_per_s = int.from_bytes(data[position + 8 : position + 12], "little")
        elif name == b"data" and bytes_per_s:
            is_open_ended = size == 0 or size >= _LENGTH_NOT_YET_KNOWN
            if not is_open_ended and position + size > len(data):
                raise ValueError(f"the WAV file ends after {len(data) - position:,} of its {size:,} bytes of samples")
            # Some servers stream one whole file for each sentence.
            goes_on = is_open_ended or data.startswith(b"RIFF", position + size)
            return WavSamples(position, len(data) if goes_on else position + size, bytes_per_s)
        position += size + size % 2
    raise ValueError("the WAV file has no format or no samples")


def audio_seconds(data: bytes) -> float | None:
    """None where the file does not say, as in raw AAC, WebM and streamed FLAC."""
    kind = audio_format(data)
    if kind == "wav":
        return wav_samples(data).seconds
    if kind not in ("mp3", "flac", "ogg", "m4a"):
        return None
    from tinytag import TinyTag, TinyTagException

    try:
        return TinyTag.get(f"audio.{kind}", io.BytesIO(data), tags=False).duration or None
    except TinyTagException:
        return None
