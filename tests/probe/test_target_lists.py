"""`probe --targets`."""

import json
import threading

import pytest

from infercheck import api
from infercheck.errors import InputError
from infercheck.inputs.target_list import read_target_list
from infercheck.results.compare_probe import counterparts
from infercheck.results.probe import ProbeResult, TargetResult
from tests.mock import MockServer, on

NARROW = {"protocol": "openai-chat", "only": "response.server-error,health.not-ready"}


@pytest.fixture
def listing(tmp_path):
    def write(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / "targets").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "targets"

    return write


def service(name, ready="True", **status):
    conditions = [{"type": "Ready", "status": ready, "reason": None if ready == "True" else "RevisionMissing"}]
    metadata = {"name": name, "namespace": "models"}
    return {"kind": "InferenceService", "metadata": metadata, "status": {"conditions": conditions, **status}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff# fleet\r\n\r\n a:1  # old\r\nhttps://b/v1\r\na:1", [(None, "a:1"), (None, "https://b/v1")]),
        ("- <http://a>\n2. 'b.example.com'", [(None, "http://a"), (None, "b.example.com")]),
        ("a:1, b:2;c:3", [(None, "a:1"), (None, "b:2"), (None, "c:3")]),
        (
            "Name,URL,Team\nllama 3.1,a:1,ml\nqwen: b:2\nphi=c:3",
            [("llama 3.1", "a:1"), ("qwen", "b:2"), ("phi", "c:3")],
        ),
        ("http://a/v1?x=1,2&y=3\tchat", [("chat", "http://a/v1?x=1,2&y=3")]),
        ('["a:1", {"name": "b", "url": "b:2"}]', [(None, "a:1"), ("b", "b:2")]),
        ("sep=;\nOur servers\n\nhost;port\ngpu1;80", [(None, "gpu1:80")]),
        ("[::1]:8000", [(None, "[::1]:8000")]),
        (
            "llama-3.1-8b,http://a:8000\nhttp://b,qwen2.5-coder",
            [("llama-3.1-8b", "http://a:8000"), ("qwen2.5-coder", "http://b")],
        ),
        ("name;url\nchat.prod;a.example.com\nllama:3;b:8000", [("chat.prod", "a.example.com"), ("llama:3", "b:8000")]),
        (
            "Model,Host,Port\nphi-3.5,gpu1,8000\nphi-4,a.example.com,443,",
            [("phi-3.5", "gpu1:8000"), ("phi-4", "https://a.example.com:443")],
        ),
        ("| URL | Port | Name |\n|---|---|---|\n| http://a/v1 | 81 | chat |", [("chat", "http://a:81/v1")]),
        ("HOST   PORT  SCHEME\n10.0.0.5  8001  grpc", [(None, "grpc://10.0.0.5:8001")]),
        (
            '[{"name": "a", "host": "gpu1", "port": 8000}, {"url": "http://b", "port": 81}]',
            [("a", "gpu1:8000"), (None, "http://b:81")],
        ),
        ("chat http://a:8000 4096 12:30", [("chat", "http://a:8000")]),
        ("chat,http://a\r\n".encode("utf-16"), [("chat", "http://a")]),
    ],
)
def test_a_list_as_people_type_it(text, expected, listing):
    assert [(each.name, each.url) for each in read_target_list(listing(text))] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a:1\nour other servers", ":2: this line holds no URL"),
        *((line, ":1: this line holds no URL") for line in ("llama-3.1-8b", "chat qwen2.5-coder", "phi.gguf")),
        *((line, "may be a name or a host") for line in ("chat.prod,http://a", "a.io, b.io", "llama:3,gpu1:8000")),
        *((line, "may be a port") for line in ("chat,10.0.0.5,8000", "a.example.com 8000", "8000,http://a")),
        ("name,url\nhttp://a,chat.prod", "URL in the column of names"),
        ("url,port\na:8000,8001", "two different ports"),
        ("host,port\na.io,eighty", "not a number"),
        ("host port\nchat a.io 8000", "the header's 2 columns"),
        (["llama-3.1-8b"], "item 1 is neither"),
        ("http://a".encode("utf-32"), "not UTF-8"),
        ("chat a:1\nchat b:2", "gives the name 'chat' to 2 URLs"),
        ("NAME  URL  READY  AGE\nchat  http://a  True  1d", "kubectl's table"),
        ({"kind": "List", "items": []}, "lists no targets"),
        ({"kind": "List", "items": [{"kind": "Pod", "metadata": {"name": "a"}}]}, "item 1 is neither"),
        ("\n".join(f"a:{port}" for port in range(1, 1002)), "limit of 1,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_list_that_cannot_be_used(content, message, listing):
    with pytest.raises(InputError, match=message):
        read_target_list(listing(content))


def test_the_address_in_the_cluster_replaces_the_placeholder_domain(listing):
    address = {"url": "http://chat.models.svc.cluster.local"}
    (target,) = read_target_list(listing(service("chat", url="http://chat.models.example.com", address=address)))
    assert target.url == address["url"]


def test_every_service_gets_a_row_and_only_ready_ones_get_requests(listing, cli, tmp_path):
    with MockServer("vllm") as good, MockServer("vllm") as loading:
        items = [service("chat", url=good.url), service("new", "False", url=loading.url), service("hidden")]
        flags = ["--protocol", NARROW["protocol"], "--only", NARROW["only"], "--out", tmp_path / "out"]
        outcome = cli("probe", "--targets", listing({"kind": "List", "items": items}), *flags)
    verdicts = {each.name: each.verdict for each in api.read_result(tmp_path / "out").targets}
    assert verdicts == {"models/chat": "pass", "models/new": "fail", "models/hidden": "invalid"}
    assert (outcome.code, loading.log) == (1, [])
    opening = outcome.out.partition("Spent")[0]
    assert all(text in opening for text in (*verdicts, "RevisionMissing", "no URL"))
    for form in ("markdown", "html", "junit", "prometheus"):
        report = cli("report", tmp_path / "out", "--format", form).out
        assert all(name in report for name in verdicts), form


def test_listed_servers_are_probed_at_the_same_time(listing):
    both_begun = threading.Barrier(2)

    def waits_for_the_other():
        has_waited = threading.Event()

        @on()
        def fault(request, answer):
            if not has_waited.is_set():
                has_waited.set()
                both_begun.wait(20)
            return answer(request)

        return fault

    with MockServer(faults=[waits_for_the_other()]) as one, MockServer(faults=[waits_for_the_other()]) as other:
        result = api.probe(targets=listing(f"b {one.url}\na {other.url}"), **NARROW)
    assert [(each.name, each.verdict) for each in result.targets] == [("b", "pass"), ("a", "pass")]


def test_a_baseline_pairs_by_name():
    def result(*targets):
        return ProbeResult(verdict="pass", targets=[TargetResult(name=n, url=u, verdict="pass") for n, u in targets])

    before = result(("stage/chat", "a"), ("embed", "b"), ("gone", "c"), (None, "d"))
    after = result(("embed", "a"), ("added", "c"), ("prod/chat", "x"), ("named-now", "d"))
    assert [each and each.url for each in counterparts(before, after)] == ["b", None, "a", "d"]
