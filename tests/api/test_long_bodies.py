"""A finding's command stays short: a long body is saved beside the result."""

import subprocess

from infercheck import api
from tests.mock import MockServer, error


def test_a_long_body_is_read_from_a_file_that_the_next_run_sets_aside(tmp_path):
    def fails_on_images(request, answer):
        return error(request, 500) if b"image_url" in request.raw else answer(request)

    with MockServer("vllm", faults=[fails_on_images]) as server:
        result = api.probe(server.url, protocol="openai-chat", only="media", out=tmp_path / "a b")
        command = result.targets[0].findings[0].curl
        saved = sorted((tmp_path / "a b").glob("request-*.json"))
        assert len(command) < 400
        assert any(file.name in command for file in saved)
        assert subprocess.run(["sh", "-c", command], capture_output=True).stdout.startswith(b"HTTP/1.1 500")

        api.probe(server.url, protocol="openai-chat", only="health", out=tmp_path / "a b")

    assert not any(file.exists() for file in saved)
