"""nginx in front of llama.cpp."""

import pytest

from tests.probe.probing import found, run
from tests.real import servers

GZIP = "gzip on; gzip_types text/event-stream;"
HTTP_1_0 = "proxy_http_version 1.0;"


@pytest.fixture(scope="module")
def llamacpp():
    """One slot, with room for an answer that lasts minutes."""
    with servers.llamacpp("b9222", "-c", "4096", "-np", "1") as server:
        yield server


def probe(url, *only, **settings):
    result = run(url, *only, protocols=["openai-completions"], timeout_s=120, **settings)
    assert result.problem is None
    return result


def statuses(result):
    return {each.check: each.status for surface in result.surfaces for each in surface.checks}


def test_a_direct_stream_is_not_held_back(llamacpp):
    assert statuses(probe(llamacpp.url, "gateway.buffering")) == {"gateway.buffering": "passed"}


@pytest.mark.parametrize(
    ("directives", "status"),
    [
        ("", "passed"),
        (HTTP_1_0, "passed"),
        (GZIP, "found"),
        (f"{GZIP} {HTTP_1_0}", "found"),
        (f"{GZIP} proxy_buffering off;", "passed"),
    ],
)
def test_only_gzip_with_buffering_holds_a_stream_back(llamacpp, directives, status):
    with servers.nginx(llamacpp.url, directives) as proxy:
        assert statuses(probe(proxy.url, "gateway.buffering")) == {"gateway.buffering": status}


def test_a_body_limit_below_the_context_is_refused_with_a_web_page(llamacpp):
    with servers.nginx(llamacpp.url, "client_max_body_size 2k;") as proxy:
        result = probe(proxy.url, "gateway.body-limit", "gateway.html-error")
    assert (found(result, "error"), found(result, "warning")) == ({"gateway.body-limit"}, {"gateway.html-error"})


def test_a_stream_that_keeps_flowing_outlasts_the_read_timeout(llamacpp):
    with servers.nginx(llamacpp.url, "proxy_read_timeout 10s;") as proxy:
        result = probe(proxy.url, "gateway.stream-cut", long_stream_s=12)
    assert statuses(result) == {"gateway.stream-cut": "passed"}


def test_a_long_stream_is_cut_by_the_read_timeout(llamacpp):
    # nginx times only silence, which the inner proxy makes by holding the stream back.
    with servers.nginx(llamacpp.url, GZIP) as inner, servers.nginx(inner.url, "proxy_read_timeout 10s;") as outer:
        result = probe(outer.url, "gateway.stream-cut", long_stream_s=60)
    assert found(result, "error") == {"gateway.stream-cut"}
