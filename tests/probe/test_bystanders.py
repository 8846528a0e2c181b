"""What a probe does to a gateway's other clients, and to a bill."""

import time

import pytest

from infercheck import api
from tests.mock import MockServer, Response, error, on
from tests.probe.probing import found, run, states

CHAT = "openai-chat"


class Gateway:
    """Refuses everything for a moment after a request to a route that the server behind it lacks."""

    def __init__(self, header="x-litellm-version", refusal="No deployments available", **card):
        self.header, self.refusal, self.card = header, refusal, card
        self.strays, self.until = [], 0

    def __call__(self, request, answer):
        if request.method == "POST" and time.monotonic() < self.until:
            return error(request, 429, self.refusal)
        if request.path.endswith(("/responses", "/embeddings")):
            self.strays.append(request.path)
            self.until = time.monotonic() + 1.5
            return error(request, 404, "Not Found")
        response = answer(request)
        response.headers[self.header] = "1"
        if request.path == "/v1/models":
            response.body["data"][0] |= self.card | {"owned_by": "someone"}
        return response


@pytest.mark.parametrize(
    ("gateway", "required", "routes"),
    [
        (Gateway(), (), {"chat/completions"}),
        (Gateway("x-portkey-trace-id"), ("anthropic-messages",), {"chat/completions", "messages"}),
        (Gateway(mode="completion"), (), {"completions"}),
        (Gateway(supported_endpoints=["/chat/completions", "/v1/messages"]), (), {"chat/completions", "messages"}),
    ],
)
def test_a_gentle_probe_of_a_gateway_sends_no_stray_request(gateway, required, routes):
    with MockServer(faults=[gateway]) as server:
        result = run(server.url, "response", level="gentle", required=required)
    assert {each.path.removeprefix("/v1/") for each in server.posts()} == routes
    assert "--require" in next(each.note for each in result.surfaces if each.protocol == "openai-responses")


@pytest.mark.parametrize(
    "gateway", [Gateway(), Gateway(refusal="Unavailable"), Gateway("x-unknown", "The model is cooling down")]
)
def test_a_cooldown_is_waited_out_and_reported(gateway):
    with MockServer(faults=[gateway]) as server:
        result = run(server.url, "gateway.cooldown", "health", "response.server-error")
    assert found(result) == {"gateway.cooldown"}
    assert [each.route for each in result.findings] == [f"POST {path}" for path in gateway.strays]
    assert len(gateway.strays) == len(set(gateway.strays))
    assert states(result)["m", "anthropic-messages"] == "working"


@pytest.mark.parametrize(("client", "route"), [("openai-python", "chat/completions"), ("claude-code", "messages")])
def test_naming_a_client_names_a_route_only_if_it_has_no_other(client, route):
    with MockServer(faults=[Gateway()]) as server:
        api.probe(server.url, level="gentle", client=client, only="response")
    assert {each.path.removeprefix("/v1/") for each in server.posts() if "count" not in each.path} == {route}


def test_a_rate_limit_is_no_cooldown():
    with MockServer(faults=[Gateway(refusal="Rate limit reached")]) as server:
        result = run(server.url, "gateway.cooldown", "response.server-error", protocols=[CHAT, "openai-responses"])
    assert "gateway.cooldown" not in found(result)


def test_no_check_sends_a_prompt_near_the_limit_when_context_is_skipped():
    with MockServer(context=4096) as server:
        result = api.probe(server.url, protocol=CHAT, only="hidden,gateway,output.long-prompt", skip="context")
    assert result.verdict == "pass"
    assert max(len(each.raw.split()) for each in server.posts()) < 2048


def paid_api(published, context):
    @on("/v1/models", method="GET")
    def lists(request, answer):
        return Response({"data": [{"id": name, "context_length": published} for name in request.engine.models]})

    @on("/chat/completions")
    def enforces_the_limit(request, answer):
        if request.json.get("max_tokens", 0) > context:
            return error(request, 400, f"This model's maximum context length is {context} tokens.")
        return answer(request)

    models = dict.fromkeys(("a", "b", "c"), "chat")
    return MockServer("generic", faults=[lists, enforces_the_limit], models=models, context=context)


@pytest.mark.parametrize(
    ("published", "context"),
    [(32_000, 32_000), (128_000, 128_000), (200_000, 200_000), (200_000, 10**8), (100_000, 10**8), (None, 10**8)],
)
def test_a_run_spends_little_on_a_server_that_may_bill(published, context):
    with paid_api(published, context=context) as server:
        (target,) = api.probe(server.url, protocol=CHAT, only="context").targets
    assert 0 < sum(each.prompt_tokens or 0 for each in server.posts() if each.status == 200) < 200_000
    assert any("--prompt-budget" in note for note in target.notes)
    if published == context:
        overflows = {each.json["model"] for each in server.posts() if len(each.raw.split()) > context}
        assert overflows == {"a", "b", "c"}


def test_the_flag_allows_more():
    with paid_api(200_000, context=200_000) as server:
        only = "context.lower-than-advertised"
        (target,) = api.probe(server.url, protocol=CHAT, model="a", only=only, prompt_budget=1_000_000).targets
    assert ([each.status for each in target.surfaces[0].checks], target.notes) == (["passed"], [])


def test_the_targets_of_a_run_share_its_tokens():
    with paid_api(8_000, 8_000) as first, paid_api(8_000, 8_000) as second:
        api.probe([first.url, second.url], protocol=CHAT, only="context")
    spent = [sum(each.prompt_tokens or 0 for each in one.posts() if each.status == 200) for one in (first, second)]
    assert min(spent) > 20_000
    assert sum(spent) < 200_000


def test_a_large_overflow_is_sent_while_the_run_could_still_pay_for_it():
    with paid_api(150_000, 150_000) as server:
        del server.faults[1:]
        (target,) = api.probe(server.url, protocol=CHAT, model="a", only="context,output.long-prompt").targets
    assert {each.check: each.status for each in target.surfaces[0].checks}["context.silent-truncation"] == "passed"
