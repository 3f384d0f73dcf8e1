"""The real `dvc`, and real MLflow, on a copy of the checkout."""

import contextlib
import json
import re
import shutil
import socket
import sys

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient, pyfunc
from PIL import Image

import rollcast
from rollcast.cli.export import export_to
from rollcast.storage.files import digest
from rollcast.storage.project import STAGES
from rollcast.workflow.provenance import Provenance
from support import Project, files_in

pytestmark = pytest.mark.xdist_group("pipeline")

ODD_NAME = "a%20b? #1"  # each of these means something in an address


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first") / ODD_NAME, tracking=True)
    assert project.repro() == list(STAGES)
    assert "warning" not in project.output
    return project


@pytest.fixture
def project(finished, tmp_path):
    return finished.copy(tmp_path / "copy")


def runs_in(project, experiment):
    # SQLAlchemy's versions differ in how an odd path must be quoted.
    link = project.path.parent.with_name(f"{project.path.parent.name}.db")
    link.unlink(missing_ok=True)
    link.symlink_to(project.path / "mlflow.db")
    client = MlflowClient(f"sqlite:///{link}")
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def test_only_what_changed_reruns(project):
    before = files_in(project.path / "out")
    assert project.repro() == []
    project.set({"evaluate.episodes": 2})
    assert project.repro() == ["evaluate"]
    project.set({"policy.gamma": 0.9})
    assert project.repro(warm=True) == ["policy", "online", "evaluate"]
    project.set({"policy.gamma": 0.95, "evaluate.episodes": 3})
    assert project.repro() == []
    assert files_in(project.path / "out") == before
    with (project.path / "pipeline/rollcast/learners/svg.py").open("a") as file:
        file.write("# edited\n")
    assert project.repro(warm=True) == ["policy", "online", "evaluate"]


def test_a_warm_run_elsewhere_gives_the_same_bytes_and_another_seed_does_not(finished, tmp_path):
    other = Project(tmp_path / "elsewhere")
    other.repro(warm=True)
    assert files_in(other.path / "out") == files_in(finished.path / "out")
    assert (other.path / "dvc.lock").read_text() == (finished.path / "dvc.lock").read_text()
    other.set({"seed": 1})
    other.repro(warm=True)
    for name in (
        "collect/rollouts.zarr/action",
        "model/model.safetensors",
        "policy/policy.safetensors",
    ):
        assert digest(other.path / "out" / name) != digest(finished.path / "out" / name)


def test_dvc_shows_the_metrics_and_draws_the_plots(finished):
    assert "return_mean" in finished.dvc("metrics", "show", "--json")
    drawn = json.loads(finished.dvc("plots", "show", "--json"))
    assert not drawn.get("errors") and len(drawn["data"]) == 3
    for (plot,) in drawn["data"].values():
        assert plot["content"]["data"]["values"]


def test_each_stage_is_a_run_with_its_settings_curves_inputs_and_commit(finished):
    client, runs = runs_in(finished, "rollcast stages")
    assert sorted(run.info.run_name for run in runs) == sorted(STAGES)
    assert {run.info.status for run in runs} == {"FINISHED"}
    model = next(run for run in runs if run.info.run_name == "model")
    assert model.data.params["model.updates"] == "20" and "policy.gamma" not in model.data.params
    rollouts = "out/collect/rollouts.zarr"
    assert model.data.tags[f"rollcast.input.{rollouts}"] == digest(finished.path / rollouts)
    assert (
        model.data.tags["mlflow.source.git.commit"]
        == finished.run("git", "rev-parse", "HEAD").strip()
    )
    assert [p.step for p in client.get_metric_history(model.info.run_id, "rollout/loss")] == [
        10,
        20,
    ]


def test_an_odd_path_keeps_the_store_and_its_files_inside_the_project(finished):
    assert list(finished.path.parent.iterdir()) == [finished.path]
    assert list(finished.path.glob("mlartifacts/**/report.html"))


def test_a_result_is_one_row_that_leads_to_reused_stages_too(project):
    project.set({"evaluate.episodes": 2})
    project.repro(ROLLCAST_TRACKING="on")
    client, (second, first) = runs_in(project, "rollcast")
    scores = json.loads((project.path / "out/evaluate/metrics.json").read_text())
    assert second.data.metrics["return_mean"] == scores["return_mean"]
    assert (
        second.data.metrics["forecast.obs_0.model.5"] == scores["forecast"]["obs_0"]["model"]["5"]
    )
    assert [run.data.params["evaluate.episodes"] for run in (first, second)] == ["3", "2"]
    assert second.data.params["model.kind"] == "ddppo"
    for stage in STAGES:
        tag = f"rollcast.run.{stage}"
        assert client.get_run(second.data.tags[tag]).info.run_name == stage
        assert (first.data.tags[tag] == second.data.tags[tag]) == (stage != "evaluate")
    for run in (first, second):  # the project is a copy, and keeps to its own folder
        assert run.info.artifact_uri.startswith((project.path / "mlartifacts").as_uri())
        assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]


def test_a_result_has_the_pictures_a_video_and_the_policy_as_a_model(finished):
    client, (run,) = runs_in(finished, "rollcast")
    artifacts = finished.path / "mlartifacts" / run.info.run_id / "artifacts"
    assert "<svg" in (artifacts / "pictures/returns.svg").read_text()
    with Image.open(artifacts / "policy.gif") as video:
        assert video.n_frames > 10
    (logged,) = client.get_run(run.info.run_id).outputs.model_outputs
    folder = finished.path / "mlartifacts/models" / logged.model_id / "artifacts"
    served = pyfunc.load_model(str(shutil.copytree(folder, finished.path.parent.with_name("copy"))))
    rows = pd.DataFrame([[0.6, 0.8, 1], [1, 0, -2]], columns=["obs_0", "obs_1", "obs_2"])
    expected = rollcast.load_policy(finished.path).act(rows.to_numpy())[0]
    np.testing.assert_allclose(served.predict(rows.iloc[:, ::-1]), expected, atol=1e-6)
    assert served.metadata.get_output_schema().input_names() == ["action_0"]


def test_a_warm_run_tracks_a_learning_curve_and_runs_the_users_own_stage(project):
    project.set({"online.rounds": 2, "online.evaluate_every": 1})
    own = "stages:\n  own: {cmd: echo $DVC_STAGE > own.txt, outs: [own.txt]}\n"
    pipeline = project.path / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("stages:\n", own, 1))
    output = project.rollcast("run", ROLLCAST_TRACKING="on")
    assert (
        output.count("> python stages") == 2 and (project.path / "own.txt").read_text() == "own\n"
    )
    client, (run, _) = runs_in(project, "rollcast")
    curve = client.get_metric_history(run.info.run_id, "eval/episodic_return")
    assert sorted(point.step for point in curve) == [200, 225, 250]
    assert run.data.metrics["eval/episodic_return"] == run.data.metrics["return_mean"]
    assert (
        run.data.tags["method"] == "ddppo+svg" and len(runs_in(project, "rollcast stages")[1]) == 8
    )


def test_a_warm_run_stops_at_a_failed_stage_and_says_why(project):
    project.set({"env.id": "Pendulm-v1"})
    output = project.rollcast("run", succeeds=False)
    assert "Did you mean 'Pendulum-v1'" in output and output.count("> python stages") == 1


def test_training_outlives_an_unreachable_mlflow_and_run_sends_the_rest(project):
    (project.path / "mlflow.db").unlink()
    with socket.socket() as silent:  # bound but not listening, so it refuses
        silent.bind(("127.0.0.1", 0))
        address = f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}"
        output = project.stage("model", ROLLCAST_TRACKING="on", MLFLOW_TRACKING_URI=address)
    assert "warning: MLflow at" in output and "me:secret" not in output
    assert "> python" not in project.rollcast("run", ROLLCAST_TRACKING="on")
    client, runs = runs_in(project, "rollcast stages")
    model = next(run for run in runs if run.info.run_name == "model")
    assert len(runs) == 6 and len(runs_in(project, "rollcast")[1]) == 1
    assert len(client.get_metric_history(model.info.run_id, "rollout/loss")) == 2


def test_four_processes_share_one_new_sqlite_file(tmp_path):
    shared = Project(tmp_path / "shared")
    variables = {"ROLLCAST_TRACKING": "on", "MLFLOW_EXPERIMENT_NAME": "team"}
    variables["MLFLOW_TRACKING_URI"] = f"sqlite:///{shared.path / 'mlflow.db'}"
    projects = [Project(tmp_path / str(seed), {"seed": seed}) for seed in range(4)]
    started = [p.start(sys.executable, "stages/collect.py", **variables) for p in projects]
    assert not any("warning" in process.communicate()[0] for process in started)
    runs = runs_in(shared, "team stages")[1]
    assert sorted(run.data.params["seed"] for run in runs) == list("0123")
    assert all(r.info.status == "FINISHED" and r.data.metrics["transitions"] == 200 for r in runs)


@pytest.mark.parametrize(
    ("stage", "changes", "message", "warm"),
    [
        ("collect", {"env.id": "Pendulm-v1"}, "Did you mean 'Pendulum-v1'", False),
        ("model", {"model.learning_rate": 1e12}, "diverged", True),
        ("model", {"model.batch": 10**12}, "with model.batch 1000000000000, ", True),
        ("model", {"compute.device": "cuda"}, "finds no GPU", True),
    ],
)
def test_a_failed_stage_says_why_and_leaves_no_output(project, stage, changes, message, warm):
    project.set(changes)
    assert project.repro(warm, succeeds=False, CUDA_VISIBLE_DEVICES="") == [stage]
    assert message in project.output
    assert not list((project.path / "out").glob(f"*{stage}*"))


def test_the_first_stage_checks_the_last_section(project):
    params = project.path / "params.yaml"
    params.write_text(params.read_text().replace("horizons:", "horizon:"))
    assert "Did you mean 'evaluate.horizons'" in project.stage("collect", succeeds=False)


def test_a_bare_date_is_refused_before_dvc_crashes_on_it(project):
    params, before = project.path / "params.yaml", files_in(project.path / "out")
    params.write_text(
        params.read_text().replace("env: ", "env:\n  kwargs: {start: 2024-05-01} ", 1)
    )
    for output in project.rollcast("run", succeeds=False), project.stage("model", succeeds=False):
        assert "env.kwargs.start holds 2024-05-01" in output and 'as "2024-05-01"' in output
    assert files_in(project.path / "out") == before


def test_a_lost_chunk_stops_the_next_stage(project):
    (project.path / "out/collect/rollouts.zarr/action/c/0/0").unlink()
    output = project.stage("neighbors", succeeds=False)
    assert "array 'action' has a lost" in output
    assert re.findall("`(.*?)`", output) == ["rollcast run"]  # which deletes nothing of the user's
    project.repro(warm=True)
    assert len(rollcast.open_rollouts(project.path)) == 200


@pytest.mark.parametrize(("helper", "warm"), [("helper", False), ("custom.helper", True)])
def test_an_edit_to_an_imported_module_reruns_its_stage_once(project, helper, warm):
    file = project.path / f"{helper.replace('.', '/')}.py"
    file.write_text("GAIN = 1")
    with (project.path / "stages/neighbors.py").open("a") as script:
        script.write(f"\n\ndef later():\n    import {helper}\n")
    assert project.repro(warm) == ["neighbors"] and project.repro(warm) == []
    file.write_text("GAIN = 22")
    with contextlib.chdir(project.path):
        assert Provenance("policy").changes == [file.relative_to(project.path).as_posix()]
    assert project.repro(warm) == ["neighbors"]


@pytest.mark.parametrize("edited", ["custom/env.py", "custom/policy.py", "stages/model.py"])
def test_an_export_is_refused_once_code_has_changed(project, monkeypatch, edited):
    monkeypatch.chdir(project.path)
    current = Provenance("policy")
    assert (current.changes, current.verdict) == ([], "scored in the simulator")
    with (project.path / edited).open("a") as file:
        file.write("# edited\n")
    with pytest.raises(rollcast.RollcastError, match=f"changed.*: {edited.partition('/')[0]}"):
        export_to(project.path / "policy.onnx", None, force=False)
    assert bool(Provenance("rollouts").changes) == (edited == "custom/env.py")


def test_an_environments_error_keeps_its_password_from_the_log_and_from_mlflow(project):
    project.set({"env.kwargs": {"password": "hunter2"}})
    output = project.stage("collect", succeeds=False, ROLLCAST_TRACKING="on")
    assert "'password': '***'" in output
    failed = runs_in(project, "rollcast stages")[1][0]
    assert failed.info.status == "FAILED" and "hunter2" not in str(failed.data)
