from tests.real.reproducing import FAULT_FAMILIES, assert_reproduced, checks_of, errors, probe, rerun, routes


def test_mistakes_and_overflow(ollama):
    # A long prompt takes a CPU several seconds, so one route of each API stands for the rest.
    target = probe(ollama.url, "--protocol", "openai-completions", "--protocol", "ollama-chat", only=FAULT_FAMILIES)
    assert checks_of(errors(target)) == {"context.silent-truncation", "status.server-error", "hidden.empty-answer"}
    cut = routes(target, "context.silent-truncation")
    assert set(cut) == {"POST /v1/completions", "POST /api/chat"}
    assert "a conversation just over the limit" in cut["POST /api/chat"]["cases"]
    assert '"prompt_tokens":512' in rerun(cut["POST /v1/completions"])[1]
    assert "`options.num_predict` is a string" in routes(target, "status.server-error")["POST /api/chat"]["cases"]
    assert "`prompt` missing" in routes(target, "hidden.empty-answer")["POST /v1/completions"]["cases"]
    assert_reproduced(errors(target, "status", "hidden"))


def test_an_invalid_schema_is_sent_only_at_the_disruptive_level(ollama):
    for level, sent in (("standard", False), ("disruptive", True)):
        target = probe(ollama.url, "--protocol", "openai-chat", "--level", level, "--yes", only=("status",))
        assert any("invalid JSON schema" in finding["cases"] for finding in errors(target)) == sent


def test_a_text_model_is_not_taken_for_one_that_sees_or_hears_badly(ollama):
    target = probe(ollama.url, "--protocol", "ollama-chat,openai-transcriptions", only=("media",))
    titles = {finding["check"]: finding["title"] for finding in target["findings"]}
    assert not errors(target)
    assert "media.wrong-color" not in titles
    assert titles["media.wrong-transcript"] == "Recordings are accepted, but the chat model does not transcribe them"
