import pytest

from infercheck.errors import InputError
from infercheck.inputs.secret_names import secret_fields
from infercheck.load.scenario import scenario_from_written
from infercheck.load.scenario.credentials import without_credentials
from infercheck.protocols.core.exchange import Request
from infercheck.results.redaction import excerpt
from infercheck.transport.endpoint import Endpoint
from infercheck.transport.key_source import KeyFile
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


@pytest.mark.parametrize(
    "fields",
    [
        *({name: "MadeUp77"} for name in ("api_key", "apiKey", "key", "token", "hf_token", "aws_secret_access_key")),
        {"auth": {"user": "MadeUp77"}},
        {"extra_headers": {"x-gateway-keyring": "MadeUp77"}},
        {"metadata": {"note": "sk-MadeUp77MadeUp77"}},
        {"api_base": "https://me:MadeUp77@host/v1"},
    ],
    ids=str,
)
def test_secret_fields(fields):
    assert ["MadeUp77" in value for _, value in secret_fields(fields)] == [True]
    assert "MadeUp77" not in str(without_credentials({"workload": {"extra": fields}}))


def test_the_settings_of_a_model_are_no_secrets():
    names = "max_tokens stop_token_ids eos_token pad_token_id token_healing keywords author prompt_cache_key top_k"
    fields = dict.fromkeys(names.split(), "plain") | {"guided_json": {"properties": {"password": {"type": "string"}}}}
    scenario = {"target": {"client_key": "key.pem"}, "time_every_token": "yes", "workload": {"extra": fields}}
    assert (list(secret_fields(fields)), without_credentials(scenario)) == ([], scenario)


@pytest.mark.parametrize(
    ("header", "echo"),
    [
        ("cookie: theme=dark; sid=MadeUp77; lang=en", "no session MadeUp77 for theme dark"),
        ("cookie: a=1; token=Made%2BUp77", "no session Made+Up77 for theme dark"),
        ('authorization: Token token="MadeUp77", v=2', "no session MadeUp77 for theme dark"),
        ("authorization: Basic bWU6TWFkZVVwNzc=", "no session MadeUp77 for theme dark"),
        ("x-team: sk-MadeUp77MadeUp77", "no session sk-MadeUp77MadeUp77 for theme dark"),
    ],
)
def test_one_part_of_a_header_is_masked_where_a_server_echoes_it(header, echo):
    Endpoint.parse("localhost:1", headers=dict([header.split(": ")]))
    assert excerpt(echo) == "no session [redacted] for theme dark"


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("OPENAI_API_KEY=sk-one\r\n", "sk-one"),
        ("export HF_TOKEN='hf_two'", "hf_two"),
        ('api_key = "dGhyZWU="', "dGhyZWU="),
        ("Zm91cg==", "Zm91cg=="),
        *((text, None) for text in ("name=value", "API_KEY=", "API_KEY=''", "A_KEY=one\nB_KEY=two", "'quoted'")),
    ],
)
def test_a_key_file_is_never_sent_with_its_name(text, key, tmp_path):
    (tmp_path / "key").write_text(text)
    if key:
        assert KeyFile(tmp_path / "key").read() == key
    else:
        with pytest.raises(InputError):
            KeyFile(tmp_path / "key").read()
