import math

import pytest

from tests.mock import Response, drop, error, hang, on
from tests.mock.tampering import changing, editing, objects_in, omitting, tampering
from tests.probe.planting import DECIDING, EMBEDDING, GENERATING, RANKING, but, planted, probe, serving, worst

SCORES = ("score", "relevance_score")


def finishing(wrong, instead_of):
    return tampering(after=lambda made: setattr(made, "finish", wrong if made.finish == instead_of else made.finish))


def with_tools(fault):
    return on()(lambda request, answer: fault(request) if "tools" in request.json else answer(request))


@pytest.mark.parametrize("place", ["openai-chat", "tgis-grpc", "tei-embed", "rerank", "systemone", "kserve-v2"])
def test_a_valid_request_gets_a_server_error(place):
    def crashes(request, answer):
        response = answer(request)
        return error(request, 500) if request.prompt_tokens or "infer" in request.path else response

    assert worst(planted(place, "response", crashes)) == {"response.server-error": "error"}


@pytest.mark.parametrize(
    ("fault", "check"),
    [(lambda request: error(request, 500), "response.server-error"), (lambda request: drop(), "response.no-answer")],
)
def test_an_ordinary_parameter_breaks_the_request(fault, check):
    with serving("openai-chat", with_tools(fault)) as server:
        assert worst(probe(server, "openai-chat", "response", "parameter.tool-choice")) == {check: "error"}


def test_a_valid_request_hangs():
    fault = on("/embeddings")(
        lambda request, answer: hang(request) if "dimensions" in request.json else answer(request)
    )
    with serving("openai-embeddings", fault) as server:
        result = probe(server, "openai-embeddings", "response.no-answer", "parameter.dimensions", timeout_s=1)
    assert worst(result) == {"response.no-answer": "error"}


@pytest.mark.parametrize(
    ("place", "fault", "check", "severity"),
    [
        ("openai-chat", changing("content", to=lambda text: 7), "malformed", "error"),
        ("openai-embeddings", changing("embedding", to=lambda vector: [math.nan]), "malformed", "error"),
        ("kserve-v2", changing("shape", to=lambda shape: [3, 1]), "malformed", "error"),
        ("tgi", on()(lambda request, answer: Response(b'{"generated_text": "cut')), "malformed", "error"),
        ("openai-chat", omitting("id"), "missing-field", "warning"),
        ("openai-completions", omitting("finish_reason"), "missing-field", "warning"),
        ("openai-responses", omitting("created_at"), "missing-field", "warning"),
        ("anthropic-messages", omitting("role"), "missing-field", "warning"),
        ("openai-embeddings", omitting("index"), "missing-field", "warning"),
        ("openai-completions", changing("finish_reason", to=lambda reason: "load"), "illegal-value", "warning"),
        ("anthropic-messages", changing("stop_reason", to=lambda reason: "length"), "illegal-value", "warning"),
        ("rerank", changing("results", to=lambda results: results[::-1]), "illegal-value", "warning"),
    ],
)
def test_an_answer_departs_from_its_format(place, fault, check, severity):
    assert worst(planted(place, f"response.{check}", fault)) == {f"response.{check}": severity}


def test_json_is_labelled_as_text():
    @on()
    def mislabels(request, answer):
        response = answer(request)
        response.headers["content-type"] = "text/plain"
        return response

    assert worst(planted("tei-embed", "response", mislabels)) == {"response.content-type": "warning"}


@pytest.mark.parametrize("place", but(GENERATING, "kserve-v2-generate"))
def test_an_answer_that_was_cut_off_claims_to_be_whole(place):
    assert worst(planted(place, "response", finishing("end", "length"))) == {"response.finish-reason": "error"}


def test_a_whole_answer_claims_to_be_cut_off():
    result = planted("openai-chat", "response", finishing("length", "end"), natural_length=1)
    assert worst(result) == {"response.finish-reason": "warning"}


def test_the_finish_reason_names_a_tool_call_that_is_not_there():
    assert worst(planted("openai-chat", "response", finishing("tool", "length"))) == {"response.finish-reason": "error"}


@pytest.mark.parametrize("place", ["openai-chat", "anthropic-messages"])
def test_a_call_that_the_model_chose_ends_like_plain_text(place):
    def refuses_to_force(request, answer):
        return error(request, 400) if "tool_choice" in request.json else answer(request)

    with serving(place, refuses_to_force, finishing("end", "tool")) as server:
        result = probe(server, place, "response.finish-reason", "stream.tool-call")
    assert worst(result) == {"response.finish-reason": "warning"}


def vectors_changed(change):
    """`change` maps the list of an answer's vectors to another."""

    def edit(document):
        if isinstance(document, list):
            document[:] = change(document)
        elif "embeddings" in document:
            document["embeddings"] = change(document["embeddings"])
        elif "data" in document:
            vectors = change([item["embedding"] for item in document["data"]])
            document["data"] = [item | {"embedding": new} for item, new in zip(document["data"], vectors, strict=False)]
        for each in objects_in(document):
            if "values" in each:
                each["values"] = change([each["values"]])[0]

    return editing(edit)


@pytest.mark.parametrize("value", [0.0, 0.25], ids=["zero", "constant"])
@pytest.mark.parametrize("place", EMBEDDING)
def test_vectors_mean_nothing(place, value):
    fault = vectors_changed(lambda vectors: [[value] * 16 for _ in vectors])
    assert worst(planted(place, "response.embeddings", fault)) == {"response.embeddings": "error"}


@pytest.mark.parametrize(
    ("change", "observed"),
    [
        (lambda vectors: vectors[:1], "1 vectors"),
        (lambda vectors: vectors[::-1], "another place"),
        (lambda vectors: [vector[: 16 - n] for n, vector in enumerate(vectors)], "sizes 14, 15, 16"),
    ],
)
@pytest.mark.parametrize("place", ["openai-embeddings", "tei-embed", "ollama-embed"])
def test_a_batch_of_vectors_does_not_match_its_texts(place, change, observed):
    (finding,) = planted(place, "response.embeddings", vectors_changed(change)).findings
    assert observed in finding.observed


def rankings_changed(change):
    def edit(document):
        lists = [document, *(value for each in objects_in(document) for value in each.values())]
        for entries in lists:
            if isinstance(entries, list) and isinstance(entries[0], dict) and "index" in entries[0]:
                entries[:] = change(entries)

    return editing(edit)


@pytest.mark.parametrize("place", RANKING)
def test_a_document_is_left_without_a_score(place):
    fault = rankings_changed(lambda entries: entries[:-1])
    assert worst(planted(place, "response.scores", fault)) == {"response.scores": "error"}


@pytest.mark.parametrize("place", but(RANKING, "score"))
def test_a_result_has_its_rank_in_place_of_its_index(place):
    fault = rankings_changed(lambda entries: [entry | {"index": rank} for rank, entry in enumerate(entries)])
    assert worst(planted(place, "response.scores", fault)) == {"response.scores": "error"}


def test_all_documents_get_one_score():
    fault = changing(*SCORES, to=lambda score: 0.5)
    assert worst(planted("rerank", "response.scores", fault)) == {"response.scores": "warning"}


def without_last(answers):
    return answers[:-1] if isinstance(answers, list) else dict(list(answers.items())[:-1])


def halved(shares):
    if isinstance(shares, dict):
        return {name: share / 2 for name, share in shares.items()}
    return [each | {"probability": each["probability"] / 2} for each in shares]


@pytest.mark.parametrize(
    ("fault", "observed"),
    [
        (changing("answers", to=without_last), "2 answers"),
        (changing("probabilities", to=halved), "add up to"),
        (changing("choice", to=lambda choice: "refunds" if choice != "refunds" else "timetables"), "likeliest"),
        (changing("choice", to=lambda choice: "A"), "not among the options"),
        (changing("score", to=lambda score: score + 1), "mean level"),
    ],
)
@pytest.mark.parametrize("place", DECIDING)
def test_a_decision_is_unsound(place, fault, observed):
    (finding,) = planted(place, "response.decisions", fault).findings
    assert (finding.severity, observed in finding.observed) == ("error", True)


@pytest.mark.parametrize(
    ("place", "fault", "severity"),
    [
        ("kserve-v2-grpc", changing("raw_output_contents", to=lambda raw: [b"\0\0\xc0\x7f"]), "warning"),
        ("kserve-v2", changing("datatype", to=lambda datatype: "FP64"), "warning"),
    ],
)
def test_a_tensor_disagrees_with_its_description(place, fault, severity):
    def on_answers(request, answer):
        return answer(request) if request.path.endswith("Metadata") else fault(request, answer)

    assert worst(planted(place, "response.tensors", on_answers)) == {"response.tensors": severity}
