import socket
import ssl

import pytest
import trustme

from infercheck.probe.client import sender
from tests.broken import BEHAVIOURS, broken_server, whole
from tests.mock import MockServer, Response, hang, on
from tests.mock.tampering import editing
from tests.probe.probing import found, run, states

QUICK = {"protocols": ["openai-chat"], "level": "gentle"}
SLOW = ("silent", "drips its headers", "drips its body", "only keep-alive comments", "endless stream")


def timeout_for(name):
    return 0.7 if name in SLOW else 20


@pytest.mark.parametrize(
    ("name", "diagnosis"),
    [
        ("silent", "does not answer"),
        ("drips its headers", "does not answer"),
        ("drips its body", "not whole"),
        ("only keep-alive comments", "not whole"),
        ("endless header", "does not answer in HTTP"),
        ("endless line", "past 32 MiB"),
        ("endless stream", "No model server recognised"),
        ("compression bomb", "past 32 MiB"),
        ("deep nesting", "No model server recognised"),
        ("millions of objects", "No model server recognised"),
        ("invalid UTF-8", "No model server recognised"),
        ("NaN", "No model server recognised"),
        ("wrong types", "No model server recognised"),
        ("not HTTP", "does not answer in HTTP"),
        ("resets", "does not answer in HTTP"),
        ("web page", "an HTML page"),
        ("redirect loop", "redirects"),
    ],
)
def test_a_server_broken_on_every_path_is_one_message(name, diagnosis):
    with broken_server(BEHAVIOURS[name]) as url:
        result = run(url, timeout_s=timeout_for(name))
    assert (result.verdict, result.findings) == ("invalid", [])
    assert diagnosis in result.problem.message


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("silent", "response.no-answer"),
        ("drips its headers", "response.no-answer"),
        ("drips its body", "response.no-answer"),
        ("only keep-alive comments", "response.no-answer"),
        ("endless header", "response.no-answer"),
        ("endless line", "response.malformed"),
        ("compression bomb", "response.malformed"),
        ("deep nesting", "response.malformed"),
        ("millions of objects", "response.malformed"),
        ("invalid UTF-8", "response.malformed"),
        ("NaN", "response.malformed"),
        ("wrong types", "response.malformed"),
        ("not HTTP", "response.no-answer"),
        ("resets", "response.no-answer"),
    ],
)
def test_broken_inference_behind_a_sound_model_list_is_a_finding(name, check):
    with broken_server(BEHAVIOURS[name], only_inference=True) as url:
        result = run(url, timeout_s=timeout_for(name), **QUICK)
    assert found(result) == {check}
    assert states(result) == {("m", "openai-chat"): "broken"}


def test_a_stream_that_never_ends_is_an_ignored_cap():
    with broken_server(BEHAVIOURS["endless stream"], only_inference=True) as url:
        result = run(url, "parameter.max-tokens", timeout_s=0.7, **QUICK)
    assert found(result) == {"parameter.max-tokens"}


def test_a_silent_server_costs_four_timeouts_however_many_models_it_has():
    with MockServer(models=dict.fromkeys("abc", "chat"), faults=[on()(lambda request, _: hang(request))]) as server:
        result = run(server.url, "response", timeout_s=0.7)
    assert (found(result), result.models_left_out, len(server.posts())) == ({"response.no-answer"}, ["b", "c"], 4)


def test_bloated_answers_end_the_probe_before_they_fill_the_memory(monkeypatch):
    monkeypatch.setattr(sender, "_MOST_RECEIVED_MIB", 1)
    with MockServer(faults=[editing(lambda document: document.update(padding="a" * 300_000))]) as server:
        result = run(server.url, protocols=["openai-chat"])
    assert (result.verdict, result.findings) == ("invalid", [])
    assert "more than 1 MiB" in result.problem.message


@pytest.mark.parametrize(
    ("status", "headers", "diagnosis"),
    [
        (200, {"content-type": "text/html"}, "200: an HTML page"),
        (302, {"location": "/login"}, "302: redirected to /login"),
    ],
)
def test_a_login_page_in_place_of_inference_is_named(status, headers, diagnosis):
    with MockServer(faults=[on()(lambda request, answer: Response("<html>", status, headers))]) as server:
        assert diagnosis in run(server.url).problem.message


def test_a_redirect_to_another_host_is_not_followed():
    with MockServer() as elsewhere:
        answer = whole(b"", "307 Temporary Redirect", f"location: {elsewhere.url}/v1/models")
        with broken_server(lambda connection: connection.sendall(answer)) as url:
            result = run(url, key="secret-key", target={"models": ("m",)})
    assert elsewhere.log == []
    assert elsewhere.url in result.problem.message


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


def test_tls_mistakes_name_their_remedy(tls):
    with MockServer(tls=tls) as secure, MockServer() as plain:
        assert "--ca-bundle" in run(secure.url).problem.remedy
        assert "https://" in run(secure.url.replace("https", "http")).problem.remedy
        assert "http://" in run(plain.url.replace("http", "https"), timeout_s=1).problem.remedy


def test_a_private_authority_is_trusted_by_flag_or_variable(cli, tls, authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    with MockServer(tls=tls) as server:
        probe = ("probe", server.url, "--level", "gentle", "--protocol", "openai-chat", "--only", "health")
        assert cli(*probe).code == 3
        assert cli(*probe, "--ca-bundle", bundle).code == 0
        assert cli(*probe, "--insecure").code == 0
        monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
        assert cli(*probe).code == 0


def test_a_client_certificate_is_presented(cli, tls, authority, tmp_path):
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(certificate := tmp_path / "client.pem")
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    with MockServer(tls=tls) as server:
        probe = ("probe", server.url, "-k", "--level", "gentle", "--protocol", "openai-chat", "--only", "health")
        without = cli(*probe)
        assert cli(*probe, "--client-cert", certificate).code == 0
    assert without.code == 3
    assert "certificate" in without.out


def test_the_proxy_variables_are_honoured(monkeypatch):
    seen = []

    def refuse(connection):
        seen.append(connection)
        connection.sendall(whole(b"", "403 Forbidden"))

    with broken_server(refuse) as proxy, MockServer() as server:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        monkeypatch.setenv("HTTP_PROXY", proxy)
        assert "Cannot connect" in run(server.url.replace("http", "https")).problem.message
        assert (len(seen), server.connections) == (1, 0)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert run(server.url, "health", **QUICK).verdict == "pass"
        assert len(seen) == 1


def test_a_dead_proxy_is_not_taken_for_a_dead_server(monkeypatch):
    with MockServer("generic") as server, socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unlistened.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert "through the proxy" in run(server.url).problem.message


@pytest.mark.parametrize("name", ["endless line", "endless stream"])
def test_the_command_for_an_endless_answer_has_an_end(name):
    with broken_server(BEHAVIOURS[name], only_inference=True) as url:
        result = run(url, timeout_s=timeout_for(name), **QUICK)
    assert result.findings and all("--max-time" in finding.curl for finding in result.findings)
