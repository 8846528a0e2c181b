import html
import json
from urllib.parse import quote, quote_plus

import pytest

from infercheck.results.redaction import excerpt, keep_model_names, keep_secret, redact, secret_scope
from infercheck.threads import in_parallel
from infercheck.transport.endpoint import Endpoint

KEY = 'sk-a/b+c&d"e=='

ECHOES = {
    "as it is": KEY,
    "JSON": json.dumps(KEY)[1:-1],
    "JSON in JSON": json.dumps(json.dumps(KEY)[1:-1])[1:-1],
    "PHP's JSON": r"sk-a\/b+c&d\"e==",
    "Go's JSON": r"sk-a/b+c\u0026d\"e==",
    ".NET's JSON": r"sk-a/b\u002Bc\u0026d\u0022e==",
    "a path": quote(KEY),
    "a query": quote_plus(KEY),
    "a query in a query": quote_plus(quote_plus(KEY)),
    "lower-case escapes": quote_plus(KEY).lower(),
    "HTML": html.escape(KEY),
}


@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
def test_a_key_is_masked_however_it_was_escaped(echo):
    keep_secret(KEY)
    assert redact(f"bad key {echo}.") == "bad key [redacted]."


def test_a_secret_that_holds_another_is_masked_whole():
    keep_secret("first-half")
    keep_secret("first-half.second-half")
    assert redact("first-half.second-half") == "[redacted]"


def test_a_key_is_masked_before_the_text_is_cut():
    keep_secret(KEY)
    assert excerpt(f"bad key {KEY}", 14) == "bad key [re..."


def test_a_placeholder_key_is_masked_only_in_a_servers_text():
    keep_secret("ollama")
    assert (redact("ollama-chat"), excerpt("bad key ollama")) == ("ollama-chat", "bad key [redacted]")


def test_a_secret_is_forgotten_with_its_scope_and_known_to_its_threads():
    with secret_scope():
        keep_secret("only-in-here")
        assert in_parallel(redact, ["only-in-here"], 1) == ["[redacted]"]
    assert redact("only-in-here") == "only-in-here"


@pytest.mark.parametrize(
    "given",
    [
        {"api_key": "lm-studio"},
        {"api_key": "studio"},
        {"headers": {"x-routing-key": "lm-studio/Qwen2.5-7B-Instruct"}},
        {"typed": "localhost:1?pool=Qwen2.5-7B"},
    ],
    ids=str,
)
def test_masking_never_rewrites_a_models_name(given):
    Endpoint.parse(**{"typed": "localhost:1"} | given)
    keep_model_names([name := "lm-studio/Qwen2.5-7B-Instruct"])
    assert redact(name) == name
    assert excerpt(f"{name} is loading") == f"{name} is loading"


def test_a_key_is_masked_beside_a_models_name_and_a_real_one_even_inside_it():
    keep_secret("lm-studio")
    keep_secret(KEY)
    keep_model_names(["lm-studio/qwen", f"leak-{KEY}"])
    assert redact(f"lm-studio/qwen, lm-studio, leak-{KEY}") == "lm-studio/qwen, [redacted], leak-[redacted]"


def test_a_query_value_is_secret_unless_it_is_known_to_be_harmless():
    Endpoint.parse("localhost:1?api-version=2024-10-21&pass=Made%2BUp77&tenant=abc&limit=512&route=completions")
    assert excerpt("Made+Up77 at /?api-version=2024-10-21&tenant=abc") == (
        "[redacted] at /?api-version=2024-10-21&[redacted]"
    )
    assert excerpt("at most 512 tokens") == "at most 512 tokens"
    assert redact("openai-completions") == "openai-completions"
