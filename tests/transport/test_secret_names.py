import pytest

from infercheck.errors import InputError
from infercheck.load.scenario import scenario_from_written
from infercheck.load.scenario.credentials import without_credentials
from infercheck.protocols.core.exchange import Request
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.reproduce import curl_line


@pytest.mark.parametrize(
    ("header", "is_credential"),
    [
        ("authorization: Bearer MadeUp77", True),
        ("api-key: MadeUp77", True),
        ("ocp-apim-subscription-key: MadeUp77", True),
        ("cf-access-client-secret: MadeUp77", True),
        ("cookie: _oauth2_proxy=MadeUp77", True),
        ("cookie: route=MadeUp77", False),
        ("x-session-id: MadeUp77", False),
        ("x-routing-key: MadeUp77", False),
        ("idempotency-key: MadeUp77", False),
    ],
)
def test_a_secret_header_is_not_always_the_key(header, is_credential):
    endpoint = Endpoint.parse("localhost:1", headers=dict([header.split(": ")]))
    assert endpoint.has_credentials == is_credential
    assert bool(endpoint.with_key(None).headers) != is_credential
    assert "MadeUp" not in curl_line(endpoint, Request("GET", "/"))


@pytest.mark.parametrize(
    ("query", "saved", "is_credential"),
    [
        ("api-version=2024-10-21&code=MadeUp77", "api-version=2024-10-21&code=[redacted]", True),
        ("tenant=MadeUp77&empty=", "tenant=[redacted]&empty=", False),
        ("MadeUp77", "[redacted]", False),
        ("MadeUp77MadeUp77MadeUp==", "[redacted]", False),
        ("version=1;key=MadeUp77", "version=[redacted]", False),
        ("tenant=a}MadeUp77", "tenant=[redacted]", False),
    ],
)
def test_query_values(query, saved, is_credential):
    endpoint = Endpoint.parse(url := f"localhost:1/v1?{query}")
    assert endpoint.has_credentials == is_credential
    assert "MadeUp" not in curl_line(endpoint, Request("GET", "/"))
    saved = f"localhost:1/v1?{saved}"
    assert without_credentials({"target": url, "metrics": [url]}) == {"target": saved, "metrics": [saved]}


def test_a_worker_reads_a_secret_query_value_from_its_own_environment(tmp_path, monkeypatch):
    written = without_credentials({"target": "localhost:1?tenant=blue", "stages": [{"users": 1, "requests": 1}]})
    with pytest.raises(InputError, match="INFERCHECK_SECRET_TENANT"):
        scenario_from_written(written, tmp_path)
    monkeypatch.setenv("INFERCHECK_SECRET_TENANT", "green")
    assert scenario_from_written(written, tmp_path).parts[0].target.url == "localhost:1?tenant=green"
