"""Plants a marker wherever a secret or a private text can enter, against a server that repeats all that it is sent.

No marker may be in any output, log or file, or in a request to another server.
"""

import base64
import gzip
import json
import re
import subprocess

import pytest

from tests.mock import MockServer, Response, edit_events, end_after, error, on

MARKER = "zq7x"
"""Every planted value holds it. The rest of the value names the place, so that a failure shows which one leaked."""

SECRET_FLAGS = [
    *("--api-key", f"{MARKER}-api-key"),
    *("--header", f"X-Api-Key: {MARKER}-header"),
    *("--header", f"X-Team: sk-{MARKER}-header-of-any-name"),
    *("--header", f"Cookie: theme=dark; sid={MARKER}-cookie; lang=en"),
    *("--extra", f"api_key={MARKER}-extra"),
    *("--extra", f"metadata.access_token={MARKER}-nested-extra"),
]
CHAT = ["--protocol", "openai-chat"]
PROMPT = f"Summarize the record of patient {MARKER}prompt, who is caf\u00e9{MARKER}"
BODY = {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 8}


def everything_in(request):
    cookies = re.findall(r"sid=([^;]+)", request.headers.get("cookie", ""))
    return f"{' '.join(cookies)} {request.raw.decode(errors='replace')} {request.query} {request.headers}"


def is_own(request):
    return b"patient" in request.raw


def repeats(failure, when=is_own):
    """A fault that quotes the request, and a reply which the client never saw, in one of the ways to fail."""

    @on()
    def fault(request, answer):
        if not when(request):
            return answer(request)
        said = f"Failed to parse {MARKER}reply: " * is_own(request) + everything_in(request)
        if isinstance(failure, int):
            return error(request, failure, said)
        if failure == "no JSON":
            return Response(said, headers={"content-type": "application/json"})
        response = answer(request)
        if failure == "error in a 200":
            return (
                end_after(response, 2, {"error": {"message": said}}) if response.events else Response({"error": said})
            )
        call = {"index": 0, "id": "a", "type": "function", "function": {"name": "find", "arguments": said}}
        content = f"{MARKER}reply" if failure == "other words" else f"<|im_end|>{said} " * 9
        change = {"tool_calls": [call]} if failure == "broken call" else {"content": content}

        def spoil(document):
            for choice in document.get("choices", ()):
                (choice.get("message") or choice.get("delta") or {}).update(change)

        return edit_events(response, spoil) if response.events else (spoil(response.body), response)[1]

    return fault


FAILURES = [400, 500, "no JSON", "error in a 200", "broken call", "garbage"]


def with_secrets(url):
    return url.replace("://", f"://me:{MARKER}-password@") + f"?tenant={MARKER}-query"


@pytest.fixture
def leaks(cli, tmp_path, monkeypatch):
    """Runs a command, and gives its exit code and the planted values that it let out."""
    out = tmp_path / "out"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step-summary.md"))

    def run(*words, others=()):
        outcome = cli(*words, "--verbose", "--out", out)
        files = [file for file in (*out.rglob("*"), tmp_path / "step-summary.md") if file.is_file()]
        texts = {file.name: file.read_text(errors="replace") for file in files}
        texts |= {"output": outcome.out, "log": outcome.err}
        texts |= {form: cli("report", out, "--format", form).out for form in ("csv", "prometheus")}
        texts |= {"another server": " ".join(everything_in(each) for other in others for each in other.log)}
        packed = re.findall(r"echo (\S+) \| base64", texts.get("result.json", ""))
        texts["a packed body"] = str([gzip.decompress(base64.b64decode(each)) for each in packed])
        run.result = json.loads(texts.get("result.json", "null"))
        found = {
            (name, each) for name, text in texts.items() for each in re.findall(rf"(?i).{{0,40}}{MARKER}[\w-]*", text)
        }
        return outcome.code, sorted(found)

    return run


def written(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.mark.parametrize("failure", [500, "garbage"])
def test_the_secrets_of_a_probe(leaks, failure, monkeypatch, tmp_path):
    monkeypatch.setenv("INFERCHECK_FORBIDDEN_KEY", f"{MARKER}-forbidden-key")
    fault = repeats(failure, when=lambda request: request.json.get("stream") or len(request.raw) > 700)
    with MockServer(faults=[fault], context=512) as server, MockServer() as reference:
        flags = [
            *SECRET_FLAGS,
            *CHAT,
            "--reference",
            reference.url,
            "--only",
            "response,context.server-error,output.degenerate,auth,drift.reference",
        ]
        assert leaks("probe", with_secrets(server.url), *flags, others=[reference]) == (1, [])
    assert reference.posts()


def test_the_command_of_a_finding_sends_a_secret_field_from_a_variable(leaks, monkeypatch):
    monkeypatch.setenv("INFERCHECK_SECRET_API_KEY", f"{MARKER}-extra")
    with MockServer(faults=[repeats(500, when=lambda request: request.json.get("stream"))], context=512) as server:
        assert leaks("probe", server.url, *CHAT, "--extra", f"api_key={MARKER}-extra", "--only", "response") == (1, [])
        subprocess.run(leaks.result["targets"][0]["findings"][0]["curl"], shell=True, capture_output=True, check=True)
        assert server.log[-1].json["api_key"] == f"{MARKER}-extra"


def test_the_secrets_of_a_scenario(leaks, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", f"{MARKER}-variable")
    fault = repeats(500, when=lambda request: request.json.get("max_tokens") == 7)
    with MockServer(faults=[fault]) as server, MockServer() as other, MockServer() as metrics:
        scenario = {
            "target": {"url": with_secrets(server.url), "api_key": f"{MARKER}-key", "headers": {"x-token": "${TOKEN}"}},
            "workload": {"prompt_tokens": 16, "output_tokens": 7, "extra": {"auth": {"user": f"{MARKER}-extra"}}},
            "mix": [{"name": "own"}, {"name": "other", "target": other.url}],
            "stages": {"users": 2, "requests": 4},
            "metrics": metrics.url,
            "tags": {"hf_token": f"{MARKER}-tag"},
        }
        assert leaks("load", written(tmp_path / "s.yaml", scenario), others=[other, metrics]) == (1, [])
    assert other.posts()
    assert metrics.log


@pytest.mark.parametrize("failure", FAILURES)
def test_prompts_under_load(leaks, failure, tmp_path):
    row = {"prompt": PROMPT, "system": f"{MARKER}system", "expect": f"{MARKER}expected"}
    workload = {"file": str(written(tmp_path / "rows.jsonl", row)), "output_tokens": 40}
    with MockServer(faults=[repeats(failure)]) as server:
        scenario = {"target": server.url, "workload": workload, "stages": {"users": 1, "requests": 2}}
        assert leaks("load", written(tmp_path / "s.yaml", scenario), *SECRET_FLAGS) == (1, [])
    assert "line 1 of rows.jsonl" in leaks.result["stages"][0]["replies"][0]["prompt"]
    assert leaks.result["stages"][0]["failures"][0]["row"] == "line 1"


def test_text_is_shown_when_it_is_asked_for(leaks, tmp_path):
    with MockServer() as server:
        flags = ["--input", written(tmp_path / "p.txt", PROMPT), "--requests", 1, "--users", 1, "--save-replies"]
        assert "report.html" in dict(leaks("load", server.url, *flags)[1])


@pytest.mark.parametrize("failure", FAILURES)
def test_the_inputs_of_expectations(leaks, failure, tmp_path):
    entries = [{"input": PROMPT, "stream": True}, {"input_file": str(written(tmp_path / "body.json", BODY))}]
    config = {"expect": [each | {"protocol": "openai-chat", "equals": f"{MARKER}expected"} for each in entries]}
    with MockServer(faults=[repeats(failure)]) as server:
        flags = ["--config", written(tmp_path / "c.yaml", config), *CHAT, "--only", "expect"]
        assert leaks("probe", server.url, *flags) == (1, [])


@on("/predict")
def classifier(request, answer):
    if not (isinstance(request.json.get("text"), str) and request.json.get("scale")):
        return Response({"error": everything_in(request)}, 500)
    return Response({"label": f"{MARKER}label"})


def test_the_sample_of_a_plain_json_route(leaks, tmp_path):
    sample = written(tmp_path / "sample.json", {"text": PROMPT, "scale": 1.5, "token": f"{MARKER}-token"})
    with MockServer("generic", faults=[classifier]) as server:
        flags = ["--input", sample, "--protocol", "http-json"]
        assert leaks("probe", f"{server.url}/predict", *flags) == (1, [])
        (target,) = leaks.result["targets"]
        assert target["fingerprints"]
        subprocess.run(target["fingerprints"][0]["curl"], shell=True, capture_output=True, check=True)
        assert server.log[-1].json["text"] == PROMPT
        assert leaks("load", f"{server.url}/predict", *flags, "--users", 1, "--requests", 1)[1] == []


TOOL = {"type": "function", "function": {"name": "find", "description": f"{MARKER}tool", "parameters": {}}}
LOGGED = BODY | {"tools": [TOOL], "api_key": f"{MARKER}-logged-key", "hf_token": f"{MARKER}-logged-token"}
ITS_URL = f"https://{MARKER}-host.invalid/v1/chat/completions?key={MARKER}-logged-query"
ITS_KEY = f"Bearer {MARKER}-logged-header"
HAR_REQUEST = {
    "method": "POST",
    "url": ITS_URL,
    "headers": [{"name": "Authorization", "value": ITS_KEY}],
    "postData": {"mimeType": "application/json", "text": json.dumps(LOGGED)},
}
FILES = {
    "body.json": LOGGED,
    "prompts.csv": f'prompt,expect\n"{PROMPT}",{MARKER}expected\n',
    "request.sh": f"curl '{ITS_URL}' -H 'Authorization: {ITS_KEY}' -d '{json.dumps(LOGGED)}'",
    "browser.har": {"log": {"entries": [{"startedDateTime": "2025-01-01T00:00:00Z", "request": HAR_REQUEST}]}},
    "log.jsonl": {"timestamp": "2025-01-01T00:00:00Z", "session_id": f"{MARKER}session", "request": LOGGED},
}


def keys_sent_to(*servers):
    return re.findall(rf"{MARKER}-logged[\w-]*", " ".join(everything_in(r) for each in servers for r in each.log))


@pytest.mark.parametrize(("name", "failure"), [*zip([*FILES, "body.json"], FAILURES, strict=True)])
def test_the_users_own_requests_in_a_probe(leaks, name, failure, tmp_path):
    with MockServer(faults=[repeats(failure)]) as server:
        flags = [
            "--input",
            written(tmp_path / name, FILES[name]),
            *CHAT,
            "--only",
            "input,hidden",
            "--fail-on",
            "warning",
        ]
        assert leaks("probe", server.url, *flags, *SECRET_FLAGS) == (1, [])
    assert not keys_sent_to(server)


@pytest.mark.parametrize("failure", [500, "broken call", "garbage"])
def test_a_fault_that_our_own_words_show_too(leaks, failure, tmp_path):
    with MockServer(faults=[repeats(failure, when=lambda request: "frequency_penalty" in request.json)]) as server:
        flags = ["--input", written(tmp_path / "body.json", LOGGED | {"frequency_penalty": 0.1}), *CHAT]
        assert leaks("probe", server.url, *flags, "--only", "input", "--fail-on", "warning") == (1, [])


def test_drift_on_the_users_own_requests(leaks, tmp_path):
    with MockServer(faults=[repeats("other words")]) as server, MockServer() as reference:
        flags = ["--input", written(tmp_path / "log.jsonl", FILES["log.jsonl"]), "--reference", reference.url]
        assert leaks("probe", server.url, *flags, *CHAT, "--only", "drift,input", *SECRET_FLAGS) == (1, [])
    assert any(map(is_own, reference.posts()))
    assert f"{MARKER}-" not in " ".join(map(everything_in, reference.log))


@pytest.mark.parametrize(("flag", "name"), [("--replay", "browser.har"), ("--input", "request.sh")])
def test_the_users_own_requests_under_load(leaks, flag, name, tmp_path):
    with MockServer(faults=[repeats(500)]) as server:
        size = ["--users", 1, "--requests", 2] * (flag == "--input")
        assert leaks("load", server.url, flag, written(tmp_path / name, FILES[name]), *size) == (1, [])
    assert not keys_sent_to(server)


def test_a_plan_from_a_log(leaks, tmp_path):
    rows = (FILES["log.jsonl"] | {"timestamp": f"2025-01-01T00:00:0{second}Z"} for second in range(3))
    log = written(tmp_path / "log.jsonl", "\n".join(map(json.dumps, rows)))
    with MockServer(faults=[repeats(500, when=lambda request: request.json.get("stream"))]) as server:
        flags = ["--replay", log, "--output-tokens", 4, "--gate", "ttft.p95 < 1s", "--max-users", 2, "--duration", "1s"]
        assert leaks("plan", with_secrets(server.url), *flags, *SECRET_FLAGS)[1] == []
    assert leaks.result["kind"] == "plan"


@pytest.mark.parametrize(
    "flags",
    [["--client", "opencode"], ["--level", "disruptive", "--explore", "2s", "--only", "combination", *CHAT]],
    ids=["client", "explore"],
)
def test_the_secrets_in_the_requests_of_clients_and_of_a_search(leaks, flags):
    fault = repeats(500, when=lambda request: "tools" in request.json and request.json.get("stream"))
    with MockServer(faults=[fault], context=32_000) as server:
        assert leaks("probe", with_secrets(server.url), *flags, *SECRET_FLAGS) == (1, [])
