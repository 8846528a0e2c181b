"""What real servers sent, replayed."""

import pytest

from infercheck.protocols.core.judge import judge
from tests.protocols.replies import details, recorded

LLAMACPP, OLD_LLAMACPP, OLLAMA, VLLM = "llama.cpp-b9222", "llama.cpp-b6191", "ollama-0.24.0", "vllm-0.32.0"


@pytest.mark.parametrize(
    ("server", "case", "text", "finish", "tokens"),
    [
        (LLAMACPP, "chat.valid", "Hello! How can", "length", (33, 4)),
        (LLAMACPP, "chat.include_usage.stream", "Hello! How can", "length", (33, 4)),
        (LLAMACPP, "completions.valid.stream", ", I was a", "length", (4, 4)),
        (LLAMACPP, "completion.logprobs.stream", " Wednesday, Thursday,", "length", (14, 4)),
        (LLAMACPP, "messages.valid", "Hello! How can", "length", (33, 4)),
        (LLAMACPP, "messages.valid.stream", "Hello! How can", "length", (33, 4)),
        (OLLAMA, "chat.valid.stream", "Hello! How can", "length", (None, None)),
        (OLLAMA, "messages.valid.stream", "Hi there, welcome", "length", (12, 4)),
        (OLLAMA, "ollama_chat.valid", "Hello! My name", "length", (12, 4)),
        (OLLAMA, "ollama_chat.valid.stream", "Dear Michael,\n", "length", (12, 4)),
        (OLLAMA, "ollama_generate.valid.stream", "I'm excited to", "length", (12, 4)),
        (VLLM, "messages.valid", "Enjoying a Run", "length", (33, 4)),
        (VLLM, "responses.valid", "Hello! How can I help you today?", "stop", (33, 10)),
        (
            VLLM,
            "responses.valid.stream",
            "Hello, welcome to your chat with me. I'm browsing through some of the",
            "length",
            (33, 16),
        ),
    ],
)
def test_a_sound_answer_is_read_without_complaint(server, case, text, finish, tokens):
    reply = judge(*recorded(server, case))
    assert (reply.outcome, reply.text, reply.finish, reply.deviations) == ("ok", text, finish, [])
    assert (reply.prompt_tokens, reply.output_tokens) == tokens


@pytest.mark.parametrize(
    ("server", "case", "outcome", "message"),
    [
        (OLD_LLAMACPP, "route.ollama_chat", "malformed", "`done`"),
        (OLD_LLAMACPP, "no_context_shift:chat.prompt_over_context.stream", "stream_error", "exceeds the available"),
        (OLLAMA, "completions.missing_prompt", "empty", "no output"),
        (OLLAMA, "ollama_generate.missing_prompt", "empty", "no output"),
        (VLLM, "chat.bad_response_schema.stream", "stream_error", ""),
    ],
)
def test_a_failure_under_200_is_no_answer(server, case, outcome, message):
    reply = judge(*recorded(server, case))
    assert (reply.status, reply.outcome) == (200, outcome)
    assert message in reply.message


def test_llamacpp_streams_responses_without_the_indexes_that_clients_need():
    reply = judge(*recorded(LLAMACPP, "responses.valid.stream"))
    assert (reply.outcome, reply.cached_tokens, len(reply.output_times)) == ("ok", 32, 16)
    assert details(reply) == ["`output_index` is missing", "`content_index` is missing"]


def test_a_cross_encoders_scores_are_not_probabilities():
    reply = judge(*recorded(VLLM, "rerank_model:rerank.valid"))
    assert reply.scores == [(0, 4.769143104553223), (1, -8.395255088806152)]
    assert (reply.prompt_tokens, reply.deviations) == (12, [])


@pytest.mark.parametrize("case", ["chat.include_usage.stream", "completions.valid.stream", "messages.valid.stream"])
def test_vllm_streams_have_one_output_event_a_token_and_no_flaw(case):
    reply = judge(*recorded(VLLM, case))
    assert (reply.outcome, reply.finish, len(reply.output_times), reply.deviations) == ("ok", "length", 4, [])
