import json
import statistics
from collections import Counter

import pytest

from infercheck.errors import InputError
from infercheck.load.scenario.lengths import Length
from infercheck.load.workload.source import Workload
from infercheck.load.workload.text import WORD_WIDTH, WORDS, passage
from infercheck.protocols.core.reply import Reply
from infercheck.results.outcomes import Outcome


def words(call):
    return call.request.body["messages"][-1]["content"].split()


def test_the_vocabulary_has_one_word_for_each_byte():
    assert len(set(WORDS)) == 256 and {len(word) for word in WORDS} == {WORD_WIDTH - 1}


@pytest.mark.parametrize("count", [1, 8, 9, 65_536, 200_000])
def test_a_passage_has_exactly_its_words(count):
    text = passage("a", count)
    assert len(text.split(" ")) == count and passage("a", count + 1).startswith(text)


@pytest.mark.parametrize(
    ("settings", "mean", "stddev"),
    [
        ({"mean": 500, "stddev": 50}, 500, 50),
        ({"distribution": "lognormal", "mean": 500, "stddev": 300}, 500, 300),
        ({"distribution": "exponential", "mean": 500}, 500, 500),
        ({"min": 1, "max": 3}, 2, (2 / 3) ** 0.5),
        ({"choices": [10, 30]}, 20, 10),
    ],
)
def test_distributions_have_their_moments(settings, mean, stddev):
    length = Length(**settings)
    drawn = [length.at((step + 0.5) / 3000) for step in range(3000)]
    assert (statistics.mean(drawn), statistics.pstdev(drawn)) == pytest.approx((mean, stddev), rel=0.02)
    assert max(drawn) == length.highest


def test_another_run_has_the_same_lengths_and_other_prompts(prepared):
    run = prepared("workload: {prompt_tokens: {mean: 100, stddev: 20}}")
    first = run.calls(300) + run.calls(300, stage=1)
    run.workload = Workload(run.scenario, run.prepare())
    second = run.calls(300) + run.calls(300, stage=1)
    assert [len(words(call)) for call in first] == [len(words(call)) for call in second]
    assert len({tuple(words(call)[:6]) for call in first + second}) == 1200


def test_workers_divide_one_schedule(prepared):
    run = prepared("stages: [{rate: 50, duration: 1s}]")
    shares = [pair for worker in range(3) for pair in run.workload.schedule(run.plans[0], worker, 3)]
    assert sorted(shares, key=lambda pair: pair[0]) == list(run.workload.schedule(run.plans[0], 0, 1))
    assert len(shares) == 50


def test_prefixes_are_shared_at_the_hit_rate(prepared):
    calls = prepared("workload: {prompt_tokens: 100, prefix: {tokens: 60, hit_rate: 80%, count: 2}}").calls(200)
    shared = [count for count in Counter(tuple(words(call)[:60]) for call in calls).values() if count > 1]
    assert len(shared) == 2 and sum(shared) == pytest.approx(160, abs=2)
    # A prefix cache matches from the start, so no two prompts may agree much beyond the shared part.
    assert len({tuple(words(call)[:68]) for call in calls}) == 200
    assert {len(words(call)) for call in calls} == {97}


def test_a_conversation_carries_real_replies_and_ends_at_a_failure(prepared):
    run = prepared("workload: {turns: 3, prompt_tokens: 20, output_tokens: 4}")
    call, answers = run.calls(1)[0], []
    assert call.follow_up(Reply(Outcome.TRUNCATED, pieces=["half"])) is None
    while call.follow_up:
        answers.append(run.send(call))
        call = call.follow_up(answers[-1])
    messages = call.request.body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user", "assistant", "user"]
    assert [message["content"] for message in messages[1::2]] == [reply.text for reply in answers]
    assert call.turn == 2
    assert [reply.prompt_tokens for reply in (*answers, run.send(call))] == [20, 44, 68]


def test_a_mix_keeps_its_weights_and_each_parts_cancellations(prepared):
    chat = "{weight: 3, target: {model: m}, workload: {cancel: {share: 20%, after: 2s}, extra: {top_p: 0.5}}}"
    run = prepared(f"mix: [{chat}, {{target: {{model: sum, protocol: kserve-v2}}}}]", "kserve")
    calls = run.calls(400)
    counts = Counter((call.protocol.name, call.cancel_after_s) for call in calls)
    expected = {("openai-chat", None): 240, ("openai-chat", 2): 60, ("kserve-v2", None): 100}
    assert counts == pytest.approx(expected, abs=4)
    assert all(call.request.body.get("top_p") == (None if call.part else 0.5) for call in calls)
    assert all(run.send(call).ok for call in calls[:4])


@pytest.mark.parametrize(
    ("flavour", "protocol", "key", "answers"),
    [
        ("vllm-pooling", "openai-embeddings", "batch_size", lambda reply: len(reply.vectors)),
        ("vllm-pooling", "rerank", "documents", lambda reply: len(reply.scores)),
        ("vllm", "decisions", "questions", lambda reply: len(reply.answers)),
        ("triton", "kserve-v2, model: sum", "batch_size", lambda reply: reply.tensors[0].shape[0]),
    ],
)
def test_other_tasks_send_the_items_asked_for(prepared, flavour, protocol, key, answers):
    run = prepared(f"target: {{protocol: {protocol}}}\nworkload: {{{key}: 5}}", flavour)
    call = run.calls(1)[0]
    reply = run.send(call)
    assert call.items == answers(reply) == 5
    assert call.asked_prompt_tokens in (None, reply.prompt_tokens)


def test_a_files_prompts_are_sent_as_they_are_and_in_order(prepared, tmp_path):
    (tmp_path / "p.csv").write_text("prompt,output_tokens\none,7\ntwo,\n")
    calls = prepared("workload: {file: p.csv}").calls(3)
    assert [(*words(call), call.asked_output_tokens) for call in calls] == [("one", 7), ("two", 128), ("one", 7)]
    first, _, again = prepared("workload: {file: p.csv, unique: true, output_tokens: 9}").calls(3)
    assert words(first) != words(again) and (words(first)[-1], first.asked_output_tokens) == ("one", 9)


def test_a_recorded_conversation_ends_before_it_overflows(prepared, tmp_path):
    said = [("system", "brief"), ("human", "a"), ("gpt", "recorded"), ("human", "b")]
    (tmp_path / "s.json").write_text(json.dumps([{"conversations": [{"from": r, "value": v} for r, v in said]}]))
    call = prepared("workload: {file: s.json}").calls(1)[0]
    second = call.follow_up(Reply(pieces=["real"], prompt_tokens=9))
    assert [message["content"] for message in second.request.body["messages"]] == ["brief", "a", "real", "b"]
    assert second.follow_up is None and call.follow_up(Reply(pieces=["real"], prompt_tokens=4090)) is None


def test_batch_bodies_choose_the_protocol_and_get_the_targets_model(prepared, tmp_path):
    body = {"model": "other", "prompt": "hi", "max_tokens": 3, "stream": False}
    (tmp_path / "b.jsonl").write_text(json.dumps({"url": "/v1/completions", "body": body}))
    run = prepared("workload: {file: b.jsonl}")
    call = run.calls(1)[0]
    assert call.request.body == body | {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    assert run.send(call).output_tokens == 3


@pytest.fixture
def replayed(prepared, tmp_path):
    rows = [(0, 40, 5, [1, 2, 3]), (0, 45, 6, [1, 2, 4]), (1000, 9000, 7, [5]), (1000, 20, 0, []), (3000, 20, 8, [6])]
    names = ("timestamp", "input_length", "output_length", "hash_ids")
    (tmp_path / "t.jsonl").write_text("\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows))

    def replayed(settings="", stage=""):
        run = prepared(f"stages: [{{trace: {{file: t.jsonl, block_tokens: 16, {settings}}}, {stage}}}]")
        return run, list(run.workload.schedule(run.plans[0], 0, 1))

    return replayed


def test_a_trace_keeps_times_lengths_and_shared_blocks(replayed):
    run, schedule = replayed()
    sent = [(at, run.send(call).prompt_tokens, call.asked_output_tokens) for at, call in schedule]
    assert sent == [(0, 40, 5), (0, 45, 6), (3, 20, 8)]
    first, second = words(schedule[0][1]), words(schedule[1][1])
    assert first[:32] == second[:32] and first[32:37] != second[32:37]
    assert run.notes["trace-rows-changed"] == (
        "t.jsonl: 1 of 5 rows were skipped as too long for the context of 4,096 tokens; "
        "1 of 5 rows were skipped for having no tokens."
    )


def test_a_trace_is_scaled_spread_clamped_and_cut_short(replayed):
    run, schedule = replayed("speed: 2, spread: true, too_long: clamp", "duration: 1s")
    assert [(at, call.asked_prompt_tokens) for at, call in schedule] == [(0, 40), (0.25, 45), (0.5, 4089)]
    assert run.send(schedule[-1][1]).total_tokens == 4096
    with pytest.raises(InputError, match="has 3 rows to send, and the stage asks for 4"):
        replayed(stage="requests: 4")
