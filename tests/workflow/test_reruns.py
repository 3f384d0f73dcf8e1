"""Which stages each edit reruns, and what a simulator adds to an offline policy."""

import json

import gymnasium
import numpy as np
import pytest

import rollcast
from rollcast.cli.init import plan_project
from rollcast.settings.trees import nest
from rollcast.storage.files import digest
from rollcast.storage.project import STAGES
from rollcast.workflow.steps.best import BestPolicy, Earlier
from support import Project, files_in, learn, tiny

pytestmark = pytest.mark.xdist_group("reruns")

OFFLINE = {"env.id": None, "model.kind": "ensemble", "model.judge": False}
CARTPOLE = {"env.id": "CartPole-v1", "model.kind": "none", "policy.kind": "dqn"}
ARRAYS = ("observation", "action", "reward", "next_observation", "terminated", "truncated")


def write_set(path, changes=None, save=np.savez, action_type=np.float32):
    arrays = rollcast.collect(tiny(changes)).arrays
    arrays["action"] = arrays["action"].astype(action_type)
    save(path, **{name: arrays[name] for name in ARRAYS})
    return str(path)


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reruns") / "project"
    project = Project(folder, OFFLINE | {"data.files": ["data/set.npz"]})
    write_set(folder / "data/set.npz")
    assert project.repro(warm=True) == list(STAGES)
    return project


EDITS = {
    "a note and an unlisted file": (
        lambda p: [(p.path / "data" / name).write_text("1") for name in ("note.md", "new.csv")],
        [],
    ),
    "the same rows, saved again": (
        lambda p: write_set(p.path / "data/set.npz", save=np.savez_compressed),
        ["collect"],
    ),
    "settings that go unused": (
        lambda p: p.set({"collect.steps": 7, "neighbors.k": 9}),
        ["collect", "neighbors", "online", "evaluate"],
    ),
    "a simulator": (lambda p: p.set({"env.id": "Pendulum-v1"}), ["collect", "online", "evaluate"]),
    "other rows": (lambda p: write_set(p.path / "data/set.npz", {"seed": 1}), list(STAGES)),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_reruns_only_the_stages_whose_result_could_differ(offline, tmp_path, name):
    edit, expected = EDITS[name]
    warm, cold = offline.copy(tmp_path / "warm"), offline.copy(tmp_path / "cold")
    edit(warm), edit(cold)
    assert warm.repro(warm=True) == expected
    # Starting torch for each stage is slow, so DVC only says whether it would go on to train.
    output = cold.dvc("repro", "neighbors")
    ran = [stage for stage in STAGES if f"> python stages/{stage}.py" in output]
    assert ran == [stage for stage in expected if stage in STAGES[:2]]
    stale = json.loads(cold.dvc("status", "--json", "model", "policy"))
    assert list(stale) == [stage for stage in expected if stage in ("model", "policy")]
    assert ("names data/new.csv, data/note.md, so" in warm.output) == (not expected)
    if name == "a simulator":
        assert files_in(warm.path / "out/policy") == files_in(offline.path / "out/policy")
        assert "return_mean" in json.loads((warm.path / "out/evaluate/metrics.json").read_text())


def test_imported_rows_cost_none_of_the_budget_and_an_idle_round_keeps_the_policy(tmp_path):
    files = {"data.files": [write_set(tmp_path / "set.npz")], "online.env_steps": 50}
    idle = {"model.kind": "none", "policy.kind": "sac", "online.policy_every": 9}
    loop = learn(tiny(files | idle), tmp_path / "first")
    assert (loop.buffer.rollouts.round > 0).sum() == 50
    assert loop.earlier.round == 0  # with no evaluate_every


@pytest.mark.parametrize(("gain", "is_kept"), [(-1.0, True), (0.1, True), (2.0, False)])
def test_an_offline_policy_gives_way_only_to_a_clearly_better_one(gain, is_kept):
    chosen, offline = tiny({"model.kind": "none", "policy.kind": "sac"}), BestPolicy()
    actor = rollcast.fit_policy(chosen, rollcast.collect(chosen)).actor
    offline.consider(0, 0.0, actor, None)
    noise = np.tile([1.0, -1.0], 8)
    kept = offline.unless_beaten(Earlier(3, actor, None), lambda a: (gain + noise) * (a is actor))
    assert bool(kept) == is_kept


def test_a_policy_of_files_speaks_as_the_simulator_that_is_named_later(tmp_path):
    files = {"data.files": [write_set(tmp_path / "set.npz", CARTPOLE, action_type=int)]}
    alone = tiny(CARTPOLE | files | {"env.id": None})
    (rollouts := rollcast.collect(alone)).save(tmp_path / "out/collect")
    rollcast.fit_policy(alone, rollouts).save(tmp_path / "out/policy")
    before = digest(store := tmp_path / "out/collect/rollouts.zarr")
    rollcast.collect(tiny(CARTPOLE | files)).save(tmp_path / "out/collect")
    env = gymnasium.make("CartPole-v1")
    action = rollcast.load_policy(tmp_path).act(env.reset(seed=0)[0])[0]
    assert env.action_space.contains(action) and digest(store) == before


def test_init_reads_actions_as_the_simulator_takes_them_and_collect_asks_for_that(tmp_path):
    path = write_set(tmp_path / "floats.npz", CARTPOLE)
    with pytest.raises(rollcast.RollcastError, match=r"List it in data\.discrete"):
        rollcast.collect(tiny(CARTPOLE | {"data.files": [path]}))
    chosen = nest(CARTPOLE) | {"data": {}}
    assert plan_project([tmp_path / "floats.npz"], None, chosen)[0].data.discrete == ("action_0",)
    path = write_set(tmp_path / "set.npz")
    narrow = {"env.id": "Pendulum-v1", "env.action_low": [-1], "env.action_high": [1]}
    with pytest.raises(rollcast.RollcastError, match=r"beyond env\.action_low"):
        rollcast.collect(tiny(narrow | {"data.files": [path]}))
    data = plan_project([tmp_path / "set.npz"], None, nest(narrow) | {"data": {}})[0].data
    assert (data.action_low, data.action_high) == ((-1,), (1,))
