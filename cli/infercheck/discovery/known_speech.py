"""A short recording whose words are known.

It was made for this project with `espeak-ng -v en-us -s 150`, and converted to 16 kHz, 16-bit mono, which every
speech model takes. The samples are rounded to 8 bits, so that the `curl` line that carries them compresses well.
"""

from functools import cache
from importlib.resources import files

from infercheck.protocols.core.audio_files import audio_seconds
from infercheck.protocols.core.forms import Upload

SENTENCE = "Please open the door for me."
"""Whisper-tiny mishears many synthetic sentences, but gets this one right in several of espeak-ng's voices."""


@cache
def known_recording() -> Upload:
    data = files(__package__).joinpath("known_speech.wav").read_bytes()
    return Upload("speech.wav", "audio/wav", data, audio_seconds(data))
