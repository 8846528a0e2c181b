"""The commands in the Kubernetes manifests work."""

import os
import subprocess
import sys
from pathlib import Path

import typer
import yaml

from infercheck.commands.main import app
from tests.mock import MockServer, Response, on

DEPLOY = Path(__file__).parents[1] / "deploy"


def container(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def test_the_jobs_arguments_are_understood():
    name, *arguments = container(yaml.safe_load((DEPLOY / "job.yaml").read_text()))["args"]
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params["wait"] == 600


def test_the_cronjob_pushes_a_verdict_that_is_not_a_pass(tmp_path):
    *_, cronjob = yaml.safe_load_all((DEPLOY / "cronjob.yaml").read_text())
    script = container(cronjob["spec"]["jobTemplate"])
    (tmp_path / "token").write_text("an-expired-token")
    accepts = on(method="PUT")(lambda request, answer: Response(""))
    with MockServer("vllm", api_key="the-right-token") as model, MockServer(faults=[accepts]) as gateway:
        given = {"MODEL_URL": model.url, "PUSH_URL": f"{gateway.url}/metrics/job/x", "KEY_FILE": "token"}
        assert set(given) == {variable["name"] for variable in script["env"]}
        environment = os.environ | given | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        subprocess.run([*script["command"], *script["args"]], cwd=tmp_path, env=environment, check=True, timeout=120)
    (pushed,) = gateway.log
    assert b'verdict="invalid"} 1' in pushed.raw
