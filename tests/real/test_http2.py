"""The probe finds the same through nginx over HTTP/2 as over HTTP/1.1."""

import logging

import pytest

from infercheck import api
from tests.mock import MockServer
from tests.real.servers import nginx

pytestmark = pytest.mark.real

# A small limit makes nginx answer in the middle of an upload.
STREAMING = "proxy_buffering off; proxy_http_version 1.1; client_max_body_size 100k;"


def findings(upstream, http_directives):
    with nginx(upstream, STREAMING, tls=True, http_directives=http_directives) as proxy:
        result = api.probe(proxy.url, protocol="openai-chat", ca_bundle=proxy.ca_file)
    (target,) = result.targets
    assert target.problem is None
    return {(each.check, each.severity, each.evidence and each.evidence.status) for each in target.findings}


def test_http2_changes_no_finding(caplog):
    with MockServer("vllm") as mock:
        expected = findings(mock.url, "")
        with caplog.at_level(logging.DEBUG, "infercheck"):
            # With one request for each connection, nginx sends GOAWAY before every response.
            assert findings(mock.url, "http2 on; keepalive_requests 1;") == expected
    assert "HTTP/2 200" in caplog.text
