import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import pytest
import trustme

from infercheck.errors import InputError
from infercheck.protocols.registry import PROTOCOL_NAMES
from infercheck.results.load import LoadResult
from tests.dialects import serving, sums
from tests.load.running.driving import SHORT, codes, load, records, saved
from tests.mock import MockGrpcServer, MockServer
from tests.mock.media import audio_server

SERVED_BY = {
    ("vllm", "m"): "openai-chat openai-completions openai-responses anthropic-messages decisions systemone",
    ("vllm-pooling", "m"): "openai-embeddings rerank score",
    ("tgi", None): "tgi",
    ("tei", None): "tei-embed",
    ("tei reranker", None): "tei-rerank",
    ("ollama", "m"): "ollama-chat ollama-generate",
    ("ollama", "embedder"): "ollama-embed",
    ("llamacpp", None): "llamacpp",
    ("sglang", None): "sglang",
    ("kserve", "sum"): "kserve-v1 kserve-v2",
    ("triton", "m"): "kserve-v2-generate",
    ("caikit", "m"): "caikit",
    ("audio", "whisper"): "openai-transcriptions",
    ("audio", "tts"): "openai-speech",
    ("triton grpc", "sum"): "kserve-v2-grpc",
    ("caikit grpc", "m"): "caikit-grpc",
    ("tgis grpc", "m"): "tgis-grpc",
}


def mock(description):
    flavour, _, kind = description.partition(" ")
    if flavour == "audio":
        return audio_server()
    return MockGrpcServer(flavour) if kind == "grpc" else MockServer(flavour, reranker=kind == "reranker")


def test_every_protocol_takes_load(tmp_path):
    with ExitStack() as servers:
        mix = []
        for (description, model), names in SERVED_BY.items():
            url = servers.enter_context(mock(description)).url
            mix += [{"name": name, "target": {"url": url, "protocol": name, "model": model}} for name in names.split()]
        (sample := tmp_path / "rows.json").write_text('{"rows": [[1, 2, 3, 4]]}')
        url = servers.enter_context(serving(sums)).url
        mix.append({"name": "http-json", "target": {"url": f"{url}/predict", "input_file": str(sample)}})
        _, result = load(tmp_path, mix=mix, metrics=False, stages={"users": 4, "requests": 4 * len(mix)})
    stage = result["stages"][0]
    assert stage["failures"] == []
    assert {part["name"] for part in stage["parts"] if part["requests"]["ok"]} == set(PROTOCOL_NAMES)
    assert stage["generator"]["timestamps"] == "user-space"
    assert result["recovered"]


def test_conversations_carry_the_real_replies_and_every_turn_counts(tmp_path):
    stages = [{"users": 1, "requests": 5, "think": "20ms"}, {"rate": 10, "requests": 5}]
    with MockServer("vllm") as server:
        _, result = load(tmp_path, target=server.url, workload=SHORT | {"turns": 3}, stages=stages)
        longest = max((post.json["messages"] for post in server.posts("/chat/completions")), key=len)
    assert [stage["requests"]["ok"] for stage in result["stages"]] == [5, 5]
    closed = [record for record in records(tmp_path) if record["stage"] == 0]
    assert [record.get("turn", 0) for record in closed] == [0, 1, 2, 0, 1]
    assert closed[1]["sent_s"] > closed[0]["sent_s"] + closed[0]["e2e_ms"] / 1000 + 0.019
    assert [message["role"] for message in longest] == ["user", "assistant", "user", "assistant", "user"]
    assert len(longest[1]["content"].split()) == 8


def test_a_baseline_of_another_workload_is_refused_before_the_stages(tmp_path):
    (tmp_path / "old.json").write_text(LoadResult(verdict="pass", workload={"stages": []}).model_dump_json())
    with MockServer("vllm") as server, pytest.raises(InputError, match="different workload"):
        load(tmp_path, "--baseline", tmp_path / "old.json", target=server.url, stages={"users": 1, "requests": 50})
    assert len(server.posts("/chat/completions")) < 10


def test_a_server_that_never_gets_ready_still_leaves_a_result(tmp_path):
    with MockServer("vllm", ready=False) as server:
        assert load(tmp_path, "--wait", "0.2s", target=server.url, stages={"users": 1, "requests": 1})[0] == 1
    assert (saved(tmp_path)["verdict"], codes(saved(tmp_path)["problems"])) == ("fail", {"not-ready"})


def test_deadlines_cancels_and_the_drain_hold_over_grpc(tmp_path):
    with MockGrpcServer("tgis", itl=30) as server:
        mix = [{"workload": {"cancel": {"share": 1, "after": "50ms"}}}, {}]
        stages = [{"users": 4, "requests": 4, "drain": "0.3s"}, {"users": 4, "requests": 4}]
        _, result = load(tmp_path, "--model", "m", target=server.url, mix=mix, stages=stages, timeouts={"idle": "1s"})
    assert [stage["requests"]["cancelled"] for stage in result["stages"]] == [2, 2]
    assert [stage["requests"]["failed"] for stage in result["stages"]] == [{"unfinished": 2}, {"timeout": 2}]


def test_load_goes_through_the_proxy_of_the_environment(tmp_path, monkeypatch):
    seen = []

    def forward(client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", server.port)) as upstream:
            first = client.recv(1 << 16)
            seen.append(first.split(b"\r\n")[0])
            upstream.sendall(first.replace(server.url.encode(), b"", 1))
            threading.Thread(target=pump, args=(client, upstream), daemon=True).start()
            pump(upstream, client)

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=forward, args=(proxy.accept()[0],), daemon=True).start()

    with MockServer("vllm") as server, socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=accept, daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        _, result = load(tmp_path, target=server.url, stages={"users": 2, "requests": 6})
    assert result["stages"][0]["requests"]["ok"] == result["stages"][0]["ttft_ms"]["count"] == 6
    assert sum(line.startswith(b"POST") for line in seen) == 6 + result["overhead"]["requests"]
    assert "user-space-timestamps" in codes(result["warnings"])


def test_a_targets_own_certificates_also_serve_its_metrics(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with MockServer("vllm", tls=context) as server:
        target = {"url": server.url, "ca_bundle": "ca.pem"}
        _, result = load(tmp_path, target=target, stages={"users": 1, "requests": 2}, canaries=False)
    assert result["stages"][0]["server"]["summary"]["output_tokens"] == 16


def test_gates_from_set_and_gate_flags_count_and_a_short_trace_ends_its_stage(tmp_path):
    (tmp_path / "t.csv").write_text("timestamp,prompt_tokens,output_tokens\n0,9,2\n0.1,9,2\n")
    flags = ["--set", "gates=[requests.ok > 2]", "--gate", "failed == 0"]
    with MockServer("vllm") as server:
        _, result = load(tmp_path, *flags, target=server.url, stages={"trace": "t.csv", "duration": "2m"})
    # The verdict is not asserted: on a busy machine a late send makes it invalid.
    gates = [(gate["rule"], gate["observed"], gate["passed"]) for gate in result["gates"]]
    assert gates[:2] == [("requests.ok > 2", 2, False), ("failed == 0", 0, True)]
    assert result["stages"][0]["rate_basis"] == "whole-run"


def test_a_cap_that_would_leave_a_worker_no_room_is_refused(tmp_path):
    stage = {"rate": 5, "requests": 5, "max_in_flight": 1}
    with MockServer("vllm") as server, pytest.raises(InputError, match="must be at least 2"):
        load(tmp_path, "--workers", 2, target=server.url, stages=stage)
    assert not server.log


def test_many_users_shake_hands_before_the_stage_and_still_report_the_time_to_connect(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with MockServer("vllm", tls=context, ttft=0.2) as server:
        target = {"url": server.url, "ca_bundle": "ca.pem"}
        _, result = load(tmp_path, target=target, stages={"users": 32, "requests": 32}, canaries=False)
    stage = result["stages"][0]
    assert (stage["requests"]["ok"], stage["connect_ms"]["count"] > 0) == (32, True)
