"""What SmolVLM-256M-Instruct answered under `transformers serve`, replayed to the `media` family."""

import base64
import io
import json
import re
from pathlib import Path

import PIL.Image

from tests.mock import MockServer, Response, on
from tests.probe.planting import run_of, worst
from tests.probe.probing import run

RECORDING = Path(__file__).parents[1] / "recorded" / "media" / "smolvlm-transformers-5.27.1.jsonl"


def _described(data_url):
    """An image by what it shows, since another release of Pillow may write other bytes for it."""
    try:
        image = PIL.Image.open(io.BytesIO(base64.b64decode(data_url[1])))
        return f"{image.format} {image.mode} {image.size} {image.convert('RGB').getpixel((0, 0))}"
    except (OSError, ValueError) as error:
        return type(error).__name__


def key_of(body):
    return re.sub(r'data:image/\w+;base64,([^"]*)', _described, json.dumps([body["messages"], body.get("stream")]))


def replaying():
    lines = {key_of(line["request"]): line for line in map(json.loads, RECORDING.read_text().splitlines())}

    @on("/chat/completions")
    def replay(request, answer):
        if (line := lines.get(key_of(request.json))) is None:
            assert b"data:image" not in request.raw, "this request was not recorded"
            return answer(request)
        return Response(line["body"].encode(), line["status"], {"content-type": line["content_type"]})

    return MockServer("generic", faults=[replay])


def test_a_small_model_that_misses_one_of_two_colors_is_not_blamed_but_its_servers_crash_is():
    with replaying() as server:
        result = run(server.url, "media", protocols=["openai-chat"])
    assert worst(result) == {"media.corrupt-image": "error"}
    assert result.findings[0].cases == ["a PNG image that is cut short"]
    for check in ("media.stale-image", "media.lost-image", "media.wrong-color", "media.server-error"):
        assert run_of(result, check).status == "passed"
    assert "though the model missed a color" in run_of(result, "media.lost-image").note
