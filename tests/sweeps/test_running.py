"""Real sweeps, on a real Ray on loopback."""

import contextlib
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from mlflow import MlflowClient

from rollcast.storage.project import STAGES
from rollcast.sweeps import runner
from rollcast.sweeps.cluster import LOOPBACK_ONLY, QUIET
from rollcast.sweeps.scheduler import Resources
from support import Project, files_in, free_port

pytestmark = pytest.mark.xdist_group("sweeps")

QUICK = {"model.kind": "none", "policy.kind": "sac", "env.id": "custom.env:Drift"}
SWEEP = "grid: {policy.sac.actor_learning_rate: [1e-3, 1e-2, 1e30]}\nseeds: [0]"
HEAD = """
import sys
from rollcast.sweeps.cluster import ray_cluster
with ray_cluster(num_cpus=0, _temp_dir=sys.argv[1]) as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""
# `ray start --address` refuses to stay on loopback.
NODE = """
import sys
from ray._private import node, parameter
wanted = parameter.RayParams(gcs_address=sys.argv[1], num_cpus=1, node_ip_address="127.0.0.1")
running = node.Node(wanted, head=False)
print("ready", flush=True)
sys.stdin.read()
"""


def rows_of(project):
    with (project.path / "out/sweep/runs.csv").open() as file:
        return list(csv.DictReader(file))


def outputs_of(project, row):
    return files_in(project.path / row["folder"] / "out")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("swept") / "project", QUICK, tracking=True)
    (project.path / "s.yaml").write_text(SWEEP)
    project.output = project.rollcast("sweep", "s.yaml", "--workers=1", succeeds=False)
    return project


def test_a_failed_cell_spares_the_others_and_shared_stages_run_once(swept):
    first, second, failed = rows_of(swept)
    assert first["return_mean"] != second["return_mean"] and first["seed"] == "0"
    assert failed["return_mean"] == "" and "policy failed" in failed["error"]
    assert swept.output.count("collect") == 1 and "too few seeds" in swept.output
    assert "Failed cells" in (swept.path / "out/sweep/report.html").read_text()


def test_a_cell_is_a_plain_run_to_the_byte(swept, tmp_path):
    plain = Project(tmp_path / "plain", QUICK | {"policy.sac.actor_learning_rate": 1e-2})
    plain.repro(warm=True)
    row = rows_of(swept)[1]
    assert files_in(plain.path / "out") == outputs_of(swept, row)
    scores = json.loads((plain.path / "out/evaluate/metrics.json").read_text())
    assert float(row["return_mean"]) == scores["return_mean"]


def test_in_mlflow_the_sweep_is_the_parent_of_its_cells(swept):
    client = MlflowClient(f"sqlite:///{swept.path / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("rollcast").experiment_id])
    (parent,) = (run.info.run_id for run in runs if run.info.run_name == "sweep s")
    cells = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent]
    assert sorted(run.info.status for run in cells) == ["FAILED", "FINISHED", "FINISHED"]
    scores = {run.data.metrics.get("return_mean") for run in cells} - {None}
    assert scores == {float(row["return_mean"]) for row in rows_of(swept)[:2]}
    cell = next(run for run in cells if run.info.status == "FINISHED")
    stages = [client.get_run(cell.data.tags[f"rollcast.run.{stage}"]) for stage in STAGES[:-1]]
    seconds = sum(run.data.metrics["seconds/stage"] for run in stages)
    assert cell.data.metrics["seconds/training"] == pytest.approx(seconds)
    assert cell.info.end_time - cell.info.start_time == pytest.approx(1000 * seconds, abs=1)
    assert "policy.sac.batch" in cell.data.params and "policy.ppo.epochs" not in cell.data.params


@pytest.mark.parametrize("has_time_to_tidy", [True, False], ids=["interrupted", "killed"])
def test_a_stopped_sweep_leaves_its_finished_rows(swept, has_time_to_tidy, tmp_path, monkeypatch):
    project, rows = swept.copy(tmp_path / "copy"), rows_of(swept)
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("ROLLCAST_TRACKING", "off")
    stop = KeyboardInterrupt if has_time_to_tidy else MemoryError
    monkeypatch.setattr(runner, "ray_cluster", Mock(side_effect=stop))
    with pytest.raises(stop):
        runner.run_sweep(Path("s.yaml"), None, Resources())
    assert rows_of(project) == rows[:2]
    assert runner.REPORT.exists() == has_time_to_tidy
    assert not has_time_to_tidy or "stopped with 1 cell(s) unfinished" in runner.REPORT.read_text()


def test_a_rerun_does_only_what_is_missing_and_outlives_a_killed_node(swept, tmp_path):
    project, rows = swept.copy(tmp_path / "copy"), rows_of(swept)
    (project.path / "s.yaml").write_text(SWEEP.replace(", 1e30", ""))
    assert "0 of 2 cells" in project.rollcast("sweep", "s.yaml")
    shutil.rmtree(project.path / rows[1]["folder"])
    (project.path / rows[0]["folder"] / "out/evaluate/metrics.json").write_text("{}")
    with Cluster() as cluster:
        nodes = cluster.add_node(), cluster.add_node()
        sweep = project.start(
            sys.executable, "-m", "rollcast.cli", "sweep", "s.yaml", "--address", cluster.address
        )
        while not (busy := [node for node in nodes if is_running_a_stage(node)]):
            assert sweep.poll() is None, sweep.stdout.read()
            time.sleep(0.1)
        kill(busy[0])
        output = sweep.communicate(timeout=300)[0]
        listening = [c.laddr.ip for c in cluster.sockets() if c.status == psutil.CONN_LISTEN]
    assert sweep.returncode == 0, output
    assert "ran evaluate" in output and output.count("ran policy") == 1
    assert "collect" not in output
    assert rows_of(project) == rows[:2]
    assert all(outputs_of(project, row) == outputs_of(swept, row) for row in rows[:2])
    assert listening and set(listening) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_an_address_where_nobody_answers_is_refused(swept, tmp_path):
    project = swept.copy(tmp_path / "copy")
    output = project.rollcast(
        "sweep", "s.yaml", f"--address=127.0.0.1:{free_port()}", succeeds=False
    )
    assert "no Ray cluster answers" in output


def family(process):
    return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]


def is_running_a_stage(node):
    with contextlib.suppress(psutil.Error):
        return any("stages/" in " ".join(member.cmdline()) for member in family(node))


def kill(process):
    for member in family(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


class Cluster:
    """A head that runs no cell, and nodes that start in another folder than the project's."""

    def __init__(self):
        self.variables = os.environ | QUIET | LOOPBACK_ONLY
        self.scratch = tempfile.TemporaryDirectory(prefix="ray")  # short, for its sockets' paths
        self.processes = []
        head = self._start(sys.executable, "-c", HEAD, self.scratch.name)
        self.address = next(line.strip() for line in head.stdout if line.startswith("127.0.0.1:"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.poll() is None:
                kill(process)
        self.scratch.cleanup()

    def add_node(self):
        node = self._start(sys.executable, "-c", NODE, self.address)
        assert "ready\n" in node.stdout
        return node

    def sockets(self):
        alive = (process for process in self.processes if process.poll() is None)
        return [
            c for process in alive for member in family(process) for c in member.net_connections()
        ]

    def _start(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        variables = self.variables | {"TMPDIR": self.scratch.name, "PYTHONUNBUFFERED": "1"}
        self.processes.append(
            subprocess.Popen(command, cwd=self.scratch.name, env=variables, **pipes)
        )
        return self.processes[-1]
