"""A stream that is read in batches keeps its text, its outcome, and the times of its start, its stalls and its end."""

import time
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import gevent
import pytest

from infercheck.protocols.core.exchange import Ending
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Model, RequestSpec
from infercheck.protocols.openai.completions import Chat
from infercheck.transport.endpoint import Tls
from infercheck.transport.timed import reading
from infercheck.transport.timed.batching import NEXT_READ, ORDINARY_READS, BatchPolicy, StreamBatches, first_answer_at
from infercheck.transport.timed.connection import keep_kernel_stamping
from infercheck.transport.timed.request import TimedRequest
from tests.transport.test_timed import (
    CHUNKED,
    FINISH,
    PATIENT,
    TOKEN,
    WHOLE,
    authority,  # noqa: F401
    chunk,
    needs_stamps,
    read_request,
    serving,
    spec,
    timed,
)

pytestmark = needs_stamps

GAP_S = 0.005
MAX_TOKENS = 80
END = chunk(FINISH) + chunk(b"")
ERROR = chunk(b'data: {"error":{"message":"engine failed"}}\n\n') + chunk(b"")
THOUGHT = chunk(TOKEN.replace(b"content", b"reasoning"))


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(reading, "LONGEST_BATCH_S", 0.2)
    with closing(keep_kernel_stamping()):
        yield


def tokens(count):
    return [chunk(TOKEN)] * count


class Server:
    """Sends the steps GAP_S apart, sleeps for those that are numbers, and notes between which times each was sent."""

    def __init__(self, *steps, hangs_up=False):
        self.sent = []
        self._steps, self._hangs_up = steps, hangs_up

    def __call__(self, peer):
        read_request(peer)
        peer.sendall(CHUNKED)
        for step in self._steps:
            time.sleep(GAP_S if isinstance(step, bytes) else step)
            if isinstance(step, bytes):
                before = time.monotonic()
                peer.sendall(step)
                self.sent.append((before, time.monotonic()))
        while not self._hangs_up and read_request(peer):
            peer.sendall(WHOLE)

    def sent_at(self, step, moment):
        time.sleep(0.05 if len(self.sent) <= step else 0)
        before, after = self.sent[step]
        return before - 0.002 <= moment <= after + 0.002


def batched_request(times_answer=False, **deadlines):
    request = Chat().build(Model("m"), RequestSpec("hi", stream=True))
    attempt = TimedRequest(Chat(), request, replace(PATIENT, **deadlines))
    attempt.batches = StreamBatches(
        BatchPolicy(forces_length=True, seed="2", fewest_streams=1, times_answer=times_answer), MAX_TOKENS
    )
    return attempt


def read(server, **deadlines):
    attempt = batched_request(**deadlines)
    with serving(server) as url, closing(timed(url)) as client:
        client.send(attempt)
    return attempt, attempt.reply


@pytest.mark.parametrize("secure", [False, True])
def test_the_middle_is_read_together_and_the_connection_is_fit_for_reuse(secure, authority):  # noqa: F811
    server, attempt = Server(*tokens(MAX_TOKENS), 0.1, END), batched_request()
    with serving(server, context=authority.context if secure else None) as url:
        client = timed(url, Tls(ca_bundle=authority.file))
        client.send(attempt)
        reply = attempt.reply
        again, short_reply = spec(client, total_s=5)
        client.close()
    assert (reply.outcome, reply.text, attempt.batches.weight) == ("ok", "a" * MAX_TOKENS, 0)
    assert len(set(reply.output_times)) < MAX_TOKENS * 0.6
    assert server.sent_at(MAX_TOKENS - 1, attempt.sent + reply.output_times[-1])
    assert server.sent_at(MAX_TOKENS, attempt.sent + attempt.elapsed_s)
    assert (short_reply.outcome, again.connect_s) == ("ok", None)


@pytest.mark.parametrize(("ending", "outcome"), [(END, "ok"), (ERROR, "stream_error"), (chunk(b""), "truncated")])
def test_an_ending_within_a_batch_keeps_its_time(ending, outcome):
    server = Server(*tokens(19), chunk(TOKEN) + ending)
    attempt, reply = read(server)
    assert (reply.outcome, reply.text) == (outcome, "a" * 20)
    assert server.sent_at(19, attempt.sent + reply.output_times[-1])
    assert server.sent_at(19, attempt.sent + attempt.elapsed_s)


def test_a_connection_that_breaks_within_a_batch_loses_no_text():
    reply = read(Server(*tokens(20), hangs_up=True))[1]
    assert (reply.outcome, reply.text) == ("truncated", "a" * 20)


def test_a_long_stall_within_a_batch_has_its_true_length():
    server = Server(*tokens(20), 0.7, *tokens(20), END)
    attempt, reply = read(server)
    assert server.sent_at(19, attempt.sent + reply.output_times[19])
    assert server.sent_at(20, attempt.sent + reply.output_times[20])


def test_unread_tokens_count_as_progress_and_a_stall_still_times_out():
    reply = read(Server(*tokens(60), 5), idle_s=0.15)[1]
    assert (reply.message, reply.text) == ("no further output for 0.15 s", "a" * 60)


def test_the_end_of_the_drain_keeps_the_unread_tokens():
    server, attempt = Server(*tokens(20), 5), batched_request()
    with serving(server) as url:
        sender = gevent.spawn(timed(url).send, attempt)
        while len(server.sent) < 20 and not sender.ready():
            gevent.sleep(0.01)
        sender.kill()
    attempt.end(Ending.DISCONNECTED)
    assert attempt.reply.text == "a" * 20


def test_reasoning_is_read_in_batches_too():
    reply = read(Server(*[THOUGHT] * (MAX_TOKENS - 2), *tokens(2), END))[1]
    assert (reply.outcome, len(reply.reasoning), reply.text) == ("ok", MAX_TOKENS - 2, "aa")
    assert len(set(reply.output_times)) < MAX_TOKENS * 0.6


def test_the_answer_after_reasoning_has_its_own_time_if_a_gate_needs_it():
    server = Server(*[THOUGHT] * 20, 0.05, chunk(TOKEN), 0.1, *tokens(MAX_TOKENS - 21), END)
    attempt, reply = read(server, times_answer=True)
    assert server.sent_at(20, attempt.sent + reply.first_answer_at)
    assert 0 in [after - before for before, after in pairwise(reply.output_times[21:])]


def test_an_answer_that_begins_within_a_batch_gets_its_share_of_the_batchs_time():
    reply = Reply()
    for at, text, reasoning in [(1, None, "a"), (2, None, "b"), (2, "c", None), (2, "d", None), (2, "e", None)]:
        reply.add_output(at, text, reasoning)
    assert first_answer_at(reply) == 1.5


def begin(policy, max_tokens=100):
    """A stream that has sent five events of 100 bytes, 20 ms apart. Returns it, and the size of its next batch."""
    stream, reply = StreamBatches(policy, max_tokens), Reply()
    for event in range(5):
        reply.add_output(event * 0.02, "a")
        size = stream.next_batch_bytes(reply, 100 * (event + 1), event * 0.02)
    return stream, size


def test_only_the_streams_above_the_threshold_are_sampled():
    policy = BatchPolicy(forces_length=True, seed="2")
    streams = [begin(policy) for _ in range(1855)]
    assert {(stream.weight, size) for stream, size in streams[:255]} == {(1, ORDINARY_READS)}
    assert {(bool(stream.weight), size) for stream, size in streams[255:]} == {(True, ORDINARY_READS), (False, 9200)}
    assert sum(stream.weight for stream, _ in streams) == pytest.approx(1855, rel=0.25)


def test_requests_that_wait_in_the_servers_queue_do_not_count_as_streams():
    policy = BatchPolicy(forces_length=True, seed="2")
    assert {StreamBatches(policy, 100).next_batch_bytes(Reply(), 0, 0) for _ in range(1000)} == {NEXT_READ}
    assert begin(policy)[0].weight == 1


def test_a_short_reply_shortens_the_batches_of_the_others_at_once():
    policy, woken = BatchPolicy(forces_length=True, seed="2", fewest_streams=1), []
    first, second = begin(policy)[0], begin(policy)[0]
    second.wake = lambda: woken.append(second)
    first.end(events=50)
    assert woken == [second]
    assert begin(policy)[1] == pytest.approx(100 * (45 - 5 - 3), abs=1)


def test_without_a_forced_length_batching_waits_for_evidence():
    policy = BatchPolicy(forces_length=False, seed="2", fewest_streams=1)
    for _ in range(200):
        stream, size = begin(policy, max_tokens=None)
        assert size == ORDINARY_READS
        stream.end(events=60)
    assert max(begin(policy, max_tokens=None)[1] for _ in range(3)) == pytest.approx(100 * (54 - 5 - 3), abs=1)
