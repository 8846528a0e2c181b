"""Vision and audio for the mock server, as faults that sit in front of its text routes."""

import base64
import email.parser
import io
import json
import math
import struct
import wave

import PIL.Image

from tests.mock.faults import on
from tests.mock.messages import Refusal, Response
from tests.mock.server import MockServer
from tests.mock.tampering import objects_in

COLORS = {"red": (255, 0, 0), "green": (0, 170, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0), "gray": (99, 99, 99)}
IMAGE_TOKENS = 20
HEARD = "Please open the door for me."
WORD_S = 0.25
_IMAGE_DATA = {
    "image_url": lambda part: part["image_url"]["url"].partition(";base64,")[2],
    "input_image": lambda part: part["image_url"].partition(";base64,")[2],
    "image": lambda part: part["source"]["data"],
}


def decoded(data):
    try:
        image = PIL.Image.open(io.BytesIO(base64.b64decode(data, validate=True)))
        if max(image.size) > 4096:
            raise ValueError("it is too large")
        return image.convert("RGB")
    except (OSError, ValueError) as error:
        raise Refusal(400, f"The image cannot be read: {error}") from None


def color_of(image):
    return min(COLORS, key=lambda name: math.dist(COLORS[name], image.getpixel((0, 0))))


def vision(see=lambda images: list(map(color_of, images)), decode=decoded, tokens=IMAGE_TOKENS):
    """Takes the images out of a request, and has the model say the colors that `see` finds in them."""

    @on()
    def sees(request, answer):
        body = request.json
        messages = body.get("messages") or body.get("input")
        holders = [each for each in messages if isinstance(each, dict)] if isinstance(messages, list) else [body]
        images = [decode(data) for holder in holders for data in _take_images(holder)]
        request.images = images
        for part in _images_in_results(holders):
            part.update(type="text" if part["type"] == "image" else "input_text", text=" pixels" * tokens)
        if images and (colors := see(images)):
            # The model repeats what follows the last colon, and counts one token a word.
            text = " pixels" * tokens * len(colors) + " repeat: " + " ".join(colors)
            last, field = holders[-1], "prompt" if holders[-1] is body else "content"
            if isinstance(last[field], list):
                last[field][-1]["text"] += text
            else:
                last[field] += text
        return answer(request)

    return sees


def _images_in_results(messages):
    results = (each for each in objects_in(messages) if each.get("type") in ("tool_result", "function_call_output"))
    return [part for result in results for part in objects_in(result) if part.get("type") in ("image", "input_image")]


def _take_images(message):
    found, parts = message.pop("images", []), message.get("content")
    for part in list(parts) if isinstance(parts, list) else ():
        if isinstance(part, dict) and isinstance(part.get("type"), str) and part["type"] in _IMAGE_DATA:
            found.append(_IMAGE_DATA[part["type"]](part))
            parts.remove(part)
    return found


def form_of(request):
    head = f"Content-Type: {request.headers.get('content-type')}\r\n\r\n".encode()
    form = email.parser.BytesParser().parsebytes(head + request.raw)
    if not form.is_multipart():
        raise Refusal(400, "The body must be a multipart form")
    parts = form.get_payload()
    return {part.get_param("name", header="content-disposition"): part.get_payload(decode=True) for part in parts}


def _transcribe(request):
    form = form_of(request)
    if form.get("model") != b"whisper":
        raise Refusal(404, "No such transcription model")
    try:
        with wave.open(io.BytesIO(form["file"])) as sound:
            seconds = sound.getnframes() / sound.getframerate()
    except (KeyError, EOFError, wave.Error):
        raise Refusal(400, "The file must be WAV audio") from None
    timed = {"segments": [{"id": 0, "start": 0.0, "end": seconds, "text": HEARD}]}
    if form.get("timestamp_granularities[]") == b"word":
        timed = {"words": [{"word": w, "start": n / 4, "end": n / 4 + 0.2} for n, w in enumerate(HEARD.split())]}
    formats = {
        b"json": {"text": HEARD},
        b"text": HEARD + "\n",
        b"srt": f"1\n00:00:00,000 --> 00:00:02,000\n{HEARD}\n\n",
        b"vtt": f"WEBVTT\n\n00:00.000 --> 00:02.000\n{HEARD}\n\n",
        b"verbose_json": {"language": "english", "duration": seconds, "text": HEARD, **timed},
    }
    if (wanted := form.get("response_format", b"json")) not in formats:
        raise Refusal(400, "Unknown response_format")
    return Response(formats[wanted])


def wav_header(length=0xFFFFFFFF):
    """For 24 kHz, 16-bit mono. By default the length is left open, as a server that streams writes it."""
    return struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", length, b"WAVEfmt ", 16, 1, 1, 24000, 48000, 2, 16, b"data", length)


def _speak(request):
    body, word = request.json, (bytes(range(250)) * 48)[: int(WORD_S * 48000)]
    if body.get("model") != "tts":
        raise Refusal(404 if isinstance(body.get("model"), str) else 400, "No such speech model")
    if not (isinstance(body.get("input"), str) and body["input"] and body.get("voice") in ("alloy", "nova")):
        raise Refusal(400, f"A text and a known voice are required, not {json.dumps(body.get('voice'))}")
    if (wanted := body.get("response_format")) not in ("wav", "pcm"):
        raise Refusal(400, "The formats are wav and pcm")

    def pieces():
        yield wav_header() if wanted == "wav" else b""
        request.wait(request.engine.ttft)
        yield from [word] * len(body["input"].split())

    return Response(events=pieces(), headers={"content-type": f"audio/{wanted}"})


@on()
def _audio_routes(request, answer):
    handler = {"/v1/audio/transcriptions": _transcribe, "/v1/audio/speech": _speak}.get(request.path)
    if handler is None:
        raise Refusal(404, "Not Found", "route")
    request.engine.authorise(request.headers)
    return handler(request)


def audio_server(*faults, **options):
    """A server with only the models `whisper` and `tts`. Speech takes WORD_S seconds a word, after the `ttft`."""
    return MockServer("generic", faults=[*faults, _audio_routes], models={"whisper": "chat", "tts": "chat"}, **options)
