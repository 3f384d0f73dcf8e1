"""docs/team.md's commands, against real S3 and MLflow servers on loopback."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time

import pytest
from mlflow import MlflowClient

from rollcast.workflow.tools import MLFLOW, environment
from support import CHECKOUT, TINY, Project, files_in, free_port

pytestmark = pytest.mark.xdist_group("team")

QUICK = TINY | {"model.kind": "none", "policy.kind": "sac"}
VARIABLES = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "only-a-test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "tests" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "tests@localhost" for role in ("AUTHOR", "COMMITTER")},
}


def commands_under(heading):
    section = (CHECKOUT / "docs/team.md").read_text().partition(f"## {heading}\n")[2]
    return re.findall(r"```sh\n(.*?)```", section.partition("\n## ")[0], re.DOTALL)


@contextlib.contextmanager
def serving(port, *command, folder):
    variables = environment() | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert server.poll() is None
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"))
    project.variables = VARIABLES | {"ROLLCAST_TRACKING": "off"}
    project.rollcast("init", "first", *(f"--set={key}={value}" for key, value in QUICK.items()))
    project.path /= "first"
    project.repro(warm=True)
    project.run("bash", "-ec", "git add dvc.lock && git commit -m 'First run'")
    return project


@pytest.mark.skipif(not shutil.which("rclone"), reason="rclone, the S3 server, is not installed")
def test_after_push_and_pull_a_fresh_clone_retrains_nothing(project, tmp_path):
    (tmp_path / "my-bucket").mkdir()
    port, key = free_port(), "test,only-a-test"
    rclone = "rclone", "serve", "s3", ".", f"--addr=127.0.0.1:{port}", f"--auth-key={key}"
    push, pull = commands_under("Shared storage")
    with serving(port, *rclone, folder=tmp_path) as address:
        project.run("bash", "-ec", push, S3_URL=address)
        output = project.run("bash", "-ec", f"cd ..\n{pull}", REPOSITORY=str(project.path))
    assert "> python" not in output and "up to date" in output
    assert files_in(project.path.parent / "study/out") == files_in(project.path / "out")


def test_a_remote_mlflow_server_gets_the_runs_and_the_report(project, tmp_path):
    port = free_port()
    server = "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"
    with serving(
        port, *MLFLOW, *server, "--backend-store-uri=sqlite:///m.db", folder=tmp_path
    ) as uri:
        (commands,) = commands_under("A shared MLflow server")
        output = project.run("bash", "-ec", commands, SERVER=uri, ROLLCAST_TRACKING="on")
        client = MlflowClient(uri)
        (run,) = client.search_runs([client.get_experiment_by_name("rollcast").experiment_id])
    assert "warning" not in output and "return_mean" in run.data.metrics
    assert list(tmp_path.rglob("report.html")) and not (project.path / "mlflow.db").exists()


def test_dvcs_experiments_run_queue_and_compare(project):
    (commands,) = commands_under("DVC's experiments")
    output = project.run("bash", "-ec", commands)
    assert re.search(r"metrics.json +return_mean +-\d.* -\d", output)
    (_, head) = json.loads(project.dvc("exp", "show", "--json"))
    shown = [experiment["revs"][0]["data"] for experiment in head["experiments"]]
    gammas = {data["params"]["params.yaml"]["data"]["policy"]["gamma"] for data in shown}
    scores = {data["metrics"]["out/evaluate/metrics.json"]["data"]["return_mean"] for data in shown}
    assert gammas == {0.9, 0.99} and len(scores) == 2
