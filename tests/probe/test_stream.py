import itertools

import pytest

from tests.mock import cut_after, drop_events, error, on
from tests.mock.messages import encode, sse
from tests.mock.tampering import changing, editing, ignoring, omitting, only_streamed, rewording
from tests.probe.planting import GENERATING, but, planted, run_of, worst

OPENAI = ["openai-chat", "openai-completions"]
WITH_TOOLS = ["openai-chat", "openai-responses", "anthropic-messages"]


def streams(change):
    return only_streamed(on()(lambda request, answer: change(answer(request))))


def setting(**fields):
    return streams(lambda response: vars(response).update(fields) or response)


def events_changed(change):
    return streams(lambda response: vars(response).update(events=change(list(response.events))) or response)


def without_event(kind):
    return streams(lambda response: drop_events(response, lambda event: event["type"] == kind))


def usage_on_the_last_choice(events):
    if not events[-2]["choices"]:
        events[-3]["usage"] = events.pop(-2)["usage"]
    return events


@only_streamed
def always_sends_usage(request, answer):
    request.json["stream_options"] = {"include_usage": True}
    return answer(request)


COUNTER = itertools.count()
FLAWS = [
    (but(GENERATING, "caikit-grpc", "tgis-grpc"), setting(headers={"content-type": "text/plain"}), "content-type"),
    ([*OPENAI, "anthropic-messages"], ignoring("stream", "stream_options"), "content-type"),
    (OPENAI, events_changed(lambda events: [b"\xef\xbb\xbf", *events]), "framing"),
    (OPENAI, events_changed(lambda events: [*events[:-1], b"data: [DONE]\n"]), "framing"),
    (["tgi", "llamacpp"], events_changed(lambda events: [b"hello\n\n", *events]), "framing"),
    (["openai-responses"], setting(frame=sse), "framing"),
    (["anthropic-messages"], setting(frame=sse), "event-order"),
    (["anthropic-messages"], without_event("message_start"), "event-order"),
    (["anthropic-messages"], without_event("content_block_start"), "event-order"),
    (["openai-responses"], without_event("response.output_item.added"), "event-order"),
    (OPENAI, events_changed(lambda events: [events[0], "[DONE]", *events[1:]]), "event-order"),
    ([*OPENAI, "ollama-chat", "llamacpp"], events_changed(lambda events: [*events, events[1]]), "event-order"),
    (OPENAI, events_changed(lambda events: events[:-1]), "no-terminator"),
    ([*OPENAI, "openai-responses"], changing("id", to=lambda _: f"id-{next(COUNTER)}"), "inconsistent-chunks"),
    (OPENAI, events_changed(lambda events: [*events[:-1], events[1], "[DONE]"]), "inconsistent-chunks"),
    (["tgi"], changing("generated_text", to=lambda text: "something else"), "inconsistent-chunks"),
    ([*OPENAI, "openai-responses", "anthropic-messages"], omitting("model"), "missing-field"),
    (["openai-chat"], omitting("role"), "missing-field"),
    ([*OPENAI, "tgi"], changing("finish_reason", to=lambda reason: "done"), "illegal-value"),
    (OPENAI, events_changed(usage_on_the_last_choice), "usage-placement"),
    (OPENAI, always_sends_usage, "usage-placement"),
    ([*OPENAI, "tgi", "sglang"], setting(frame=lambda event: b"data: " + encode(event)[:-1] + b"\n\n"), "malformed"),
    (OPENAI, events_changed(lambda events: [sse(event)[:-1] for event in events] + [b"\n"]), "malformed"),
    (["ollama-chat"], setting(frame=lambda event: encode(event)), "malformed"),
    (["tgis-grpc"], events_changed(lambda events: [*events, b"\xff\xff"]), "malformed"),
]


@pytest.mark.parametrize(
    ("place", "fault", "name"), [(place, fault, name) for places, fault, name in FLAWS for place in places]
)
def test_a_stream_departs_from_its_format(place, fault, name):
    severity = "error" if name in ("content-type", "event-order", "malformed") else "warning"
    assert worst(planted(place, f"stream.{name}", fault)) == {f"stream.{name}": severity}


def test_comments_other_line_ends_and_extra_fields_are_legal():
    def frame(event):
        return b": keep-alive\r\n\r\n" + sse(event).replace(b"data: ", b"data:").replace(b"\n", b"\r\n")

    extended = editing(lambda document: document.update(vendor={"region": 1}))
    assert worst(planted("openai-chat", "stream", setting(frame=frame), extended)) == {}


def test_refusing_to_stream_is_no_fault_and_no_pass():
    result = planted("openai-chat", "stream", only_streamed(lambda request, answer: error(request, 400)))
    assert worst(result) == {}
    assert {each.status for each in result.surfaces[0].checks} == {"inconclusive"}


def test_no_check_of_a_stream_passes_where_every_stream_fails():
    result = planted("openai-chat", "stream", only_streamed(lambda request, answer: cut_after(answer(request), 2)))
    assert "passed" not in {each.status for each in result.surfaces[0].checks}


DAMAGE = {
    "sliced twice": lambda pieces: [piece[len(before) :] for before, piece in itertools.pairwise(["", *pieces])],
    "cumulative": lambda pieces: list(itertools.accumulate(pieces)),
    "spaces stripped": lambda pieces: [piece.strip() for piece in pieces],
    "first token lost": lambda pieces: ["", *pieces[1:]],
    "last token lost": lambda pieces: [*pieces[:-1], ""],
    "every token twice": lambda pieces: [piece * 2 for piece in pieces],
    "whole text again at the end": lambda pieces: [*pieces[:-1], pieces[-1] + "".join(pieces)],
}


@pytest.mark.parametrize(
    ("place", "damage"),
    [
        *(("openai-chat", damage) for damage in DAMAGE),
        *((each, "sliced twice") for each in but(GENERATING, "openai-chat")),
    ],
)
def test_the_deltas_do_not_join_into_the_answer(place, damage):
    fault = only_streamed(rewording(DAMAGE[damage]))
    assert worst(planted(place, "stream.garbled", fault)) == {"stream.garbled": "error"}


def test_an_unstreamed_answer_that_begins_with_the_prompt_is_not_garbled():
    @on("/generate")
    def echoes(request, answer):
        response = answer(request)
        response.body["text_output"] = f"{request.json['text_input']} {response.body['text_output']}"
        return response

    assert worst(planted("kserve-v2-generate", "stream.garbled", echoes)) == {}


def rare_characters_as(replacement):
    return rewording(lambda pieces: ["".join(c if c.isascii() else replacement for c in piece) for piece in pieces])


@pytest.mark.parametrize(
    ("place", "replacement"),
    [*((place, "\ufffd\ufffd") for place in GENERATING), ("openai-chat", ""), ("openai-chat", "ð\x9f")],
)
def test_a_character_that_spans_tokens_is_destroyed(place, replacement):
    fault = only_streamed(rare_characters_as(replacement))
    assert worst(planted(place, "stream.split-character", fault)) == {"stream.split-character": "error"}


def test_stray_bytes_of_the_models_own_are_inconclusive():
    result = planted("openai-chat", "stream.split-character", rare_characters_as("\ufffd"))
    assert run_of(result, "stream.split-character").status == "inconclusive"


def calls_changed(change):
    return changing("tool_calls", to=lambda calls: [new for call in calls for new in change(call)])


@pytest.mark.parametrize(
    ("place", "fault"),
    [
        ("openai-chat", calls_changed(lambda call: [{key: call[key] for key in call.keys() - {"index"}}])),
        ("openai-chat", calls_changed(lambda call: [call | {"id": None}])),
        ("openai-chat", calls_changed(lambda call: [call, call | {"id": "second"}] if "id" in call else [call])),
        ("openai-responses", omitting("output_index")),
        ("anthropic-messages", changing("content_block", to=lambda block: block | {"id": None})),
        *((place, rewording(lambda pieces: list(itertools.accumulate(pieces)))) for place in WITH_TOOLS),
    ],
)
def test_tool_call_deltas_do_not_join_into_a_call(place, fault):
    assert worst(planted(place, "stream.tool-call", fault)) == {"stream.tool-call": "error"}


def test_a_model_that_calls_no_tool_is_inconclusive():
    result = planted("ollama-chat", "stream.tool-call", ignores_prompt=True)
    assert run_of(result, "stream.tool-call").status == "inconclusive"
