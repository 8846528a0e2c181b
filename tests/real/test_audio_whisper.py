import pytest

from tests.load.running.driving import load
from tests.real import servers
from tests.real.reproducing import assert_reproduced, probe, rerun, routes


@pytest.fixture(scope="module")
def whisper():
    with servers.transformers_serve() as server:
        yield server


def test_the_probe_hears_the_sentence_and_finds_the_servers_faults(whisper):
    target = probe(whisper.url, "--model", "whisper-tiny", only=("media", "status.server-error"))
    assert [each["protocol"] for each in target["surfaces"] if each["state"] == "working"] == ["openai-transcriptions"]
    found = {each["check"]: each for each in target["findings"]}
    assert set(found) == {"status.server-error", "media.wrong-format"}
    crash = routes(target, "status.server-error")["POST /v1/audio/transcriptions"]
    assert "a file that is not audio" in crash["cases"]
    assert_reproduced([crash])
    # The server ignores response_format, and the curl line carries the recording.
    assert "open the door" in rerun(found["media.wrong-format"])[1].lower()


def test_load_reports_seconds_of_audio(tmp_path, whisper):
    target = {"url": whisper.url, "model": "whisper-tiny", "protocol": "openai-transcriptions"}
    workload = {"audio": {"length": "4s"}, "expect": "door"}
    _, result = load(tmp_path, target=target, workload=workload, stages={"users": 2, "requests": 4})
    stage = result["stages"][0]
    assert stage["requests"]["ok"] == 4
    assert stage["audio_seconds_per_s"] == pytest.approx(4 * stage["requests_per_s"], rel=0.01)
