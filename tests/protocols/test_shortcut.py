"""Load's shortcut through the judge changes no outcome, and the splitter sees what a conforming client sees."""

import json
from dataclasses import asdict
from itertools import pairwise

import httpx
from httpx_sse import EventSource
from hypothesis import given, settings
from hypothesis import strategies as st

from infercheck.protocols.core.exchange import Ending, Request
from infercheck.protocols.core.framing import SseSplitter
from infercheck.protocols.core.judge import Judge
from infercheck.protocols.core.lookalikes import texts_of_lookalikes
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.openai.completions import Chat

HEADERS = {"content-type": "text/event-stream"}
TOKEN = b'data: {"choices":[{"index":0,"delta":{"content":"a"},"finish_reason":null}]}\n\n'
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def event(choice=None, delta=None, **top):
    document = {"choices": [{"delta": {"content": "b"} | (delta or {})} | (choice or {})]} | top
    return b"data: %b\n\n" % json.dumps(document).encode()


ODD_VALUES = [None, "", "x", "stop", "error", 0, 1, False, {}, [], {"message": "m"}, {"completion_tokens": 3}]
ODD_PIECES = [
    *(event(**{key: value}) for key in ("choices", "usage", "error", "object", "code") for value in ODD_VALUES),
    *(
        event(choice={key: value})
        for key in ("index", "text", "delta", "message", "logprobs", "finish_reason")
        for value in ODD_VALUES
    ),
    *(
        event(delta={key: value})
        for key in ("content", "refusal", "reasoning", "reasoning_content", "tool_calls", "role")
        for value in ODD_VALUES
    ),
    event(choices=[{"text": "a"}, {"text": "b", "index": 1}]),
    TOKEN.replace(b'"a"', b'"\xff"'),
    TOKEN.replace(b'"a"', b'"\\ud800"'),
]
FRAMING = [
    *(b"event: error\n", b"data: x\n", b": ping\n\n", b"\r", b"\n", b"data: [DONE]\n\n", b"data: \n\n", b"dat"),
    *(TOKEN.replace(b"\n", b"\r\n"), TOKEN.replace(b",", b",\r"), TOKEN.replace(b": ", b":"), TOKEN[:-1], TOKEN * 2),
]


def both_ways(pieces):
    """The slow way is line by line, which neither the judge nor the splitter has a shortcut for."""
    slow, fast = (Judge(Chat(), Request("POST", "/", stream=True), 200, HEADERS) for _ in range(2))
    for at, piece in enumerate(pieces):
        for line in piece.splitlines(keepends=True):
            slow.feed(at, line)
    fast.feed_many(list(range(len(pieces))), pieces)
    return [asdict(judge.finish(Ending.COMPLETE, 99)) for judge in (slow, fast)]


def saying(text, field="content", **top):
    return event(delta={"content": None, field: text}, **top)


def test_the_shortcut_is_taken_for_an_ordinary_token():
    pieces = [saying("c", "reasoning") + TOKEN, event() + saying("d", usage={})]
    times, events = SseSplitter().whole_events([1, 2], pieces)
    assert Chat().read_plain_events(events, times, reply := Reply()) == 3
    assert (reply.reasoning, reply.pieces, reply.output_times) == (["c"], ["a", "b"], [1, 1, 2])


def test_lookalikes_are_read_up_to_the_first_event_that_differs_in_more_than_its_text():
    texts = ["b", '"\n\\', "é😀"]
    events = [*(saying(text, created=1) for text in texts), saying("c", created=2), saying("d", created=1)]
    assert texts_of_lookalikes(saying("a", created=1), "a", events) == texts


def test_a_text_that_stands_twice_in_its_event_is_no_model():
    assert texts_of_lookalikes(saying("m", model="m"), "m", [saying("x", model="m")]) == []


RUN = [TOKEN] * 12
IN_THE_TEXTS_PLACE = [
    *(b'""', b'"', b"null", b'"\\"', b'"a\\', b'"\n"', b'"\r"', b'"\n,"', b'"a","b"', b'"a"]', b'"a","refusal":"no"'),
    *(b'"a"},"finish_reason":"stop","x":{"y":"z"', b'"\\u00e9"', b'"\\ud83d"', b'":"', b'","', b'"content"', b'"\xc3"'),
]
LOOKALIKES = [TOKEN.replace(b'"a"', spelling) for spelling in IN_THE_TEXTS_PLACE]


def test_no_odd_event_is_judged_differently_in_a_run_of_lookalikes():
    for piece in ODD_PIECES + FRAMING + LOOKALIKES:
        for pieces in ([*RUN, piece, *RUN], [piece, *RUN], [TOKEN, *[piece] * 12]):
            slow, fast = both_ways(pieces)
            assert fast == slow, piece


@QUICK
@given(
    st.lists(
        st.tuples(
            st.sampled_from([TOKEN, TOKEN.replace(b"content", b"reasoning"), *LOOKALIKES, *FRAMING])
            | st.builds(saying, st.text(max_size=3), st.sampled_from(["content", "reasoning_content"])),
            st.integers(1, 12),
        ),
        max_size=6,
    )
)
def test_no_sequence_of_runs_is_judged_differently(runs):
    slow, fast = both_ways([piece for piece, count in runs for _ in range(count)])
    assert fast == slow


def test_no_odd_event_is_judged_differently():
    for piece in ODD_PIECES + FRAMING:
        slow, fast = both_ways([TOKEN, piece, TOKEN])
        assert fast == slow, piece
        slow, fast = both_ways([TOKEN.replace(b"content", b"reasoning"), piece, TOKEN])
        assert fast == slow, piece
        slow, fast = both_ways([TOKEN, TOKEN + piece + TOKEN])
        assert fast == slow, piece


@QUICK
@given(st.lists(st.just(TOKEN) | st.sampled_from(FRAMING) | st.sampled_from(ODD_PIECES), max_size=10))
def test_no_sequence_of_pieces_is_judged_differently(pieces):
    slow, fast = both_ways(pieces)
    assert fast == slow


LINES = ["data: a", "data:b", "data:  c ", "data: \u2028é😀", "event: e", ": note", "junk", "", "", ""]


@QUICK
@given(
    st.lists(st.tuples(st.sampled_from(LINES), st.sampled_from(["\n", "\r\n", "\r"])), max_size=12),
    st.sets(st.integers(0, 100)),
)
def test_the_splitter_agrees_with_httpx_sse_wherever_the_bytes_are_cut(lines, cuts):
    body = "".join(line + ending for line, ending in lines).encode()
    seen = EventSource(httpx.Response(200, headers=HEADERS, content=body)).iter_sse()
    splitter = SseSplitter()
    ours = [each for a, b in pairwise([0, *sorted(cuts), len(body) + 100]) for each in splitter.feed(0, body[a:b])]
    # httpx-sse also reports a name without data, which the standard tells clients to skip.
    assert [(each.name or "message", each.data.decode()) for each in ours] == [
        (each.event, each.data) for each in seen if each.data
    ]
