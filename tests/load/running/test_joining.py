"""`infercheck worker`, joined through a relay that can record or hold what crosses the link."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from msgspec import msgpack

from infercheck.api.arguments import address as parse_address
from infercheck.errors import InputError
from tests.load.running.driving import arguments, codes, records, saved, started, wait_until
from tests.mock import MockServer


@contextmanager
def recording_relay(port, heard, holds=lambda _: False):
    def pump(source, sink):
        unsent = b""
        with suppress(OSError):
            while data := source.recv(1 << 16):
                heard.append(data)
                unsent += data
                if not holds(unsent):
                    sink.sendall(unsent)
                    unsent = b""

    def accept():
        with suppress(OSError), listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            threading.Thread(target=pump, args=(far, near), daemon=True).start()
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
    assert b"${TEAM}" in link
    assert not [word for word in (b"literal-key", b"in-the-query", b"in-a-header", b"masters-team") if word in link]


def test_a_worker_takes_a_job_that_arrives_together_with_the_masters_welcome(tmp_path):
    heard, welcome, job = [], msgpack.encode("ack"), msgpack.encode("infercheck-order")
    flags = ["--workers", 0, "--expect-workers", 1, "--bind", ":0"]
    with (
        MockServer("vllm") as server,
        started(*arguments(tmp_path, *flags, target=server.url, stages={"users": 1, "requests": 2})) as master,
    ):
        _, port = parse_address(master.stderr.readline().split()[-1])
        with (
            recording_relay(port, heard, lambda unsent: welcome in unsent and job not in unsent) as address,
            started("worker", address),
        ):
            master.wait(90)
    assert welcome in b"".join(heard)
    assert saved(tmp_path)["stages"][0]["requests"]["ok"] == 2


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
