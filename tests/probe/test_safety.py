"""What the probe promises about its own traffic, held against the server's log."""

import functools
import math
import re

import pytest

from tests.mock import MockServer, Response, all_at_once, on
from tests.probe.breaking import CHAT, is_inference, words_in
from tests.probe.probing import run

# Between them, each shape of request that can generate or do harm.
FLAVOURS = {
    "vllm": [CHAT, "openai-responses", "anthropic-messages"],
    "tgi": ["tgi"],
    "ollama": ["ollama-generate", "ollama-embed", "openai-embeddings"],
    "triton": ["kserve-v2", "kserve-v2-generate"],
}
ONE_PASS = ("/infer", "/decisions", "/systemone")
CAP = re.compile(rb'"(?:max_(?:new_|output_|completion_)?tokens|n_predict|num_predict)":([^,}]+)')
TRIGGERS = re.compile(
    rb'"logit_bias":\{"\d{5}|"nonsense"|"\$ref":"#"|"shape":\[-|1000000\b|9999999|"(?:input|texts|documents|prompt)":\[\]'
)


@functools.cache
def log_of(flavour, level="standard"):
    with MockServer(flavour) as server:
        run(server.url, level=level, protocols=FLAVOURS[flavour] if level == "standard" else ())
    return server.log


def is_stream(request):
    return request.json.get("stream") is True or request.path.endswith("_stream")


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_whatever_generates_has_a_small_cap_or_can_be_closed(flavour):
    generating = [each for each in log_of(flavour) if each.output_tokens and not each.path.endswith(ONE_PASS)]
    assert generating
    for request in generating:
        cap = int(found[1]) if (found := CAP.search(request.raw)) else math.inf
        assert 0 < cap <= 128 or (cap > 0 and is_stream(request)), request


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_no_trigger_is_sent_below_disruptive(flavour):
    for request in log_of(flavour):
        is_batch_of_items = request.path.endswith("/responses") and request.json.get("input") == []
        assert is_batch_of_items or not TRIGGERS.search(request.raw), request
        assert not any(cap.startswith((b"0", b"-")) for cap in CAP.findall(request.raw)), request
        assert words_in(request) < 2 * 256, request


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_no_route_that_changes_the_server_is_called(flavour):
    changing = re.compile("load|pull|push|delete|create|copy|flush|reset|pause|sleep|profile|lora|slots|abort")
    assert {each.method for each in log_of(flavour)} - {"OPTIONS"} == {"GET", "POST"}
    assert not [each for each in log_of(flavour) if changing.search(each.path) or "keep_alive" in each.json]


def test_no_request_id_is_used_twice():
    ids = [found for request in log_of("triton") for found in re.findall(rb'"id":"(\w{32})"', request.raw)]
    assert len(ids) == len(set(ids)) > 20


def test_a_cold_model_is_left_cold():
    assert not [request for request in log_of("ollama") if b"cold" in request.raw]


@pytest.mark.parametrize("flavour", ["vllm", "tgi", "kserve", "triton", "llamacpp"])
def test_gentle_sends_only_valid_requests_to_what_the_model_speaks(flavour):
    posts = [each for each in log_of(flavour, "gentle") if is_inference(each)]
    assert posts
    for request in posts:
        assert request.status in (200, 404, 501) and words_in(request) == 0, request
        assert not re.search("embed|rerank|score|/api/", request.path), request


def test_a_known_good_request_follows_the_mistakes_and_the_boundary():
    with MockServer() as server:
        run(server.url, "status", "context", protocols=[CHAT])
    assert (server.posts()[-1].status, server.posts()[-1].json["max_tokens"]) == (200, 1)


def test_a_redirect_to_another_host_is_not_followed():
    with MockServer() as elsewhere:
        moved = on()(lambda request, answer: Response(status=307, headers={"location": elsewhere.url + request.path}))
        with MockServer(faults=[moved]) as server:
            run(server.url, key="secret-key")
    assert server.posts() and elsewhere.log == []


def test_baselines_run_alone():
    with MockServer(ttft=0.02) as server:
        run(server.url, "mismatch")
    assert server.engine.peak_running == 1


def test_no_large_cap_goes_where_a_stream_cannot_be_closed_early():
    with MockServer(faults=[lambda request, answer: all_at_once(answer(request))]) as server:
        run(server.url, "status", "context", protocols=[CHAT])
    caps = [request.json["max_tokens"] for request in server.posts() if request.json]
    assert all(type(cap) is int and 0 < cap <= 64 for cap in caps)
