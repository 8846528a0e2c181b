import html
import json
from urllib.parse import quote, quote_plus

import pytest

from infercheck.results.redaction import excerpt, keep_secret, redact, secret_scope
from infercheck.threads import in_parallel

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
