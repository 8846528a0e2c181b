import json

import pytest

from infercheck.discovery.limits import limit_in_error


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        ("The prompt has 530 tokens, but the model takes at most 512", 512),
        ("max_tokens=10000000 cannot be greater than max_model_len=max_total_tokens=4096.", 4096),
        ("This model's maximum context length is 128,000 tokens. However, you requested 130,012 tokens", 128_000),
        ("Input length 9000 exceeds the maximum allowed length of 8192 tokens", 8192),
        ("Requested tokens (5000) exceed context window of 4096", 4096),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        ("Prompt length (3000) exceeds max_seq_len (2048)", 2048),
        ("Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        ("prompt is too long: 208310 tokens > 200000 maximum", 200_000),
        ("`inputs` must have less than 512 tokens. Given: 600", 512),
        ("Context length 5000 exceeds the maximum of 4096 tokens", 4096),
        ("max_tokens is too large: 10000000. This model supports at most 16384 completion tokens", None),
        ("max_tokens must be at most 8192 tokens", None),
        ("max_tokens=10000000 is too large", None),
        ("Rate limit of 30000 tokens per minute reached", None),
    ],
)
def test_a_context_limit_is_read_from_a_refusal(message, tokens):
    limit = limit_in_error(json.dumps({"error": {"message": message}}).encode())
    assert (limit and limit.tokens) == tokens
