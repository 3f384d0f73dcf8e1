"""Stages that are killed, interrupted or extended end with the bytes of an unbroken run."""

import json
import shutil
import time
from pathlib import Path

import pytest
from filelock import FileLock
from mlflow import MlflowClient

import rollcast
from rollcast.storage.project import RESUME, STAGES
from rollcast.workflow.resume import trim
from support import Project, files_in

pytestmark = pytest.mark.xdist_group("resume")

ALWAYS = {"ROLLCAST_CHECKPOINT_SECONDS": "0"}
SETTINGS = {
    "env.id": "custom.env:Drift",
    "env.copies": 2,
    "model.updates": 60,
    "policy.kind": "mbpo",
    "policy.updates": 150,
    "policy.mbpo.refresh_every": 70,
    "policy.mbpo.learn_temperature": True,
    "online.rounds": 4,
    "online.evaluate_every": 2,
    "online.max_rows": 250,
}
SABOTAGE = Path(__file__).with_name("sabotage.py")


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("straight") / "project", SETTINGS)
    assert project.repro(warm=True) == list(STAGES)
    return project


@pytest.fixture
def project(straight, tmp_path):
    """Before the online stage, with no checkpoint."""
    project = straight.copy(tmp_path / "copy")
    for folder in ("out/online", RESUME):
        shutil.rmtree(project.path / folder)
    return project


def sabotage(project, stage, function, nth, action, **variables):
    module, name = function.split(":")
    arguments = stage, f"rollcast.{module}", name, str(nth), action
    return project.script(SABOTAGE, *arguments, succeeds=False, **variables)


def assert_same(project, straight, stage="online"):
    assert files_in(project.path / "out" / stage) == files_in(straight.path / "out" / stage)


def checkpoints(project):
    return sorted((project.path / RESUME).glob("online-*/[0-9]*"))


def test_raising_the_rounds_or_the_budget_runs_only_the_new_ones(project, straight):
    shutil.rmtree(project.path / ".dvc/cache/runs")  # else DVC remembers the four rounds
    project.set(two_rounds := {"online.rounds": 0, "online.env_steps": 250})
    project.repro(warm=True)
    shorter = files_in(project.path / "out/online")
    project.set({"online.rounds": 4, "online.env_steps": None})
    assert project.repro(warm=True) == ["online", "evaluate"]
    assert "resuming from a checkpoint at round 2" in project.output
    assert files_in(project.path / "out") == files_in(straight.path / "out")
    project.set(two_rounds)
    project.stage("online")
    assert files_in(project.path / "out/online") == shorter


def test_kills_at_many_moments_change_no_byte(project, straight):
    moments = [
        ("envs.copies:LocalCopy.receive", 90),  # while stepping
        ("learners.mbpo:Mbpo.update", 6),
        ("storage.tensors:write_manifest", 2),  # half-way through a checkpoint
        ("workflow.resume:remove_folder", 1),  # between a new checkpoint and tidying up
        ("workflow.records:StageRecord.save", 1),  # half-way through the output
    ]
    for function, nth in moments:
        sabotage(project, "online", function, nth, "SIGKILL", **ALWAYS)
        assert not (project.path / "out/online").exists()
    assert "resuming from a checkpoint at round 4" in project.stage("online")
    assert_same(project, straight)
    assert sorted(path.name for path in (project.path / "out").iterdir()) == sorted(STAGES)


@pytest.mark.parametrize(
    ("stage", "function", "nth", "resumed_at"),
    [
        ("model", "nets.trainer:Trainer.update", 95, 30),  # in the second network
        ("policy", "learners.mbpo:Mbpo.update", 120, 100),
    ],
)
def test_long_stages_resume_too(project, straight, stage, function, nth, resumed_at):
    shutil.rmtree(project.path / "out" / stage)
    sabotage(project, stage, function, nth, "SIGKILL", **ALWAYS)
    assert f"checkpoint at update {resumed_at}\n" in project.stage(stage)
    assert_same(project, straight, stage)
    assert not list((project.path / RESUME).glob("*/*"))


def test_ctrl_c_checkpoints_and_one_mlflow_run_goes_on(project, straight):
    tracked = {"ROLLCAST_TRACKING": "on"}
    output = sabotage(project, "online", "learners.mbpo:Mbpo.update", 6, "SIGINT", **tracked)
    assert "Run `rollcast run` to go on" in output
    with pytest.raises(rollcast.RollcastError, match="online has not finished"):
        rollcast.load_policy(project.path)
    newest = rollcast.load_policy(checkpoints(project)[-1]).act([1001.0])[0]
    assert newest != rollcast.load_policy(project.path / "out/policy").act([1001.0])[0]
    assert "checkpoint at round 2" in project.stage("online", **tracked)
    assert_same(project, straight)
    client = MlflowClient(f"sqlite:///{project.path / 'mlflow.db'}")
    (run,) = client.search_runs([client.get_experiment_by_name("rollcast stages").experiment_id])
    points = client.get_metric_history(run.info.run_id, "online/round")
    assert run.info.status == "FINISHED"
    assert [(p.step, p.value) for p in points] == [(225, 1), (250, 2), (275, 3), (300, 4)]


def test_a_damaged_checkpoint_falls_back_to_the_one_before(project, straight):
    sabotage(project, "online", "learners.mbpo:Mbpo.update", 14, "SIGKILL", **ALWAYS)
    manifest = checkpoints(project)[-1] / "checkpoint.json"
    manifest.write_text(manifest.read_text().replace('"round": 3', '"round": 2'))
    output = project.stage("online")
    assert "is damaged" in output and "checkpoint at round 2" in output
    assert_same(project, straight)


def test_a_full_disk_leaves_the_last_good_checkpoint(project, straight):
    output = sabotage(project, "online", "storage.tensors:write_manifest", 7, "full", **ALWAYS)
    assert "the disk is full" in output
    assert "checkpoint at round 1" in project.stage("online")
    assert_same(project, straight)


def test_a_failing_environment_keeps_the_finished_rounds(project, straight):
    (project.path / "fuse").write_text("32")  # each copy takes 12 or 13 steps a round
    output = project.stage("online", succeeds=False)
    assert "raised RuntimeError: the fuse blew in round 3, episode" in output
    (project.path / "fuse").unlink()
    assert "checkpoint at round 2" in project.stage("online")
    assert_same(project, straight)


@pytest.mark.parametrize("change", ["setting", "data", None])
def test_changed_settings_or_data_start_afresh(straight, tmp_path, change):
    project = straight.copy(tmp_path / "copy")
    if change == "setting":
        project.set({"online.policy_updates": 5})
    elif change == "data":
        rollouts = rollcast.open_rollouts(project.path / "out/collect")
        rollouts.reward[0] += 1
        rollouts.save(project.path / "out/collect")
    assert ("resuming" in project.stage("online")) == (change is None)


def test_rounds_reach_the_plots_and_the_report(straight):
    evaluated = straight.path / "out/evaluate"
    rows = [line.split(",")[:3] for line in (evaluated / "plots/rounds.csv").read_text().split()]
    assert ["2", "250", "evaluation"] in rows and ["4", "300", "predicted"] in rows
    assert "Return by round" in (evaluated / "report.html").read_text()
    assert json.loads((evaluated / "metrics.json").read_text())["env_steps"] == 300


def test_the_oldest_keys_go_first_and_those_in_use_stay(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(bytes(100))
        time.sleep(0.02)
    with FileLock(tmp_path / "a.lock"):
        assert trim(tmp_path, max_bytes=250) == 100
    assert sorted(path.name for path in tmp_path.glob("*/")) == ["a", "c"]


def test_clean_empties_the_resume_folder(straight, tmp_path):
    project = straight.copy(tmp_path / "copy")
    assert checkpoints(project)
    project.rollcast("clean")
    assert not checkpoints(project)
