"""What a release stored still opens. `making.py` and `projects.py` add samples."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import rollcast
from released.making import HERE, SAMPLES_TODAY, expectations, readings
from released.projects import ARCHIVES, answers
from rollcast.actors.network import ACTORS
from rollcast.models.base import MODELS
from rollcast.plant.control.controller import LAWS
from rollcast.workflow.records import StageRecord
from support import CHECKOUT, Project

ROOTS = sorted(HERE.glob("formats-*"))
TRAINING_STATES = sorted(path.parent for path in HERE.glob("formats-*/*/learner.json"))
# No release has stored a process model. Its sample predates the Kalman filter that reads a window.
FILTERED = dict.fromkeys(("forecast", "judged"), (1.3764, 2.1186, 8.147, 4.8061, 6.22, 29.9872))
REVISED = {HERE / "formats-8/training-process-pid": FILTERED}


def assert_same(found, expected, name=""):
    assert found
    for key, values in found.items():
        assert values == pytest.approx(expected[key], abs=1e-3), f"{name}: {key}"


def resumed(folder, rounds):
    settings = rollcast.load_settings(folder / "params.yaml")
    settings = replace(settings, online=replace(settings.online, rounds=rounds))
    if settings.policy.kind == "pid":  # one was stored with a limit that no PID can keep
        settings = replace(settings, reward=replace(settings.reward, limits=()))
    return rollcast.learn_online(settings, rollcast.open_rollouts(folder), folder, folder)


def test_todays_formats_have_a_sample_of_every_kind():
    stored = "".join(path.read_text() for path in SAMPLES_TODAY.glob("*/[mp]o*.json"))
    assert {*MODELS, *ACTORS, *LAWS} <= set(re.findall(r'"kind": ?"(.*?)"', stored))


@pytest.mark.parametrize("root", ROOTS, ids=lambda root: root.name)
def test_every_sample_opens_and_gives_what_it_gave(root):
    for name, expected in expectations(root).items():
        found = readings(root / name)
        assert list(found) == list(expected)
        assert_same(found, expected | REVISED.get(root / name, {}), name)


@pytest.mark.parametrize("folder", TRAINING_STATES, ids=lambda p: f"{p.parent.name}/{p.name}")
def test_a_training_state_holds_all_that_was_learned_and_trains_on(folder, tmp_path, hasty_tuning):
    expected, loop = expectations(folder.parent)[folder.name], resumed(folder, rounds=0)
    for part in (loop.trainer, loop.learner):
        part.save(tmp_path / "same")
    found = readings(tmp_path / "same")
    assert ("judged" in found) == ("judged" in expected)
    assert_same(found, expected | REVISED.get(folder, {}))

    resumed(folder, rounds=1).save(tmp_path / "later")
    later = readings(tmp_path / "later")
    assert all(np.isfinite(values).all() for values in later.values())
    assert later["forecast"] != found["forecast"]


@pytest.mark.parametrize("root", ROOTS, ids=lambda root: root.name)
def test_an_optimiser_counts_on_from_its_stored_state(root):
    loop = resumed(root / "ddppo-svg", rounds=1)
    assert loop.learner.optimizers["actor"].state["steps"][0] == 4 + 4
    assert StageRecord.load(root / "ddppo-svg").stage == "model"


@pytest.mark.parametrize("stored", sorted(ARCHIVES.glob("*.json")), ids=lambda path: path.stem)
def test_a_released_project_gives_the_same_answers_and_then_repins_and_runs(stored, tmp_path):
    shutil.unpack_archive(stored.with_suffix(".tar.xz"), path := tmp_path / "old", filter="data")
    assert_same(answers(path), json.loads(stored.read_text()))
    before = json.loads((path / "out/evaluate/metrics.json").read_text())

    project = Project(path)
    project.variables["PYTHONPATH"] = str(CHECKOUT / "pipeline")
    project.start_git()
    output = project.rollcast("run", "--repin")
    assert "was edited" not in output and "> python stages/evaluate.py" in output
    after = json.loads((path / "out/evaluate/metrics.json").read_text())
    assert after["forecast"].keys() == before["forecast"].keys()
    assert all(np.isfinite(values).all() for values in answers(path).values())
