import socket
import threading
from contextlib import closing

import pytest

from infercheck.discovery.identify import identify
from infercheck.discovery.limits import limit_in_error
from infercheck.discovery.resolve import resolve
from infercheck.discovery.server import KeyRefused
from infercheck.errors import CouldNotTell, InputError, NotReady
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint
from tests.mock import MockServer, Response, error, on


def using(function, url, key=None, **arguments):
    endpoint = Endpoint.parse(url, key)
    with closing(open_transport(endpoint)) as transport:
        return function(endpoint, transport, **arguments)


@pytest.mark.parametrize(
    ("flavour", "kind", "models", "limit"),
    [
        ("generic", "openai-compatible", {"m"}, None),
        ("vllm", "vllm", {"m"}, 256),
        ("sglang", "sglang", {"m"}, 256),
        ("tgi", "tgi", {"m"}, 256),
        ("tei", "tei", {"m"}, 256),
        ("llamacpp", "llama.cpp", {"m"}, 256),
        ("ollama", "ollama", {"m:latest", "embedder:latest", "cold:latest"}, 256),
        ("kserve", "kserve", {"m", "sum"}, None),
        ("triton", "triton", {"m", "sum"}, None),
        ("caikit", "caikit", {"m", "embedder"}, None),
    ],
)
def test_each_server_is_identified_by_reads_alone(flavour, kind, models, limit):
    with MockServer(flavour, context=256) as mock:
        server = using(identify, mock.url)
    assert (server.kind, {each.model.name for each in server.models}) == (kind, models)
    assert getattr(server.find("m").limit, "tokens", None) == limit
    assert {request.path for request in mock.posts()} <= {"/v2/repository/index"}


@pytest.mark.parametrize("prefix", ["", "/team/a", "/openai", "/v2"])
@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/", "/v1/models", "/v1/chat/completions", "/v1/embeddings"])
def test_a_url_is_cut_back_to_the_root(prefix, tail):
    with MockServer("vllm", prefix=prefix) as mock:
        server = using(identify, mock.url.removeprefix("http://") + tail)
    assert (server.endpoint.url, server.kind) == (mock.url, "vllm")


@pytest.mark.parametrize(
    ("tail", "named"),
    [
        ("/openai/v1", None),
        ("/openai/v1/chat/completions", None),
        ("/v1/models/sum:predict", "sum"),
        ("/v2/models/sum/infer", "sum"),
    ],
)
def test_kserve_routes_lead_to_the_whole_server(tail, named):
    with MockServer("kserve") as mock:
        server = using(identify, mock.url + tail)
    assert (server.endpoint.url, server.named_in_url) == (mock.url, named)
    assert (server.find("m").listings, server.find("m").model.api_root) == ({"openai"}, "/openai/v1")
    assert server.find("sum").listings == {"kserve-v1", "kserve-v2"}


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_an_ipv6_literal_is_accepted():
    with MockServer(host="::1") as mock:
        assert using(identify, f"[::1]:{mock.port}/v1").endpoint.url == mock.url


@pytest.mark.parametrize("typed", ["", "ftp://host", "http://", "host:port", "host:99999", "two words", "http://[::1"])
def test_an_unusable_url_is_the_users_fault(typed):
    with pytest.raises(InputError, match="not a usable URL"):
        Endpoint.parse(typed)


def test_a_gateway_with_no_model_list_works_once_a_model_is_named():
    no_reads = on(method="GET")(lambda request, answer: Response("no such route", 404))
    with MockServer(faults=[no_reads]) as mock:
        with pytest.raises(CouldNotTell, match="no model server recognised"):
            using(resolve, mock.url)
        assert using(resolve, mock.url, model="m").protocol.name == "openai-chat"


@pytest.mark.parametrize(("key", "message"), [(None, "needs a key"), ("other-key", "refuses the key")])
def test_a_refused_key_is_not_waited_for(key, message):
    with MockServer(api_key="right-key") as mock, pytest.raises(KeyRefused, match=message):
        using(resolve, mock.url, key, wait_s=60)


def test_a_misspelt_model_gets_a_suggestion():
    with MockServer(model="llama-3") as mock, pytest.raises(InputError) as raised:
        using(resolve, mock.url, model="lama-3")
    assert raised.value.hint == "Did you mean llama-3?"


@pytest.mark.parametrize(
    ("flavour", "model", "protocol"),
    [("vllm", None, "openai-chat"), ("vllm-pooling", None, "openai-embeddings"), ("triton", "sum", "kserve-v2")],
)
def test_the_preflight_picks_a_protocol_that_answers(flavour, model, protocol):
    with MockServer(flavour) as mock:
        assert using(resolve, mock.url, model=model).protocol.name == protocol


def test_a_failing_preflight_does_not_prevent_a_run():
    with MockServer(faults=[on()(lambda request, answer: error(request, 200))]) as mock:
        assert using(resolve, mock.url).protocol.name == "openai-chat"


def test_waiting_ends_when_the_model_answers_or_the_time_is_up():
    loaded = threading.Event()

    def loading(request, answer):
        return answer(request) if loaded.is_set() else error(request, 503, "Loading model")

    with MockServer(faults=[loading]) as mock:
        with pytest.raises(NotReady, match=r"not ready after 0\.1 s"):
            using(resolve, mock.url, wait_s=0.1)
        threading.Timer(0.3, loaded.set).start()
        assert using(resolve, mock.url, wait_s=60).waited_s >= 0.2


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens.",
        "max_tokens=9000 cannot be greater than max_model_len=4096.",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "Input length (5000) exceeds model's maximum context length (4096).",
        "Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens).",
        "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
        "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 6 `inputs` tokens and 4091 `max_new_tokens`",
        "`inputs` must have less than 4096 tokens. Given: 5000",
        "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
        "input tokens (5000) plus prefix length (0) must be < 4096",
        "exceeds the maximum sequence length for this model (4096)",
        "prompt is too long: 5000 tokens > 4096 maximum",
        "input length and `max_tokens` exceed context limit: 10 + 4090 > 4096",
    ],
)
def test_the_limit_is_read_from_an_error(message):
    assert limit_in_error(message.encode()).tokens == 4096


@pytest.mark.parametrize(
    "message",
    [
        "`inputs` must have less than 4096 characters",
        "max_new_tokens must be <= 1024",
        "input (992 tokens) is too large to process. increase the physical batch size (current batch size: 512)",
    ],
)
def test_other_limits_are_not_taken_for_the_context(message):
    assert limit_in_error(message.encode()) is None


@pytest.mark.parametrize("status", [429, 503])
def test_a_page_that_was_turned_away_is_read_again(status):
    asked = set()

    def busy_the_first_time(request, answer):
        if request.path in asked or request.path != "/info":
            return answer(request)
        asked.add(request.path)
        return Response("busy", status, {"retry-after": "0"})

    with MockServer("tgi", faults=[busy_the_first_time]) as mock:
        assert using(identify, mock.url).kind == "tgi"
