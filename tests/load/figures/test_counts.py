"""From a reply's bytes to a verdict: usage, hidden reasoning, finish reasons and forced lengths."""

import pytest

from infercheck.load.engine.counting import ReplyCounter
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.call import Call
from infercheck.load.workload.prepared import PreparedPart
from infercheck.protocols.core.exchange import Exchange
from infercheck.protocols.core.judge import judge
from infercheck.protocols.core.reply import Finish, Reply
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.protocols.core.token_counts import prompt_count_fault
from infercheck.results.compare import against_baseline
from tests.load.figures.runs import codes, run, stream, streams
from tests.protocols.replies import BY_LABEL, MODEL, sse

CHAT = BY_LABEL["openai-chat"]
FORCING = PreparedPart(name="m", protocol=CHAT.name, variant=None, model=MODEL, options=(Option.FORCE_LENGTH,))


def record_of(pieces, finish="length", thoughts=(), extra=None, **usage):
    """A stream under a `max_tokens` of 32, with 40 ms between its events."""
    request = CHAT.build(MODEL, RequestSpec("Hi", 32, stream=True))
    deltas = [*({"reasoning_content": each} for each in thoughts), *({"content": each} for each in pieces)]
    last = {"choices": [{"finish_reason": finish}], "usage": {"completion_tokens": len(deltas)} | usage}
    body = sse(*({"choices": [{"delta": delta}]} for delta in deltas), last)
    reply = judge(CHAT, Exchange(request, 200, {"content-type": "text/event-stream"}, [(1.0, body)]))
    record = stream(gaps=(40,) * (len(deltas) - 1), outcome=reply.outcome, ttfo_ms=100.0 + 40 * len(thoughts))
    ReplyCounter(FORCING, WorkloadSettings(extra=extra or {}), None).fill(record, Call(0, 0, CHAT, request), reply)
    return record


def words(count):
    return [" word"] * count


def declared(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


@pytest.mark.parametrize(
    ("reply", "hidden"),
    [
        ({"pieces": words(8), "completion_tokens": 32, **declared(24)}, 24),
        ({"pieces": words(8), "prompt_tokens": 5, "total_tokens": 37}, 24),
        ({"pieces": words(8), "prompt_tokens": 5, "total_tokens": 37, **declared(24)}, 24),
        ({"pieces": words(8), "thoughts": ["In", " short."], "completion_tokens": 32, **declared(24)}, 24),
        ({"pieces": words(8), "thoughts": words(24), **declared(24)}, None),
        ({"pieces": words(32), **declared(24)}, None),
    ],
    ids=["declared", "only in the total", "declared beside the output", "summarised", "streamed", "in the text"],
)
def test_tpot_is_the_true_pace_however_reasoning_is_reported(reply, hidden):
    result = run([record_of(**reply)])
    stage = result.stages[0]
    assert (stage.tpot_ms.p50, stage.hidden_reasoning_tokens, result.verdict) == (40, hidden, "pass")
    assert ("hidden-reasoning" in codes(result.warnings)) == bool(hidden)


@pytest.mark.parametrize(
    ("pieces", "counted", "warning"),
    [
        (words(32), 320, "usage-not-believed"),
        (words(32), 64, "usage-not-believed"),
        (words(5), 25, "usage-not-believed"),
        (words(32), 1, "usage-not-believed"),
        (words(2), 32, "tokens-without-text"),
    ],
    ids=["tenfold", "twofold", "characters", "one", "without text"],
)
def test_a_gate_cannot_pass_on_a_count_that_the_text_contradicts(pieces, counted, warning):
    result = run([record_of(pieces, completion_tokens=counted) for _ in range(4)], "tpot.p50 < 25ms")
    assert (result.verdict, codes(result.problems)) == ("invalid", ["unreliable-figure"])
    assert warning in codes(result.warnings)


@pytest.mark.parametrize(
    ("pieces", "counted"),
    [
        (words(64), 64),
        (words(34), 34),
        ([" a word or two"] * 8, 32),
        (["语言"] * 16, 32),
        (["a"] * 32, 32),
        (["1 2 3 4 5 6 7 8 9 10"], 20),
    ],
    ids=["max_tokens ignored", "overshoot", "several to an event", "Chinese", "bytes as tokens", "digits"],
)
def test_unusual_but_possible_counts_are_believed(pieces, counted):
    assert record_of(pieces, completion_tokens=counted).output_tokens == counted


def test_a_prompt_counted_in_characters_is_not_believed():
    protocol, text = BY_LABEL["openai-embeddings"], "a few words to embed"
    request = protocol.build(MODEL, RequestSpec(text, texts=(text,)))

    def fault(tokens):
        body = b'{"data": [{"embedding": [1]}], "usage": {"prompt_tokens": %d}}' % tokens
        return prompt_count_fault(protocol, request, judge(protocol, Exchange(request, 200, {}, [(1.0, body)])))

    assert (fault(14), fault(40)) == (None, "40 prompt tokens for exactly as many characters")


@pytest.mark.parametrize("gaps", [(0.01,) * 31, ()], ids=["a burst", "one event"])
def test_a_buffered_stream_decides_no_gate_on_its_pace(gaps):
    records = streams(4, ttft=1000.0, gaps=gaps, output_tokens=32)
    result = run(records, "tpot.p50 < 25ms", "attainment > 90%", "e2e.p50 < 2s", slo_ms={"tpot": 25})
    assert [gate.note is not None for gate in result.gates] == [True, True, False, False]


def test_finish_reasons_are_counted_and_gated():
    records = [record_of(words(32)), record_of(words(32)), record_of(words(2), "content_filter")]
    result = run(records, "finish.length >= 60%", "finish.content_filter == 0")
    assert result.stages[0].finish_reasons == {"length": 2, "content_filter": 1}
    assert result.stages[0].requests.failed == {"server_ended": 1}
    assert [gate.passed for gate in result.gates[:2]] == [True, False]


@pytest.mark.parametrize(
    ("full", "short", "cut"),
    [
        (15, {"pieces": words(16), "finish": "stop"}, 5),
        (15, {"pieces": [*words(15), "."], "finish": "stop"}, 0),
        (15, {"pieces": words(16), "finish": "stop", "extra": {"stop": ["\n"]}}, 0),
        (15, {"pieces": words(16), "finish": "length"}, 0),
        (15, {"pieces": words(29), "finish": "stop"}, 0),
        (2, {"pieces": words(16), "finish": "stop"}, 0),
    ],
    ids=["cut", "the model stopped", "a stop string", "an unknown context", "nearly whole", "length not forced"],
)
def test_a_short_reply_was_cut_only_if_the_server_forces_lengths(full, short, cut):
    records = [*(record_of(**short) for _ in range(5)), *(record_of(words(32)) for _ in range(full))]
    requests = run(records).stages[0].requests
    assert (requests.total, requests.failed.get("truncated", 0)) == (full + 5, cut)


def test_an_old_baseline_does_not_show_the_corrected_tpot_as_a_regression():
    def result(definitions, **fields):
        return run(streams(50, gaps=(40,) * 7, output_tokens=32, **fields), definitions=definitions)

    now = result(2, hidden_reasoning_tokens=24, streamed_tokens=8)
    assert against_baseline(result(1), now).verdict == "pass"
    assert against_baseline(result(2), now).verdict == "fail"


def test_events_of_several_words_are_not_taken_for_tokens():
    record = record_of([" one two three"] * 8, completion_tokens=None)
    assert run([record], "tpot.mean < 1s").verdict == "invalid"


@pytest.mark.parametrize(("obeys", "is_judged"), [(True, True), (False, False)])
def test_a_server_that_lets_the_model_stop_is_not_blamed_for_a_short_answer(obeys, is_judged):
    request, record = CHAT.build(MODEL, RequestSpec("Hi", 32, stream=True)), stream()
    reply = Reply(pieces=["Paris"], output_tokens=1, output_times=[0.1], finishes={0: Finish.STOP})
    ReplyCounter(FORCING, WorkloadSettings(), obeys).fill(record, Call(0, 0, CHAT, request), reply)
    assert bool(record.forced_length) == is_judged
