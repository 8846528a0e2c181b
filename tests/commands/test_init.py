import pytest
from typer.testing import CliRunner

from infercheck.commands.main import app
from infercheck.errors import InputError
from infercheck.load.scenario import read_scenario
from tests.mock import MockServer


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("flavour", "protocol"), [("vllm", "openai-chat"), ("vllm-pooling", "openai-embeddings"), ("triton", "kserve-v2")]
)
def test_the_scenario_is_ready_and_so_are_its_commented_lines(tmp_path, flavour, protocol):
    path = tmp_path / "s.yaml"
    with MockServer(flavour, context=100) as server:
        init(f"{server.url}/", "--protocol", protocol, "-o", path)
    scenario = read_scenario(path).value
    assert (scenario.target.url, scenario.target.protocol) == (server.url, protocol)
    assert flavour == "triton" or scenario.workload.prompt_length.highest == 50
    path.write_text(path.read_text().replace("# - ", "- "))
    assert len(read_scenario(path).value.stages) == 5


@pytest.mark.parametrize("name", ["1.10", "no", '${HOME} $${x} "\nseed: 5 #\x1b\u2028😀'])
def test_a_models_name_stays_text(tmp_path, name):
    with MockServer("generic", model=name) as server:
        init(server.url, "-o", tmp_path / "s.yaml")
    scenario = read_scenario(tmp_path / "s.yaml").value
    assert (scenario.target.model, scenario.seed) == (name, 0)


def test_credentials_become_variables():
    with MockServer("vllm", api_key="sk-81f0c2d9e4") as server:
        flags = ["--api-key", "sk-81f0c2d9e4", "-H", "X-Token: t-81f0c2", "-H", "X-Team: a"]
        text = init(f"{server.url}?key=81f0c2", *flags, "-o", "-").stdout
    assert "81f0c2" not in text
    assert '"x-token": ${INFERCHECK_X_TOKEN}' in text and '"x-team": "a"' in text and "key=${INFERCHECK_KEY}" in text


def test_a_file_is_replaced_only_when_asked(tmp_path):
    path = tmp_path / "s.yaml"
    path.write_text("mine")
    with MockServer("vllm") as server:
        with pytest.raises(InputError, match="already exists"):
            init(server.url, "-o", path)
        assert (path.read_text(), server.log) == ("mine", [])
        init(server.url, "-o", path, "--force")
    assert read_scenario(path).value.target.model == "m"
