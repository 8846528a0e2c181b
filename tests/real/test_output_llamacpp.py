"""Real misconfigurations that leave every reply well formed."""

import pytest

from tests.real import servers
from tests.real.reproducing import checks_of, errors, probe

ONLY_CHAT = ("--protocol", "openai-chat")


@pytest.mark.parametrize(
    ("flags", "check", "text"),
    [
        (("--chat-template", "llama2", "--no-jinja"), "output.no-text", ""),
        (("--rope-scaling", "linear", "--rope-scale", "16"), "output.degenerate", "assistant\nassistant"),
        (("--special",), "output.control-token", "<|im_end|>"),
    ],
)
def test_a_gentle_probe_finds_broken_text(flags, check, text):
    with servers.llamacpp("b9222", *flags) as server:
        target = probe(server.url, *ONLY_CHAT, "--level", "gentle", only=("output",))
    assert check in checks_of(errors(target))
    finding = next(each for each in errors(target) if each["check"] == check)
    assert text in finding["answer"]
    assert "--" in finding["fix"]


def test_a_healthy_server_is_right_along_every_path(llamacpp_b9222):
    target = probe(llamacpp_b9222.url, *ONLY_CHAT, only=("output",))
    assert errors(target) == []
    passed = {run["check"] for run in target["surfaces"][0]["checks"] if run["status"] == "passed"}
    assert {"output.long-prompt", "output.prefix-cache", "output.with-parameter", "output.json"} <= passed
