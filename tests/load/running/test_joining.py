"""`infercheck worker`, joined through a relay that can record what crosses the link."""

import select
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from infercheck.api.arguments import address as parse_address
from infercheck.errors import InputError
from tests.load.running.driving import arguments, codes, records, saved, started, wait_until
from tests.mock import MockServer


@contextmanager
def recording_relay(port, heard):
    def pump(source, sink, pause_s=0):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                heard.append(data)
                # The master's welcome then arrives together with its job, which a worker must not miss.
                while select.select([source], [], [], pause_s)[0] and (more := source.recv(1 << 16)):
                    heard.append(more)
                    data += more
                sink.sendall(data)

    def accept():
        with suppress(OSError), listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            threading.Thread(target=pump, args=(far, near, 0.3), daemon=True).start()
            pump(near, far)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_worker_joins_without_being_sent_secrets_and_its_loss_spoils_the_run(tmp_path):
    heard = []
    with MockServer("vllm", api_key="the-literal-key", ttft=0.02) as server:
        target = {
            "url": f"{server.url}?token=in-the-query",
            "api_key": "the-literal-key",
            "headers": {"x-session": "in-a-header", "x-team": "${TEAM}"},
        }
        flags = ["--workers", 1, "--expect-workers", 1, "--bind", ":0"]
        words = arguments(tmp_path, *flags, target=target, stages={"users": 2, "duration": "2m"})
        with started(*words, TEAM="the-masters-team") as master:
            host, port = parse_address(master.stderr.readline().split()[-1])
            with (
                recording_relay(port, heard) as address,
                started(
                    "worker",
                    address,
                    INFERCHECK_API_KEY="the-literal-key",
                    INFERCHECK_SECRET_TOKEN="in-the-query",
                    TEAM="its-own",
                ) as worker,
            ):
                wait_until(lambda: len({record.get("worker") for record in records(tmp_path)}) == 2)
                worker.kill()
                assert master.wait() == 3
        teams = {post.headers["x-team"] for post in server.posts("/chat/completions")}
    result, link = saved(tmp_path), b"".join(heard)
    assert host == "127.0.0.1"
    assert "worker-lost" in codes(result["problems"])
    assert result["stages"][0]["requests"]["ok"] == len(records(tmp_path))
    assert teams == {"the-masters-team", "its-own"}
    assert b"CURVE" in link
    assert not [word for word in (b"literal-key", b"in-the-query", b"x-team", b"infercheck-order") if word in link]


def test_only_a_worker_with_the_secret_joins_and_its_key_goes_to_no_open_server(tmp_path):
    flags = ["--workers", 0, "--expect-workers", 1, "--bind", ":0"]
    with (
        MockServer("vllm") as server,
        started(*arguments(tmp_path, *flags, target=server.url, stages={"users": 1, "requests": 2})) as master,
    ):
        address = master.stderr.readline().split()[-1]
        with started("worker", address, INFERCHECK_WORKER_SECRET="the secret of another team") as stranger:
            assert "does not share this worker's secret" in stranger.communicate(timeout=90)[1]
            assert (stranger.wait(), records(tmp_path)) == (2, [])
        with started("worker", address, INFERCHECK_API_KEY="a-key-for-another-server"):
            master.wait(90)
        assert not any("authorization" in request.headers for request in server.log)
    assert saved(tmp_path)["stages"][0]["requests"]["ok"] == 2


@pytest.mark.parametrize("words", [["worker"], ["load", "localhost:1", "--expect-workers", "1"]])
@pytest.mark.parametrize(("secret", "problem"), [("", "is not set"), ("too short", "fewer than 16")])
def test_nothing_listens_or_joins_without_a_secret(words, secret, problem, cli, monkeypatch):
    monkeypatch.setenv("INFERCHECK_WORKER_SECRET", secret)
    outcome = cli(*words)
    assert (outcome.code, problem in " ".join(outcome.err.split())) == (2, True)


def test_addresses():
    typed = ["10.0.0.5", "host.example:6000", ":7", "[::1]:8"]
    assert list(map(parse_address, typed)) == [
        ("10.0.0.5", 5557),
        ("host.example", 6000),
        ("127.0.0.1", 7),
        ("[::1]", 8),
    ]
    for bad in ("http://host", "host:99999", "5557"):
        with pytest.raises(InputError):
            parse_address(bad)


def test_a_worker_ends_cleanly_when_the_command_is_killed(tmp_path):
    flags = ["--expect-workers", 1, "--bind", ":0"]
    with (
        MockServer("vllm", ttft=0.02) as server,
        started(*arguments(tmp_path, *flags, target=server.url, stages={"users": 2, "duration": "2m"})) as master,
        started("worker", master.stderr.readline().split()[-1]) as worker,
    ):
        wait_until(lambda: records(tmp_path))
        master.kill()
        assert "Traceback" not in worker.communicate()[1]
