"""Load with images, recordings and speech."""

import pytest

from tests.load.running.driving import load
from tests.mock import MockServer
from tests.mock.media import IMAGE_TOKENS, WORD_S, audio_server, form_of, vision


def test_every_image_differs_and_its_tokens_set_off_no_warning(tmp_path):
    workload = {"prompt_tokens": 20, "output_tokens": 4, "images": {"count": 2, "size": "64x48"}}
    with MockServer("generic", faults=[vision()]) as server:
        _, result = load(tmp_path, target=server.url, workload=workload, stages={"users": 2, "requests": 20})
    images = [image for request in server.posts() for image in request.images]
    assert len({image.tobytes() for image in images}) == len(images) == 42
    assert {image.size for image in images} == {(64, 48)}
    stage = result["stages"][0]
    assert stage["requests"]["ok"] == 20
    assert stage["prompt_tokens_mean"] > 20 + 2 * IMAGE_TOKENS
    assert [each for each in result["warnings"] if "prompt" in each["message"]] == []
    assert "base64" not in str(result)


def test_seconds_of_audio_and_the_time_to_the_first_audio(tmp_path):
    with audio_server(ttft=0.05) as server:
        mix = [
            {"name": "hear", "target": {"model": "whisper"}, "workload": {"audio": {"length": "5s"}}},
            {"name": "speak", "target": {"model": "tts"}, "workload": {"prompt_tokens": 12}},
        ]
        gates = ["ttfa.p50 < 10ms", "audio_seconds_per_s > 0.01"]
        _, result = load(tmp_path, target=server.url, mix=mix, gates=gates, stages={"users": 2, "requests": 20})
    hear, speak = result["stages"][0]["parts"]
    assert hear["audio_seconds_per_s"] == pytest.approx(5 * hear["requests_per_s"])
    assert speak["audio_seconds_per_s"] == pytest.approx(12 * WORD_S * speak["requests_per_s"])
    # The WAV header comes at once, and the samples only after the wait.
    assert (hear["ttfa_ms"]["count"], speak["ttfa_ms"]["p50"] >= 50) == (0, True)
    assert [gate["passed"] for gate in result["gates"] if gate["rule"] in gates] == [False, True]
    sent = [form_of(request)["file"] for request in server.posts("/transcriptions") if len(request.raw) > 100_000]
    assert len(set(sent)) == len(sent) == hear["requests"]["ok"]
