"""The fixture against llama.cpp, behind a gateway that says in a header why it refused."""

import pytest

from tests.real import servers

KEY = "sk-the-owners-key"
GATEWAY = f"""
proxy_buffering off;
if ($http_authorization != "Bearer {KEY}") {{
    add_header x-ext-auth-reason "credential not found" always;
    return 401;
}}
"""


def test_an_acceptance_suite(infercheck, llamacpp_b9222):
    with servers.nginx(llamacpp_b9222.url, GATEWAY) as gateway:
        server = infercheck(gateway.url, api_key=KEY, timeout="5m")
        question = {"input": "What is the capital of France?", "max_tokens": 12}
        server.expect_answer(**question, contains="Paris", stream=True, repeat=3, parallel=True)
        server.expect_refusal("Hello", status=401, reason="not found", reason_header="x-ext-auth-reason")
        server.expect_refusal("word " * 2000, key="own-key", status=400, reason="context size")
        server.require_gates("failed < 1", users=2, requests=4, prompt_tokens=48, output_tokens=4)
        with pytest.raises(pytest.fail.Exception, match=r"(?s)Rome.*Paris.*curl ") as failure:
            server.expect_answer(**question, contains="Rome")
    assert KEY not in str(failure.value)
