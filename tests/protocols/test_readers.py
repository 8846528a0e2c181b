"""The parts of each format that are easy to read wrongly."""

import msgspec
import pytest

from tests.protocols.replies import details, judged, sse


def tgi_event(index, text, special=False, **ending):
    token = {"id": 7, "text": text, "logprob": -0.4, "special": special}
    return {"index": index, "token": token, "generated_text": None, "details": None} | ending


TGI_DETAILS = {"finish_reason": "eos_token", "generated_tokens": 2, "seed": None}
TGI_ENDING = {"generated_text": " world", "details": TGI_DETAILS | {"input_length": 1}}


def test_tgi_leaves_special_tokens_out_of_the_text_and_its_timing():
    reply = judged("tgi", [sse(tgi_event(1, " world")), b":\n\n", sse(tgi_event(2, "</s>", True, **TGI_ENDING))], True)
    assert (reply.outcome, reply.text, reply.finish, reply.deviations) == ("ok", " world", "stop", [])
    assert (reply.output_times, reply.prompt_tokens, reply.output_tokens) == ([1], 1, 2)


def test_tgi_reports_a_lost_token():
    reply = judged("tgi", sse(tgi_event(1, " wo"), tgi_event(3, "</s>", True, **TGI_ENDING)), True)
    assert [deviation.kind for deviation in reply.deviations] == ["event-order", "inconsistent-chunks"]


@pytest.mark.parametrize("wrap", [lambda body: body, lambda body: [body]])
def test_tgi_counts_the_prompt_in_a_header(wrap):
    reply = judged("tgi", wrap({"generated_text": " world", "details": TGI_DETAILS}), headers={"x-prompt-tokens": "5"})
    assert (reply.text, reply.prompt_tokens, reply.output_tokens, reply.deviations) == (" world", 5, 2, [])


@pytest.mark.parametrize(
    ("texts", "ids", "pieces"),
    [
        (["a", "a b", "a b c"], None, ["a", " b", " c"]),
        (["a", " b", " c"], None, ["a", " b", " c"]),
        (["a", "ab", "c"], None, ["a", "ab", "c"]),
        (["Paris", "Paris"], None, ["Paris"]),
        (["Paris", ""], None, ["Paris"]),
        (["", "a", "ab"], None, ["a", "b"]),
        (["!", "!", "!"], None, ["!", "!", "!"]),
        (["!", "!!", "!!!"], [1, 1, 1], ["!", "!", "!"]),
        (["!", "!!"], [1], ["!", "!!"]),
        (["a", "a", "a"], [1, 2, 2], ["a"]),
        (["a", "a b"], [1], ["a", " b"]),
    ],
)
def test_sglang_tells_cumulative_text_from_incremental(texts, ids, pieces):
    events = [{"text": text, "meta_info": {"id": "1", "completion_tokens": n}} for n, text in enumerate(texts, 1)]
    events[-1]["meta_info"]["finish_reason"] = {"type": "length"}
    events[-1]["output_ids"] = ids
    reply = judged("sglang", [sse(event) for event in [*events, "[DONE]"]], True)
    assert (reply.pieces, len(reply.output_times), reply.deviations) == (pieces, len(pieces), [])


def test_embeddings_come_in_input_order_whatever_their_encoding():
    reply = judged(
        "openai-embeddings", {"data": [{"index": 1, "embedding": "AAAAQA=="}, {"index": 0, "embedding": [1]}]}
    )
    assert (reply.vectors, reply.base64) == ([[1.0], [2.0]], False)


@pytest.mark.parametrize("embedding", ["AAA=", "not base64", "é", [None], [[1.0]]])
def test_an_embedding_that_is_not_numbers_is_malformed(embedding):
    assert judged("openai-embeddings", {"data": [{"embedding": embedding}]}).outcome == "malformed"


@pytest.mark.parametrize("label", ["rerank (v1)", "tei-rerank"])
@pytest.mark.parametrize(
    ("ranks", "problem"), [([(0, 2), (0, 1)], "same"), ([(3, 1)], "no input"), ([(0, 1), (1, 2)], "falling")]
)
def test_a_ranking_points_at_each_document_once_best_first(label, ranks, problem):
    (detail,) = details(judged(label, [{"index": index, "score": score} for index, score in ranks]))
    assert problem in detail


def test_a_lone_probability_gets_its_complement_and_levels_their_order():
    answers = {
        "a": {"type": "noul", "noul": 0.75},
        "b": {"type": "score", "score": 0.5, "probabilities": {"1": 0.5, "0": 0.5}},
    }
    predicate, score = judged("systemone", {"answers": answers}).answers
    assert (predicate.name, predicate.kind, predicate.probabilities) == ("a", "predicate", {"yes": 0.75, "no": 0.25})
    assert list(score.probabilities) == ["0", "1"]


def test_an_unfinished_ollama_body_is_no_answer():
    assert judged("ollama-generate", {"response": "Hi", "done": False}).outcome == "malformed"


HEAD = {"id": "1", "type": "message", "role": "assistant", "model": "m", "content": []}
USAGE = {"input_tokens": 2, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 4, "output_tokens": 1}
MESSAGE = [
    {"type": "message_start", "message": HEAD | {"usage": USAGE}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 3, "output_tokens": 2}},
    {"type": "message_stop"},
]


def test_messages_adds_cached_tokens_to_the_latest_input_count_and_skips_unknown_events():
    events = [{"type": "ping"}, *MESSAGE, {"type": "novelty", "delta": 7}]
    reply = judged("anthropic-messages", sse(*events, named=True) + sse("[DONE]"), True)
    assert (reply.prompt_tokens, reply.cached_tokens, reply.output_tokens, reply.deviations) == (37, 30, 2, [])


@pytest.mark.parametrize(
    ("lost", "problem"), [(0, "begin with"), (1, "not open"), (3, "never closed"), (4, "stop_reason")]
)
def test_messages_needs_each_of_its_events(lost, problem):
    (detail,) = details(judged("anthropic-messages", sse(*MESSAGE[:lost], *MESSAGE[lost + 1 :], named=True), True))
    assert problem in detail


def test_messages_needs_event_lines():
    (detail,) = details(judged("anthropic-messages", sse(*MESSAGE), True))
    assert "`event:` line is missing" in detail


@pytest.mark.parametrize(
    ("label", "body"),
    [
        ("openai-completions", {"choices": [{"text": "Hi"}], "usage": {"completion_tokens": 10**30}}),
        ("caikit (text-generation)", {"generated_text": "Hi", "generated_tokens": 10**30}),
        ("caikit (embedding)", {"result": {"data": {"values": [0.5]}}, "input_token_count": 10**30}),
        ("tgis-grpc", {"responses": [{"text": "Hi", "generated_token_count": 2**32 - 1}]}),
    ],
)
def test_a_count_too_large_for_the_records_is_malformed(label, body):
    assert judged(label, body).outcome == "malformed"


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}


def test_content_may_be_a_list_of_parts_and_thinking_parts_are_reasoning():
    contents = [[THINKING], [{"type": "reference", "reference_ids": [1]}], [{"type": "text", "text": "Hi"}], " there"]
    chunks = [{"choices": [{"delta": {"content": content}}]} for content in contents]
    reply = judged("openai-chat", [*map(sse, chunks), sse({"choices": [{"finish_reason": "stop"}]})], True)
    assert (reply.outcome, reply.text, reply.reasoning) == ("ok", "Hi there", ["Hmm."])
    assert (reply.output_times, reply.first_answer_at) == ([1, 3, 4], 3)
    assert any("list of parts" in detail for detail in details(reply))


TOKEN = {"token": "Hi", "logprob": -0.25, "top_logprobs": [{"token": "Yo", "logprob": -2.0}]}
TGI_TOKENS = {"tokens": [{"text": "Hi", "logprob": -0.25}], "top_tokens": [[{"text": "Yo", "logprob": -2.0}]]}
SGLANG_TOKENS = {"output_token_logprobs": [[-0.25, 1, "Hi"]], "output_top_logprobs": [[[-2.0, 2, "Yo"]]]}
LEGACY_TOKENS = {"tokens": ["Hi"], "token_logprobs": [-0.25], "top_logprobs": [{"Yo": -2.0}]}


@pytest.mark.parametrize(
    ("label", "body"),
    [
        ("openai-chat", {"choices": [{"message": {"content": "Hi"}, "logprobs": {"content": [TOKEN]}}]}),
        ("openai-completions", {"choices": [{"text": "Hi", "logprobs": LEGACY_TOKENS}]}),
        ("openai-responses", {"output": [{"type": "message", "content": [{"text": "Hi", "logprobs": [TOKEN]}]}]}),
        ("ollama-generate", {"response": "Hi", "done": True, "logprobs": [TOKEN]}),
        ("llamacpp", {"content": "Hi", "stop": True, "completion_probabilities": [TOKEN]}),
        ("tgi", {"generated_text": "Hi", "details": TGI_TOKENS}),
        ("sglang", {"text": "Hi", "meta_info": SGLANG_TOKENS}),
    ],
)
def test_log_probabilities_are_kept_in_one_form(label, body):
    assert msgspec.to_builtins(judged(label, body).logprobs) == [TOKEN]


def chat(content, finish="length", **usage):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish}], "usage": usage}


@pytest.mark.parametrize(
    ("label", "body", "finish"),
    [
        ("openai-chat", chat("Hi", "content_filter"), "content_filter"),
        ("openai-chat", chat("", "RECITATION"), "content_filter"),
        ("openai-chat", chat("Hi", "insufficient_system_resource"), "interrupted"),
        (
            "anthropic-messages",
            {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "refusal"},
            "content_filter",
        ),
        (
            "openai-responses",
            {"output": [], "status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
            "content_filter",
        ),
        ("tgis-grpc", {"responses": [{"text": "Hi", "stop_reason": "TIME_LIMIT"}]}, "interrupted"),
    ],
)
def test_a_reply_that_the_server_ended_is_a_failure_with_its_reason(label, body, finish):
    reply = judged(label, body)
    assert (reply.outcome, reply.finish) == ("server_ended", finish)
    assert reply.message.endswith(reply.server_ended)


@pytest.mark.parametrize(
    ("label", "body", "outcome"),
    [
        ("openai-chat", chat("Hi", "novel_reason"), "ok"),
        ("openai-chat", chat("", completion_tokens=8), "empty"),
        ("openai-chat", chat("", completion_tokens=8, completion_tokens_details={"reasoning_tokens": 0}), "empty"),
        ("openai-chat", chat("", completion_tokens=8, completion_tokens_details={"reasoning_tokens": 8}), "ok"),
        ("openai-chat", chat(None, prompt_tokens=5, completion_tokens=0, total_tokens=13), "ok"),
        ("openai-responses", {"output": [], "usage": {"output_tokens_details": {"reasoning_tokens": 8}}}, "ok"),
        ("anthropic-messages", {"content": [{"type": "redacted_thinking"}], "usage": {"output_tokens": 8}}, "ok"),
        ("ollama-generate", {"response": "", "done": True, "eval_count": 8}, "empty"),
        ("openai-embeddings", {"data": [], "usage": {"prompt_tokens": 2, "total_tokens": 9}}, "empty"),
    ],
)
def test_counted_tokens_are_no_answer_unless_they_are_declared_as_reasoning(label, body, outcome):
    assert judged(label, body).outcome == outcome
