import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from infercheck.load.server_metrics import Scraper
from infercheck.load.server_metrics.history import History
from infercheck.load.server_metrics.series import SeriesHistory, read_series
from infercheck.protocols.prometheus.page import read_page
from infercheck.protocols.prometheus.selection import Selection
from infercheck.results.gates import parse_gate
from infercheck.results.metrics import SERVER_SUMMARY
from infercheck.results.series_queries import parse_series_query
from infercheck.transport.endpoint import Tls
from tests.load.running.driving import codes, load
from tests.mock import MockServer


def history_of(*rounds, selection=None):
    """A round is one page, or a tuple with a page for each URL; rounds are a second apart."""
    history = History()
    for at, pages in enumerate(rounds):
        texts = enumerate(pages if isinstance(pages, tuple) else [pages])
        history.add(at, {str(n): text and read_page(str(n), text.encode(), selection) for n, text in texts})
    return history


def summary(*rounds):
    figures = history_of(*rounds).window(0, len(rounds) - 1).summary
    assert figures.keys() <= SERVER_SUMMARY.keys()
    return figures


def vllm(n):
    return f"""# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{{engine="0",model_name="a,}}\\"b"}} {n}
vllm:num_requests_waiting{{engine="1",model_name="m"}} 1e0 1700000000000
vllm:num_requests_running NaN
vllm:kv_cache_usage_perc{{engine="0"}} 0.5
vllm:kv_cache_usage_perc{{engine="1"}} 0.25
vllm:gpu_cache_usage_perc{{engine="0"}} 0.9
vllm:generation_tokens_total {1000 + 10 * n}
vllm:generation_tokens_created 1.7e9
vllm:prefix_cache_hits_total {n}
vllm:gpu_prefix_cache_hits_total {n}
vllm:prefix_cache_queries {4 * n}
vllm:time_to_first_token_seconds_bucket{{le="+Inf"}} {n}
vllm:time_to_first_token_seconds_sum {n / 4}
vllm:time_to_first_token_seconds_count {n}
vllm:num_preemptions_total{{broken 3
"""


def test_vllm():
    assert summary(vllm(0), vllm(2), vllm(4), vllm(8)) == {
        "queue_mean": 4,
        "queue_max": 5,
        "kv_cache_mean": 0.5,
        "kv_cache_max": 0.5,
        "output_tokens": 80,
        "prefix_hit_rate": 0.25,
        "ttft_mean_ms": 250,
    }


@pytest.mark.parametrize(
    ("queue", "counter", "figure"),
    [
        ("sglang:num_queue_reqs", "sglang:num_retracted_requests_total", "preemptions"),
        ("sglang_num_queue_reqs", "sglang_generation_tokens_total", "output_tokens"),
        ("tgi_queue_size", "tgi_request_generated_tokens_sum", "output_tokens"),
        ("te_queue_size", "te_request_success", "requests"),
        ("llamacpp:requests_deferred", "llamacpp:tokens_predicted_total", "output_tokens"),
        ("nv_inference_pending_request_count", "nv_inference_request_failure", "failures"),
    ],
)
def test_other_servers(queue, counter, figure):
    pages = [f"{queue} 3\r\n{counter} {total}\r\n" for total in (5, 6, 12)]
    assert summary(*pages) == {"queue_mean": 3, "queue_max": 3, figure: 7}


def test_a_counter_that_appears_with_its_first_event():
    idle = "vllm:num_requests_waiting 0\n"
    assert summary(idle, idle + 'vllm:request_success_total{finished_reason="length"} 4')["requests"] == 4


def test_a_reset_makes_the_rise_unknown_for_that_stage_only():
    history = history_of(vllm(5), vllm(9), vllm(1), vllm(3))
    assert "output_tokens" not in history.window(0, 2).summary
    assert history.window(2, 3).summary["output_tokens"] == 20
    assert history.saw_reset


def test_replicas_are_summed_but_never_in_part():
    assert summary((vllm(0), vllm(0)), (vllm(1), None), (vllm(2), vllm(3)))["output_tokens"] == 50
    assert "output_tokens" not in summary((vllm(0), vllm(0)), (vllm(1), vllm(1)), (vllm(2), None))
    assert "output_tokens" not in summary((vllm(0), None), (vllm(1), vllm(1)), (vllm(2), vllm(2)))


def dcgm(joules):
    return "".join(
        f'DCGM_FI_DEV_{name}{{UUID="GPU-{gpu}",pod="{pod}"}} {value}\n'
        for gpu, pod in ((0, "a"), (0, "b"), (1, "a"))
        for name, value in {
            "GPU_UTIL": 40 + 20 * gpu,
            "FB_USED": 1024,
            "POWER_USAGE": 90,
            "TOTAL_ENERGY_CONSUMPTION": 1000 * joules,
        }.items()
    )


def test_a_gpu_counts_once_and_in_our_units():
    triton = 'nv_gpu_power_usage{gpu_uuid="GPU-0"} 90\nnv_gpu_memory_used_bytes{gpu_uuid="GPU-0"} 1073741824'
    figures = summary(*[(dcgm(5000 + 100 * second), triton) for second in range(6)])
    names = ("gpu_utilization_mean", "gpu_memory_bytes_max", "gpu_power_w_mean", "gpu_energy_j")
    assert [figures[name] for name in names] == pytest.approx([0.5, 2**31, 180, 1000])


def test_an_energy_counter_that_rarely_refreshes_is_not_believed():
    history = history_of(dcgm(0), dcgm(0), dcgm(3000), dcgm(3000))
    assert (history.window(0, 3).summary["gpu_energy_j"], history.saw_stale_gpus) == (3 * 180, True)


def chosen(page, models=("m",), **labels):
    """The summary of three scrapes of `page(n)`, and the selection that made it."""
    selection = Selection(models, labels)
    history = history_of(*map(page, range(3)), selection=selection)
    metrics = history.window(0, 2, selection.chose_gpus)
    return metrics.summary if metrics else {}, selection


def triton(*models):
    return lambda n: "".join(f'nv_inference_request_success{{model="{model}"}} {5 * n}\n' for model in models)


def test_only_the_targets_model_counts():
    assert chosen(triton("m", "preprocessing", "postprocessing"))[0] == {"requests": 10}
    assert chosen(triton("the base of an adapter"))[0] == {"requests": 10}
    assert chosen(triton("m", "a", "b"), model=["a", "b"])[0] == {"requests": 20}
    figures, selection = chosen(triton("a", "b"))
    assert (figures, selection.other_models) == ({}, {"a", "b"})


@pytest.mark.parametrize(
    ("series", "running"),
    [
        ({'priority=""': 4, 'priority="0"': 3, 'priority="1"': 1}, 4),
        ({'priority="0"': 3, 'priority="1"': 1}, 4),
        ({'tp_rank="0"': 4, 'tp_rank="1"': 4}, 4),
        ({'dp_rank="0",tp_rank="0"': 4, 'dp_rank="1",tp_rank="1"': 3}, 7),
    ],
)
def test_no_request_counts_twice(series, running):
    page = "".join(f"sglang:num_running_reqs{{{labels}}} {value}\n" for labels, value in series.items())
    assert chosen(lambda n: page)[0]["running_max"] == running


def node(n):
    """Two GPUs of our pod, of which one is idle; a neighbour's busy GPU; and a free one."""
    gpus = [("ours-0", 90, 600), ("ours-0", 0, 100), ("theirs", 50, 300), ("", 0, 70)]
    return "".join(
        f'DCGM_FI_DEV_GPU_UTIL{{UUID="GPU-{gpu}",pod="{pod}"}} {busy}\n'
        f'DCGM_FI_DEV_POWER_USAGE{{UUID="GPU-{gpu}"}} {watts}\n'
        for gpu, (pod, busy, watts) in enumerate(gpus)
    )


@pytest.mark.parametrize(("labels", "expected"), [({}, [2, 0.7, 900]), ({"pod": ["ours-*"]}, [2, 0.45, 700])])
def test_only_the_gpus_in_use_count(labels, expected):
    figures, selection = chosen(node, **labels)
    assert [figures[name] for name in ("gpus_in_use", "gpu_utilization_mean", "gpu_power_w_mean")] == expected
    assert not selection.unmatched_labels


@pytest.mark.parametrize("labels", [{"pod": ["nobody"]}, {"pods": ["ours-0"]}])
def test_a_label_that_matches_nothing_is_named(labels):
    (warning,) = Scraper({}, selection=chosen(node, **labels)[1]).warnings()
    assert (warning.code, warning.message.endswith(f": {next(iter(labels))}.")) == ("metrics-unmatched", True)


def test_teis_durations():
    def page(n):
        sums = {"te_request_duration": 0.5, "te_request_queue_duration": 0.125, "te_batch_next_size": 8}
        return "".join(f"{name}_sum {n * value}\n{name}_count {n}\n" for name, value in sums.items())

    assert chosen(page)[0] == {"e2e_mean_ms": 500, "queue_time_mean_ms": 125, "batch_size_mean": 8}


@contextmanager
def exporter(status):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers.get("authorization")))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(vllm(len(seen)).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", seen
        server.shutdown()


def test_scraping_sends_no_key(monkeypatch):
    monkeypatch.setenv("INFERCHECK_API_KEY", "secret")
    with exporter(200) as (url, seen), Scraper({url: Tls()}, interval_s=60) as scraper:
        scraper.sample()
        start, end = time.monotonic(), time.monotonic()
        scraper.sample()
        assert scraper.window(start, end).summary["output_tokens"] == 10
    assert (seen, scraper.warnings()) == ([("/metrics", None)] * 2, [])


@pytest.mark.parametrize(("optional", "warnings", "scrapes"), [(False, 1, 2), (True, 0, 1)])
def test_a_failing_scrape_at_most_warns(optional, warnings, scrapes):
    with exporter(501) as (url, seen), Scraper({} if optional else {url: Tls()}, {url: Tls()}, 60) as scraper:
        scraper.sample()
        scraper.sample()
        assert scraper.window(0, time.monotonic()) is None
    assert (len(scraper.warnings()), len(seen)) == (warnings, scrapes)


def counted(page):
    return summary(*(page.replace("N", str(n)) for n in range(3)))


def test_ended_requests_are_told_apart():
    ended = "".join(
        f'vllm:request_success_total{{finished_reason="{reason}"}} N{zeros}\n'
        for reason, zeros in (("stop", "000"), ("error", "00"), ("abort", "0"))
    )
    assert counted(ended + "vllm:admission_rejections_total N") == {"requests": 2000, "failures": 202, "aborts": 20}
    replies = "".join(f'sglang:http_responses_total{{method="POST",status_code="{code}"}} N\n' for code in (200, 500))
    assert counted(replies + "sglang:num_aborted_requests_total N0") == {"failures": 2, "aborts": 20}


def test_speculation_and_corrupted_requests():
    page = "vllm:spec_decode_num_accepted_tokens_total N\nvllm:spec_decode_num_draft_tokens_total N0\n"
    assert counted(page + "vllm:corrupted_requests_total N") == {"draft_acceptance_mean": 0.1, "corrupted_requests": 2}
    assert counted("sglang:spec_accept_rate 0.5")["draft_acceptance_mean"] == 0.5
    assert "draft_acceptance_mean" not in counted("sglang:spec_accept_rate 0\nsglang:num_queue_reqs 1")


def test_a_node_with_gpus_in_mig_mode_and_not():
    page = """DCGM_FI_DEV_GPU_UTIL{hostname="a",gpu="0"} 20
DCGM_FI_PROF_GR_ENGINE_ACTIVE{hostname="a",gpu="0"} 0.1
DCGM_FI_PROF_GR_ENGINE_ACTIVE{hostname="b",gpu="0",GPU_I_ID="1",pod="ours"} 0.9
DCGM_FI_PROF_GR_ENGINE_ACTIVE{hostname="b",gpu="0",GPU_I_ID="2",pod="theirs"} 0.4
"""
    assert summary(page, page, page)["gpu_utilization_mean"] == 0.5
    ours = history_of(page, page, page, selection=Selection(labels={"pod": ["ours"]})).window(0, 2)
    assert ours.summary["gpu_utilization_mean"] == 0.9


def series_history(gate, *pages):
    text = parse_gate(gate).metric.removeprefix("server.")
    history = SeriesHistory(queries := {text: parse_series_query(text)})
    for at, page in enumerate(pages):
        history.add(at, read_series(page.encode(), queries))
    return text, history


@pytest.mark.parametrize(
    ("gate", "observed"),
    [
        ('server.http_Requests_total{code="5*"}.increase == 0', 7),
        ("server.http_Requests_total{code=404}.increase == 0", 0),
        ("server.http_Requests_total.rate < 5", 11),
        ("server.app:memory_bytes.max < 1GiB", 700),
        ("server.app:memory_bytes.last < 1GiB", 800),
        ("server.no_such_series.max < 1", None),
    ],
)
def test_any_series_can_be_gated(gate, observed):
    pages = [
        f'http_Requests_total{{code="200"}} {10 * n}\napp:memory_bytes {100 * (n + 1)}\nidle 3\n'
        + f'http_Requests_total{{code="503"}} {n}\n' * bool(n)
        for n in range(8)
    ]
    text, history = series_history(gate, *pages)
    assert history.figures(0, 7).get(text) == observed
    assert history.growth(0, 7) == {"app:memory_bytes": (200, 700)}


def test_replicas_are_told_apart_by_their_pages_in_a_real_run(tmp_path):
    with MockServer("vllm") as used, MockServer("vllm") as idle:
        gates = ["requests.total > 0 for each replica", "server.vllm:generation_tokens_total.increase == 160"]
        stages, metrics = {"users": 1, "requests": 20}, [used.url, idle.url]
        code, result = load(tmp_path, target=used.url, metrics=metrics, stages=stages, gates=gates, canaries=False)
    assert (code, [gate["passed"] for gate in result["gates"]]) == (1, [False, True, True])
    assert "uneven-replicas" in codes(result["warnings"])
