import sys

import numpy as np
import pytest

import rollcast
from rollcast.envs.factory import make_env
from rollcast.envs.suites import Dmc
from rollcast.recipes import read_recipe
from rollcast.settings.env import EnvSettings
from rollcast.settings.trees import flatten
from support import DREAMER, learn, settings, tiny

MINIGRID = "minigrid", {"task": "MiniGrid-Empty-Random-6x6-v0", "tile_size": 4}
DMC = "Dmc", {"domain": "cartpole", "task": "balance"}


def collected(factory, kwargs):
    env = {"env.id": f"rollcast.envs.suites:{factory}", "env.kwargs": kwargs}
    return rollcast.collect(tiny(DREAMER | env | {"collect.steps": 40}))


def test_minigrid_shows_nothing_but_pixels():
    spec = collected(*MINIGRID).spec
    assert (spec.observed, spec.image_shape) == ((), (24, 24, 3))


def test_dmc_is_seeded_and_its_time_limit_is_no_termination():
    first, again = collected(*DMC), collected(*DMC)
    assert np.array_equal(first.observation, again.observation) and 1 < first.reward[0] <= 2
    env = Dmc("cartpole", "balance", repeat=500)
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[2:4] for _ in range(2)] == [(False, False), (False, True)]
    assert env.spec.max_episode_steps == 2


def test_a_warning_of_mujocos_shows_once_and_leaves_no_file(tmp_path, monkeypatch, caplog, capfd):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        env = make_env(EnvSettings(id="Hopper-v5")).unwrapped
        env.data.qvel[1] = np.nan
        env.step(np.zeros(3))
    assert caplog.text.count("MuJoCo: Nan, Inf or huge value in QVEL") == 1
    assert not list(tmp_path.iterdir()) and "WARNING" not in "".join(capfd.readouterr())


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(rollcast.RollcastError, match=r"Hopper-v5.*\[mujoco\]"):
        make_env(EnvSettings(id="Hopper-v5"))
    monkeypatch.setitem(sys.modules, "minigrid.wrappers", None)
    with pytest.raises(rollcast.RollcastError, match=r"\[minigrid\]"):
        collected(*MINIGRID)


def test_minigrids_pose_is_where_the_agent_stands():
    env = {"env": read_recipe("rnd-minigrid")["env"]}
    rollouts = rollcast.collect(tiny(DREAMER | flatten(env) | {"collect.steps": 40}))
    first = dict(zip(rollouts.spec.states, rollouts.observation[0], strict=True))
    assert (first["obs_x"], first["obs_y"], first["obs_facing_is_0"]) == (1, 1, 1)


def test_the_atari_recipe_learns_from_four_grey_frames(tmp_path):
    small = {"env.copies": 1, "online.rounds": 1, "online.steps_per_round": 8}
    small |= {"bonus.acb.heads": 2, "bonus.acb.batch": 2, "bonus.acb.updates": 1}
    loop = learn(settings(flatten(read_recipe("acb-atari")) | small), tmp_path)
    assert loop.buffer.rollouts.image.shape == (8, 84, 84, 4)
    assert loop.learner.bonus.metrics()["bonus/raw_min"] > 0


def test_a_task_that_draws_its_physics_is_the_same_plant_in_every_copy():
    first, again, other = (
        Dmc("lqr", "lqr_2_1", **chosen).inner.physics.model.jnt_stiffness.tolist()
        for chosen in ({}, {}, {"seed": 1})
    )
    assert first == again != other
