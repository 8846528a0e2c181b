"""Servers that refuse the usual form of a request, and the routes and headers of hosted APIs."""

import json
from contextlib import closing

import pytest

from infercheck import api
from infercheck.discovery.resolve import resolve
from infercheck.errors import CouldNotTell, InputError
from infercheck.transport.client import open_transport
from infercheck.transport.endpoint import Endpoint
from tests.dialects import NOT_FOUND, chat, refusal, serving
from tests.probe.probing import found, run, states

CHAT = ["openai-chat"]
KEY = "0123456789abcdef"


def resolved(url, key=None, **settings):
    endpoint = Endpoint.parse(url, key)
    with closing(open_transport(endpoint)) as transport:
        return resolve(endpoint, transport, **settings)


def limit_in(body):
    return body.get("max_completion_tokens", body.get("max_tokens"))


def needs_new_name(body):
    return "max_tokens" in body and refusal("'max_tokens' is not supported here. Use 'max_completion_tokens'.")


def needs_16(body):
    return limit_in(body) < 16 and refusal(f"The output limit must be >= 16, but got {limit_in(body)}.")


@pytest.mark.parametrize(
    "answer",
    [
        refusal("Unrecognized request argument supplied: max_tokens"),
        refusal("This field is not available.", param="max_tokens"),
        refusal("max_tokens wird nicht unterst\u00fctzt"),
        (422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "max_tokens"], "msg": "Extra inputs"}]}),
    ],
)
def test_the_other_name_is_found_whatever_the_wording(answer):
    with serving(chat(lambda body: "max_tokens" in body and answer)) as server:
        dialect = resolved(server.url).model.dialect
    assert (dialect.max_tokens_name, dialect.least_max_tokens) == ("max_completion_tokens", 1)


@pytest.mark.parametrize(
    ("message", "least", "learned"),
    [
        ("Invalid 'max_tokens': integer below minimum value. Expected a value >= 16, but got 1 instead.", 16, 16),
        ("max_tokens must be at least 32", 32, 32),
        ("max_tokens: Input should be greater than 19", 20, 20),
        ("max_tokens: Input should be greater than or equal to 20", 20, 20),
        ("maxTokens must be between 50 and 8192", 50, 50),
        ("The minimum value for max_tokens is 24.", 24, 24),
        ("max_completion_tokens or max_tokens must be 10 or more", 10, 10),
        ("Error 400: max_tokens muss mindestens 40 sein", 40, 40),
        ("bad max_tokens", 5, 16),
        ("The output limit was reached. Please try again with higher max_tokens.", 100, 256),
    ],
)
def test_a_minimum_is_found_and_the_name_is_kept(message, least, learned):
    with serving(chat(lambda body: body.get("max_tokens", least) < least and refusal(message))) as server:
        dialect = resolved(server.url).model.dialect
    assert (dialect.max_tokens_name, dialect.least_max_tokens) == (None, learned)


def test_each_change_is_tried_once_on_a_server_that_refuses_them_all():
    with serving(chat(lambda body: refusal("max_tokens is unsupported"))) as server:
        with pytest.raises(CouldNotTell, match="max_tokens is unsupported"):
            resolved(server.url, protocol="openai-chat")
        assert len({json.dumps(each.body) for each in server.posts()}) == 3


def test_the_probe_adapts_says_so_and_still_sends_its_invalid_values():
    def refuse(body):
        if type(limit_in(body)) is not int or not body["messages"] or body.get("temperature", 1) != 1:
            return refusal("invalid value")
        return needs_new_name(body) or needs_16(body)

    with serving(chat(refuse)) as server:
        result = run(server.url, "status", "parameter.max-tokens", "parameter.stop", protocols=CHAT)
    assert states(result) == {("m", "openai-chat"): "working"}
    assert [note.partition(", so")[0] for note in result.notes] == [
        "openai-chat: The server refuses `max_tokens`",
        "openai-chat: The server refuses a small `max_completion_tokens`",
        "openai-chat: The server refuses `temperature: 0`",
    ]
    bodies = [each.body for each in server.posts() if isinstance(each.body, dict)]
    assert not any("max_tokens" in body for body in bodies[2:])
    assert {"temperature": -1, "max_completion_tokens": 16}.items() <= next(
        body for body in bodies if body.get("temperature") == -1
    ).items()


def test_a_minimum_below_the_first_request_is_learned_later():
    with serving(chat(lambda body: limit_in(body) < 5 and refusal("max_tokens must be at least 5"))) as server:
        result = run(server.url, "parameter.stop", protocols=CHAT)
    assert len(result.notes) == 1 and "under 5 tokens" in result.notes[0]


@pytest.mark.parametrize("declares", [True, False])
def test_hidden_thinking_gets_room_except_where_the_limit_is_tested(declares):
    with serving(chat(thinking=100, declares=declares)) as server:
        result = run(server.url, "hidden", "parameter.max-tokens", level="gentle", protocols=CHAT)
    assert (result.verdict, found(result)) == ("pass", set())
    assert "thinks without showing it" in result.notes[0]
    assert {3, 256} <= {each.body["max_tokens"] for each in server.posts()}


def test_a_model_that_never_writes_text_is_not_excused_as_thinking():
    with serving(chat(thinking=10**6, declares=False)) as server:
        result = run(server.url, "hidden", level="gentle", protocols=CHAT)
    assert (found(result), result.notes) == ({"hidden.empty-answer"}, [])


def test_load_workers_speak_the_dialect_and_every_request_has_the_extra_field():
    def refuse(body):
        return (
            (body.get("tenant") != {"id": 7} and refusal("tenant is required"))
            or needs_new_name(body)
            or needs_16(body)
        )

    with serving(chat(refuse)) as server:
        settings = {"workload.stream": False, "metrics": False}
        result = api.load(server.url, users=2, requests=4, output_tokens=8, extra="tenant.id=7", set=settings)
    assert (result.verdict, result.stages[0].requests.ok, result.recovered) == ("pass", 4, True)
    assert sum(notice.code == "requests-adapted" for notice in result.warnings) == 2
    assert all(each.body["tenant"] == {"id": 7} for each in server.posts())


def test_the_probes_extra_reaches_every_request_but_does_not_replace_what_is_tested():
    with serving(chat(lambda body: "tenant" not in body and refusal("tenant is required"))) as server:
        config = {"targets": [{"url": server.url, "extra": {"max_tokens": 99}}]}
        result = api.probe(config=config, extra='{"tenant": "a"}', protocol=CHAT, level="gentle", only="parameter")
    assert result.verdict == "pass"
    assert all(each.body["tenant"] == "a" and each.body["max_tokens"] != 99 for each in server.posts())


@pytest.mark.parametrize("typed", ["tenant", "=1", '{"a": ', "a=[1,", "stream=true"])
def test_a_bad_extra_is_refused(typed):
    with pytest.raises(InputError, match="extra"):
        api.probe("127.0.0.1:9", extra=typed)


def test_a_model_that_is_not_listed_is_tried():
    with serving(chat(models=("m", "alias"))) as server:
        result = run(server.url, "health", level="gentle", target={"models": ("alias",)})
        assert states(result)["alias", "openai-chat"] == "working"
        assert "does not list the model 'alias'" in result.notes[0]
        assert not resolved(server.url, model="alias").is_listed
        with pytest.raises(InputError, match="has no model named 'absent'"):
            run(server.url, "health", level="gentle", target={"models": ("absent",)})


def anthropic(seen):
    if "anthropic-version" not in seen.headers:
        return refusal("a header is required")
    if seen.headers.get("x-api-key") != KEY:
        return refusal("invalid key", 401)
    if seen.path == "/v1/messages":
        return 200, {"type": "message", "content": [{"type": "text", "text": "Yes"}], "stop_reason": "end_turn"}
    return (200, {"data": [{"id": "m", "type": "model"}]}) if seen.path == "/v1/models" else NOT_FOUND


def test_anthropics_model_list_is_read_with_its_headers():
    with serving(anthropic) as server:
        assert resolved(server.url, KEY).protocol.name == "anthropic-messages"
        with pytest.raises(CouldNotTell, match="refuses the key"):
            resolved(server.url, "another-key-0123")


def azure(seen, header="api-key", value=KEY):
    if seen.query != "api-version=2024-10-21":
        return NOT_FOUND
    if seen.headers.get(header) != value or (header != "api-key" and "api-key" in seen.headers):
        return refusal("Access denied", 401)
    return chat(path="/openai/deployments/prod/chat/completions", models=("prod",))(seen)


@pytest.mark.parametrize(
    ("path", "models"),
    [
        ("/openai/deployments/prod/chat/completions", ()),
        ("/openai/deployments/prod", ()),
        ("/openai", ("prod",)),
        ("", ("prod",)),
    ],
)
def test_azures_deployment_routes(path, models):
    with serving(azure) as server:
        url = f"{server.url}{path}?api-version=2024-10-21"
        result = run(url, "auth", protocols=["openai-chat", "openai-responses"], key=KEY, target={"models": models})
    assert (result.verdict, result.server, found(result)) == ("pass", "azure-openai", set())
    assert states(result)["prod", "openai-chat"] == "working"
    assert server.posts("/openai/responses")


def test_azure_gets_an_entra_token_only_as_a_bearer_token():
    token = "eyJhbGciOiJub25lIn0.eyJhdWQiOiJ0ZXN0In0.c2ln"
    with serving(lambda seen: azure(seen, "authorization", f"Bearer {token}")) as server:
        assert resolved(f"{server.url}/openai/deployments/prod?api-version=2024-10-21", token).model.name == "prod"
        with pytest.raises(CouldNotTell) as raised:
            resolved(f"{server.url}/openai/deployments/prod", token)
    assert "api-version" in raised.value.hint


def test_a_route_that_the_model_list_does_not_advertise_is_found():
    def ollama_behind_a_gateway(seen):
        if seen.path == "/api/chat":
            return 200, {"model": "m", "message": {"role": "assistant", "content": "Yes"}, "done": True}
        return NOT_FOUND

    with serving(ollama_behind_a_gateway) as server:
        assert resolved(server.url, model="m").protocol.name == "ollama-chat"
