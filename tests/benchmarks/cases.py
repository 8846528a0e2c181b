"""Each case yields the rows of a table, the heading first. An error is what a tool reported, less what the log says."""

import math
import os
import subprocess
import time
from collections import defaultdict
from contextlib import nullcontext
from statistics import median

from tests.benchmarks.bench import OUTPUT_TOKENS, Timing, measured_rows
from tests.benchmarks.tools import HIDDEN_CASE_REQUESTS, INFERCHECK, WORKLOAD, Infercheck, Load, read_json
from tests.real import servers

OURS = Infercheck()
EVERY_TOKEN = Infercheck("infercheck, `time_every_token`", time_every_token=True)
DRAWN_LENGTHS = Infercheck("infercheck, asking for each length", draws_lengths=True)
STREAMS, REQUESTS = 1024, 10_240
SLOW_PEER_REQUESTS = 2048
ERRORS = ["TTFT error, p50", "TTFT error, p99", "TPOT error", "Tokens/s error", "`itl` error, p50", "`itl` error, p99"]


def plain_text(bench):
    return _beside_the_peers(bench, [OURS, EVERY_TOKEN, *bench.peers], Load("", STREAMS, REQUESTS))


def reasoning(bench):
    """The first 70% of each stream is reasoning."""
    return _beside_the_peers(bench, _quick_tools(bench), Load("", STREAMS, REQUESTS), reasoning_percent=70)


def lognormal_lengths(bench):
    """The peers draw no such lengths, so for them the server ends each reply. We are measured both ways."""
    load = Load("", STREAMS, REQUESTS, max_tokens=4 * OUTPUT_TOKENS)
    return _beside_the_peers(bench, [DRAWN_LENGTHS, *_quick_tools(bench)], load, median_tokens=82)


def over_tls(bench):
    """nginx shares the server's core, which allows only half of the streams. Its delay is inside the errors.

    It runs at real-time priority, which needs root. Otherwise its wait for the core would count as the client's error.
    """
    tools = [tool for tool in _quick_tools(bench) if tool.trusts_local_ca]
    return _beside_the_peers(bench, tools, Load("", STREAMS // 2, REQUESTS // 2), tls=True)


def _quick_tools(bench):
    return [OURS, *(peer for peer in bench.peers if not peer.is_slow)]


def _beside_the_peers(bench, tools, load, tls=False, **server_options):
    """The tools take turns, and each run of the first is divided by the same round's run of the other."""
    samples = defaultdict(list)
    for tool in [tool for run in range(bench.runs) for tool in tools if not (run and tool.is_slow)]:
        samples[tool.name].append(_one_run(bench, tool, load, tls, server_options))
    yield ["Tool", "CPU", "Ours as a share (range)", "Memory", "Tokens/s carried", *ERRORS]
    for tool in tools:
        cpu_s, memory_mb, tokens_per_s, *errors = map(median, zip(*samples[tool.name], strict=True))
        shares = [ours[0] / theirs[0] for ours, theirs in zip(samples[tools[0].name], samples[tool.name], strict=False)]
        share = "" if tool is tools[0] else f"{median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})"
        cost = [f"{cpu_s:.1f} s{' (scaled)' * tool.is_slow}", share, f"{memory_mb:,.0f} MB"]
        yield [tool.name, *cost, f"{tokens_per_s:,.0f}", *_shown(errors)]


def _one_run(bench, tool, load, tls, server_options):
    """A slow peer runs on a fifth of the requests; its CPU after start-up is scaled to the whole."""
    requests, folder = SLOW_PEER_REQUESTS if tool.is_slow else load.requests, bench.new_folder()
    server_options, max_tokens = ({}, None) if tool.draws_lengths else (server_options, load.max_tokens)
    with (
        bench.server(**server_options) as server,
        servers.nginx(server.url, "proxy_buffering off;", tls=True) if tls else nullcontext() as proxy,
    ):
        if proxy:
            nginx = int(proxy.log.with_name("nginx.pid").read_text())
            os.sched_setscheduler(nginx, os.SCHED_FIFO, os.sched_param(1))
        asked = load._replace(url=(proxy or server).url, requests=requests, ca_file=proxy and proxy.ca_file)
        cost = bench.run(tool.command(asked, folder), folder, **({"SSL_CERT_FILE": str(proxy.ca_file)} if tls else {}))
        rows = measured_rows(server.stop(), max_tokens)
    assert len(rows) >= requests, f"{tool.name} ended early:\n{(folder / 'output.txt').read_text()[-2000:]}"
    truth, start_up_s = Timing.of_server(server, max_tokens), cost.cpu_at(rows[0]["arrived_ns"] / 1e9)
    cpu_s = start_up_s + (cost.cpu_s - start_up_s) * load.requests / requests
    return cpu_s, cost.memory_mb, truth.tokens_per_s, *_errors(tool.timing(folder), truth)


def content_checks(bench):
    """The metronome cannot answer canaries, so `tests.benchmarks.canaries` measures those."""
    settings = [
        Infercheck("Off", canaries=False, save_replies=False),
        Infercheck("Default"),
        Infercheck("Default, and `expect` with a pattern", workload=WORKLOAD | {"expect": {"regex": "fox.*dogs"}}),
    ]
    cpu_s = defaultdict(list)
    for tool in settings * bench.runs:
        folder = bench.new_folder()
        with bench.server() as server:
            cpu_s[tool].append(bench.run(tool.command(Load(server.url, STREAMS, REQUESTS // 2), folder), folder).cpu_s)
        assert not tool.failures(folder)
    yield [f"Content checks, {REQUESTS // 2:,} requests", "CPU", "Against off"]
    for tool in settings:
        yield [
            tool.name,
            f"{median(cpu_s[tool]):.1f} s",
            f"{median(cpu_s[tool]) / median(cpu_s[settings[0]]) - 1:+.0%}",
        ]


def hidden_failures(bench):
    yield ["Failures noticed, of 8 in 32", "Error event in the stream", "Stream cut short", "Empty stream"]
    for tool in [OURS, *bench.peers]:
        noticed = []
        for fault in ("error_every", "cut_every", "empty_every"):
            folder = bench.new_folder()
            with bench.server(itl_ms=2, **{fault: 4}) as server:
                bench.run(tool.command(Load(server.url, 8, HIDDEN_CASE_REQUESTS), folder), folder)
            noticed.append(tool.failures(folder))
        yield [tool.name, *noticed]


def open_loop(bench):
    with bench.server() as server:
        stages = {"rate": 1000, "duration": "10s"}
        folder, _ = _load(bench, target=server.url, workload={"output_tokens": 8}, stages=stages)
    verdict, stage = _outcome(folder)
    lag = stage["send_lag_ms"]
    yield ["1,000 requests/s, 8 tokens each", "Send lag, p50", "Send lag, p99", "Share of a core"]
    yield [verdict, f"{lag['p50']:.1f} ms", f"{lag['p99']:.1f} ms", f"{stage['generator']['cpu_share']:.0%}"]


def slow_streams(bench):
    with bench.server(itl_ms=1000) as server:
        stages = {"users": 10_000, "requests": 10_000, "ramp": "4s"}
        folder, cost = _load(bench, target=server.url, workload={"output_tokens": 10}, stages=stages)
        rows = measured_rows(server.stop(), 10)
    first_end = min(row["last_token_ns"] for row in rows)
    at_once = sum(row["arrived_ns"] < first_end for row in rows)
    yield ["Streams of a token a second", "Open at once", "Memory", *ERRORS[:2]]
    errors = _shown(_errors(OURS.timing(folder), Timing.of_server(server, 10)))
    yield [_outcome(folder)[0], f"{at_once:,}", f"{cost.memory_mb:,.0f} MB", *errors[:2]]


def a_million_requests(bench):
    with bench.server(ttft_ms=1, itl_ms=0) as server:
        workload, stages = {"prompt_tokens": 32, "output_tokens": 2}, {"users": 32, "requests": 1_000_000}
        folder, cost = _load(bench, target=server.url, workload=workload, stages=stages)
        arrivals = sorted(row["arrived_ns"] for row in measured_rows(server.stop(), 2))
    tenths = [(arrivals[start + 99_999] - arrivals[start]) / 1e8 for start in range(0, 1_000_000, 100_000)]
    yield ["Requests", "Memory", "Time a request, second 100,000", "Last 100,000"]
    done = _outcome(folder)[1]["requests"]["ok"]
    yield [f"{done:,}", f"{cost.memory_mb:,.0f} MB", f"{tenths[1]:.0f} µs", f"{tenths[-1]:.0f} µs"]


def large_prompts_and_replies(bench):
    """The large requests go to a second, faster metronome, so that 30,000 tokens take 30 s."""
    with bench.server() as server, bench.server(itl_ms=1) as other:
        mix = [
            {"weight": 1000},
            {"weight": 10, "target": other.url, "workload": {"prompt_tokens": 100_000}},
            {"weight": 1, "target": other.url, "workload": {"output_tokens": 30_000}},
        ]
        stages = {"users": STREAMS, "duration": "36s", "drain": "3s"}
        folder, _ = _load(bench, target=server.url, mix=mix, stages=stages)
        truth = Timing.of_server(server)
    parts = _outcome(folder)[1]["parts"]
    yield ["Ordinary streams", "Beside 100k-token prompts", "And 30k-token replies", *ERRORS[:3]]
    yield [*(f"{part['requests']['ok']:,}" for part in parts), *_shown(_errors(OURS.timing(folder, 0), truth))[:3]]


def start_up(bench):
    helps, firsts, stages = [], [], []
    for _ in range(5):
        began = time.monotonic()
        subprocess.run([INFERCHECK, "--help"], check=True, capture_output=True)
        helps.append(time.monotonic() - began)
        with bench.server(ttft_ms=1, itl_ms=0) as server:
            _, cost = _load(bench, target=server.url, stages={"users": 1, "requests": 1})
            log = server.stop()
        firsts.append(log[0]["arrived_ns"] / 1e9 - cost.launched)
        stages.append(measured_rows(log)[0]["arrived_ns"] / 1e9 - cost.launched)
    yield ["`--help`", "Launch to first request", "To the first measured one"]
    yield [f"{median(times):.2f} s" for times in (helps, firsts, stages)]


def streams_on_one_core(bench):
    """Up to the generator's limit and past it."""
    yield ["Streams", "Verdict", "Share of a core", "Users' time lost", "Events read late", "Tokens/s", *ERRORS[:3]]
    for streams in (512, 1024, 2048, 3072, 8192):
        with bench.server() as server:
            folder, _ = _load(bench, target=server.url, stages={"users": streams, "duration": "8s"})
            truth = Timing.of_server(server)
        verdict, stage = _outcome(folder)
        load = [f"{stage['generator'][share]:.0%}" for share in ("cpu_share", "turnaround_share")]
        load.append(f"{stage['generator']['merged_read_share']:.1%}")
        load.append(f"{stage['output_tokens_per_s']:,.0f}")
        yield [f"{streams:,}", verdict, *load, *_shown(_errors(OURS.timing(folder), truth))[:3]]


def _load(bench, **scenario):
    folder = bench.new_folder()
    return folder, bench.run(OURS.command_for(folder, **scenario), folder)


def _outcome(folder):
    result = read_json(folder, "result.json")
    return f"`{result['verdict']}`", result["stages"][0]


def _errors(reported, truth):
    return (
        reported.ttft_p50_ms - truth.ttft_p50_ms,
        reported.ttft_p99_ms - truth.ttft_p99_ms,
        reported.tpot_ms / truth.tpot_ms - 1,
        reported.tokens_per_s / truth.tokens_per_s - 1,
        reported.itl_p50_ms / truth.itl_p50_ms - 1,
        reported.itl_p99_ms / truth.itl_p99_ms - 1,
    )


def _shown(errors):
    p50_ms, p99_ms, *shares = errors
    return [f"{p50_ms:+,.2f} ms", f"{p99_ms:+,.2f} ms", *("" if math.isnan(x) else f"{x:+.2%}" for x in shares)]
