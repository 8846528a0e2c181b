import pytest

from tests.mock import MockGrpcServer, MockServer, Response, error, on
from tests.probe.probing import found, run

KEY = "the-right-key"
CHAT = {"protocols": ["openai-chat"], "key": KEY}


def lets_in(when, *suffixes):
    @on(*suffixes)
    def fault(request, answer):
        if when(request.headers.get("authorization")):
            request.headers["authorization"] = f"Bearer {KEY}"
        return answer(request)

    return fault


def refuses_with(response):
    @on()
    def fault(request, answer):
        return answer(request) if request.headers.get("authorization") == f"Bearer {KEY}" else response(request)

    return fault


@pytest.mark.parametrize(("server", "flavour"), [(MockServer, "vllm"), (MockServer, "tgi"), (MockGrpcServer, "triton")])
def test_a_guarded_server_passes(server, flavour):
    with server(flavour, api_key=KEY, forbidden_key="viewer-key") as mock:
        result = run(mock.url, "auth", key=KEY, target={"forbidden_key": "viewer-key"})
    assert found(result) == set()
    assert {"auth.no-key", "auth.wrong-key", "auth.forbidden-key"} <= {run.check for run in result.surfaces[0].checks}


@pytest.mark.parametrize(("server", "flavour"), [(MockServer, "generic"), (MockGrpcServer, "triton")])
def test_an_open_server_fails_only_if_a_key_was_given(server, flavour):
    with server(flavour) as mock:
        assert found(run(mock.url, "auth", key=KEY)) == {"auth.no-key", "auth.wrong-key"}
        assert found(run(mock.url, "auth")) == set()


def test_a_model_that_says_nothing_to_a_stranger_has_still_let_them_in():
    @on()
    def ends_at_once(request, answer):
        silence = {
            "choices": [{"index": 0, "message": {"role": "assistant", "content": ""}, "finish_reason": "length"}]
        }
        return Response(silence) if request.json["max_tokens"] == 1 else answer(request)

    with MockServer("generic", faults=[ends_at_once]) as mock:
        assert found(run(mock.url, "auth", **CHAT)) == {"auth.no-key", "auth.wrong-key"}


def test_any_key_opens_it():
    with MockServer(api_key=KEY, faults=[lets_in(bool)]) as mock:
        (finding,) = run(mock.url, "auth", **CHAT).findings
    assert finding.check == "auth.wrong-key"
    assert "Bearer infercheck-wrong-key" in finding.curl


def test_a_key_without_permission_gets_in():
    with MockServer(api_key=KEY, faults=[lets_in(lambda header: header == "Bearer viewer-key")]) as mock:
        (finding,) = run(mock.url, "auth", target={"forbidden_key": "viewer-key"}, **CHAT).findings
    assert finding.check == "auth.forbidden-key"
    assert "$INFERCHECK_FORBIDDEN_KEY" in finding.curl
    assert "viewer-key" not in finding.model_dump_json()


def test_only_the_streaming_route_is_open():
    with MockServer("tgi", api_key=KEY, faults=[lets_in(lambda header: not header, "/generate_stream")]) as mock:
        (finding,) = run(mock.url, "auth", protocols=["tgi"], key=KEY).findings
    assert (finding.check, finding.route) == ("auth.no-key", "POST /generate_stream")


def test_invocations_needs_no_key():
    with MockServer(api_key=KEY, faults=[lets_in(lambda _: True, "/invocations", "/tokenize")]) as mock:
        result = run(mock.url, "auth", **CHAT)
    assert [(each.check, each.severity, each.route, each.by_design) for each in result.findings] == [
        ("auth.open-alias", "error", "POST /invocations", True),
        ("auth.open-tokenizer", "info", "POST /tokenize", True),
    ]
    assert "authorization" not in result.findings[0].curl


def test_a_second_api_prefix_needs_no_key():
    @on("/api/v1/chat/completions")
    def unguarded(request, answer):
        request.path, request.headers["authorization"] = "/v1/chat/completions", f"Bearer {KEY}"
        return answer(request)

    with MockServer("generic", api_key=KEY, faults=[unguarded]) as mock:
        assert [each.route for each in run(mock.url, "auth", **CHAT).findings] == ["POST /api/v1/chat/completions"]


@pytest.mark.parametrize(
    ("response", "severity"),
    [
        (lambda request: error(request, 500), "error"),
        (lambda request: Response("<html>Sign in</html>", 200, {"content-type": "text/html"}), "error"),
        (lambda request: error(request, 400), "warning"),
    ],
)
def test_a_bad_key_is_refused_badly(response, severity):
    with MockServer("generic", api_key=KEY, faults=[refuses_with(response)]) as mock:
        assert [(each.check, each.severity) for each in run(mock.url, "auth", **CHAT).findings] == [
            ("auth.bad-refusal", severity)
        ]


@pytest.mark.parametrize(
    ("response", "meaning"),
    [
        (Response("", 401, {"x-ext-auth-reason": '{"user":"Credential not found"}'}), "no key reached the gateway"),
        (Response("", 401, {"x-ext-auth-reason": "not authenticated"}), "the key is not valid"),
        (Response("", 403, {"x-ext-auth-reason": "not authorized: unknown reason"}), "lacks permission"),
        (Response("Forbidden (user=viewer, verb=get)", 403), "lacks permission"),
    ],
)
def test_the_gateways_reason_is_reported(response, meaning):
    with MockServer("generic", faults=[refuses_with(lambda request: response)]) as mock:
        passed = run(mock.url, "auth.no-key", **CHAT)
        refused = run(mock.url, protocols=["openai-chat"], key="another-key")
    assert passed.verdict == "pass"
    assert meaning in passed.surfaces[0].checks[0].note
    assert (refused.verdict, refused.surfaces, refused.findings) == ("invalid", [], [])
    assert meaning in refused.problem.message


def test_a_credential_in_a_header_of_its_own_is_checked_there(cli):
    @on()
    def wants_any_token(request, answer):
        return answer(request) if request.headers.get("x-team-token") else error(request, 401)

    with MockServer("generic", faults=[wants_any_token]) as mock:
        outcome = cli(
            "probe", mock.url, "-H", "X-Team-Token: team-secret", "--only", "auth", "--protocol", "openai-chat"
        )
    assert "auth.wrong-key" in outcome.out
    assert "auth.no-key" not in outcome.out
    assert "team-secret" not in outcome.out
