"""The `media` family, and the other families on audio routes."""

import subprocess

import PIL.Image
import pytest

from tests.mock import MockServer, Response, error, on
from tests.mock.media import audio_server, color_of, decoded, form_of, vision, wav_header
from tests.probe.planting import planted, probe, run_of, serving, worst
from tests.probe.probing import run, states

WITH_IMAGES = ("openai-chat", "openai-responses", "anthropic-messages", "ollama-chat", "ollama-generate")
AUDIO = ("openai-transcriptions", "openai-speech")


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace", check=True).stdout


@pytest.mark.parametrize("place", WITH_IMAGES)
def test_a_model_that_sees_passes_every_check(place):
    # The huge image takes seconds to make, and is the same on every protocol.
    level = "disruptive" if place == "openai-chat" else "standard"
    with serving(place, vision()) as server:
        result = probe(server, place, "media", level=level)
    assert result.findings == []
    assert {each.status for each in result.surfaces[0].checks} == {"passed"}
    assert any(len(request.images) == 2 for request in server.posts())
    assert not any(b"http" in request.raw for request in server.posts())


@pytest.mark.parametrize("place", WITH_IMAGES)
def test_a_text_model_that_refuses_images_passes(place):
    result = planted(place, "media")
    assert result.findings == []
    assert "refused with 400" in run_of(result, "media.lost-image").note


@pytest.mark.parametrize("holds", ["every size", "the last image"])
def test_a_cache_that_ignores_the_pixels(holds):
    cache = {}

    def see(images):
        sizes = tuple(image.size for image in images)
        if holds == "the last image" and sizes not in cache:
            cache.clear()
        return cache.setdefault(sizes, list(map(color_of, images)))

    with serving("openai-chat", vision(see)) as server:
        result = probe(server, "openai-chat", "media")
        assert worst(result) == {"media.stale-image": "error"}
        cache.clear()
        assert shell(result.findings[0].curl).count("green") == 2


@pytest.mark.parametrize(("tokens", "severity"), [(20, "error"), (0, "warning")])
def test_only_the_first_of_two_images_is_seen(tokens, severity):
    result = planted("openai-chat", "media", vision(lambda images: [color_of(images[0])], tokens=tokens))
    assert worst(result) == {"media.lost-image": severity}
    assert result.findings[0].cases == ["a blue image and a yellow image"]


def test_an_image_in_an_earlier_turn_is_dropped():
    @on()
    def keeps_only_text(request, answer):
        for message in request.json["messages"][:-1]:
            message["content"] = message["content"][:1]
        return answer(request)

    result = planted("openai-chat", "media", keeps_only_text, vision())
    assert worst(result) == {"media.lost-image": "error"}
    assert result.findings[0].cases == ["a yellow image in an earlier turn"]


def test_a_text_model_that_drops_images_is_a_warning_and_one_route_that_does_is_an_error():
    assert worst(planted("openai-chat", "media", vision(lambda images: []))) == {"media.lost-image": "warning"}
    with MockServer(faults=[on("/messages")(vision(lambda images: [])), vision()]) as server:
        result = run(server.url, "media", protocols=["openai-chat", "anthropic-messages"])
    assert [(each.protocol, each.severity) for each in result.findings] == [("anthropic-messages", "error")]


def test_a_model_that_cannot_name_colors_is_not_blamed():
    result = planted("openai-chat", "media", vision(lambda images: ["square"] * len(images)))
    assert result.findings == []
    assert run_of(result, "media.stale-image").status == "inconclusive"


def test_a_text_model_that_gets_a_marker_and_guesses_a_color_is_told_apart_from_wrong_pixels():
    guessing = vision(lambda images: ["blue"] * len(images), tokens=4)
    assert worst(planted("openai-chat", "media", guessing)) == {"media.lost-image": "warning"}
    assert planted("openai-chat", "media", vision(tokens=4)).findings == []


def test_red_and_blue_are_swapped():
    swapped = vision(decode=lambda data: PIL.Image.merge("RGB", decoded(data).split()[::-1]))
    assert worst(planted("openai-chat", "media", swapped)) == {"media.wrong-color": "warning"}


def crashing_on(word):
    @on()
    def crashes(request, answer):
        response = answer(request)
        return error(request, 500) if response.status == 400 and word in str(response.body) else response

    return crashes


def test_a_corrupt_or_huge_image_gets_a_server_error():
    with serving("openai-chat", crashing_on("cannot be read"), vision()) as server:
        assert worst(probe(server, "openai-chat", "media")) == {"media.corrupt-image": "error"}
        result = probe(server, "openai-chat", "media.extreme-image", level="disruptive")
        assert result.findings[0].cases == ["an image of 8192 x 8192 pixels"]
        assert " 500 " in shell(result.findings[0].curl)


@pytest.mark.parametrize(("message", "severity"), [("image input is not supported", "warning"), ("KeyError", "error")])
def test_a_server_error_for_any_image(message, severity):
    fault = on()(lambda request, answer: error(request, 500, message) if b"base64" in request.raw else answer(request))
    assert worst(planted("openai-chat", "media", fault)) == {"media.server-error": severity}


def test_a_server_with_only_audio_models_is_found_and_passes_the_whole_catalogue():
    with audio_server() as server:
        result = run(server.url, level="disruptive")
    assert result.findings == []
    working = {place for place, state in states(result).items() if state == "working"}
    assert working == {("whisper", "openai-transcriptions"), ("tts", "openai-speech")}


def test_a_chat_model_is_not_blamed_for_the_audio_routes():
    fault = on("/transcriptions", "/speech")(lambda request, answer: error(request, 500))
    with MockServer("generic", faults=[fault]) as server:
        assert run(server.url, "mismatch", "response").findings == []
        assert server.posts("/speech")


def audio_findings(fault, *only):
    with audio_server(fault) as server:
        return run(server.url, *(only or ["media"]), protocols=AUDIO)


def test_one_response_format_fails_and_its_curl_line_repeats_the_form():
    @on("/transcriptions")
    def fails(request, answer):
        form = form_of(request)
        is_plain_verbose = form.get("response_format") == b"verbose_json" and "timestamp_granularities[]" not in form
        return error(request, 500) if is_plain_verbose else answer(request)

    with audio_server(fails) as server:
        (finding,) = run(server.url, "media", protocols=AUDIO).findings
        assert (finding.check, finding.cases) == ("media.server-error", ["response_format verbose_json"])
        assert " 500 " in shell(finding.curl)
    repeated = form_of(server.log[-1])
    assert repeated in [form_of(request) for request in server.posts("/transcriptions")[:-1]]


def test_a_file_that_is_not_audio_gets_a_server_error():
    result = audio_findings(crashing_on("WAV"), "status")
    assert "a file that is not audio" in result.findings[0].cases


@pytest.mark.parametrize(
    ("route", "response", "expected"),
    [
        ("/transcriptions", {"text": "please, open a door for me"}, {"media.wrong-format"}),
        ("/transcriptions", {"text": "Thanks for watching!"}, {"media.wrong-format", "media.wrong-transcript"}),
        ("/speech", wav_header(96_000) + bytes(96_000), {"media.wrong-format", "media.broken-speech"}),
        ("/speech", wav_header(250) + bytes(range(250)), {"media.wrong-format", "media.broken-speech"}),
    ],
    ids=["format ignored", "wrong words", "silence", "too short"],
)
def test_one_fixed_response_for_every_format(route, response, expected):
    headers = {"content-type": "audio/wav"} if route == "/speech" else {}
    result = audio_findings(on(route)(lambda request, answer: Response(response, headers=headers)))
    assert worst(result) == dict.fromkeys(expected, "warning")


@pytest.mark.parametrize(
    ("body", "check"),
    [(wav_header(), "hidden.empty-answer"), ({"error": "no GPU"}, "hidden.error-body"), ("OK", "response.malformed")],
    ids=["header only", "error", "text"],
)
def test_speech_without_audio_under_a_200(body, check):
    fault = on("/speech")(lambda request, answer: Response(body) if request.json["model"] == "tts" else answer(request))
    assert worst(audio_findings(fault, "hidden", "response")) == {check: "error"}
