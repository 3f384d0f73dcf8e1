"""The same defaults for rollouts in memory as for files."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import rollcast
from plants import linear_log, rollouts_of
from rollcast.cli.init import plan_project
from rollcast.defaults import choose_settings
from rollcast.settings.trees import nest

ROLES = {"data.states": ["level"], "data.actions": ["valve"]}


def frame(valve=None):
    rng = np.random.default_rng(0)
    valve = rng.uniform(size=400) if valve is None else valve
    return pl.DataFrame({"level": np.convolve(valve, 0.5 ** np.arange(9))[:400], "valve": valve})


@pytest.mark.parametrize("recipe", [None, "thermostat"])
@pytest.mark.parametrize("goal", [{"reward.track": {"level": 1}}, {"reward.expression": "-level"}])
def test_a_frame_gets_the_settings_that_its_file_gets(goal, recipe, tmp_path):
    frame().write_csv(path := tmp_path / "log.csv")
    of_file = plan_project([path], recipe, nest(ROLES | goal))[0]
    rollouts = rollcast.import_frame(frame(), ROLES)
    in_memory = choose_settings(ROLES | goal, rollouts, is_log=True, recipe=recipe)
    assert in_memory == replace(of_file, data=replace(of_file.data, files=()))
    assert in_memory.env.id is None and in_memory.history > 1


def test_settings_for_rollouts_in_memory_train_a_model_and_a_policy():
    log = linear_log(count=300)
    chosen = {"model.kind": "delta", "model.updates": 2, "policy.kind": "mpc", "model.judge": False}
    settings = choose_settings(chosen, log, is_log=True)
    assert (settings.model.updates, settings.policy.gamma) == (2, 0.97)
    actor = rollcast.fit_policy(settings, log, rollcast.fit_model(settings, log).model()).actor
    assert abs(actor.act([0.0, 0.0])[0][0]) <= 1


def test_the_data_says_whether_a_setpoint_needs_a_sampling_planner():
    on_off = frame(np.random.default_rng(0).integers(2, size=400))
    rollouts = rollcast.import_frame(on_off, {"data.states": ["level"], "data.discrete": ["valve"]})
    settings = choose_settings({"reward.track": {"level": 1}}, rollouts, is_log=True)
    assert (settings.policy.kind, settings.policy.mpc.method) == ("mpc", "cem")


@pytest.mark.parametrize(
    ("chosen", "recipe", "history"),
    [({"policy.kind": "iql"}, None, 3), ({"history": 1}, None, 1), ({}, "sac-pendulum", 1)],
)
def test_a_delayed_set_gets_its_history_unless_the_user_or_a_task_says(chosen, recipe, history):
    action = np.random.default_rng(0).uniform(-1, 1, (5001, 1))
    state = np.roll(action, 3, axis=0)
    rollouts = rollouts_of(state[:-1], action[:-1], state[1:])
    assert choose_settings(chosen, rollouts, recipe=recipe).history == history


def test_data_gets_a_simulator_only_from_a_recipe_that_names_a_task():
    log = linear_log(count=50)
    assert choose_settings({}, log, recipe="sac-pendulum").env.id == "Pendulum-v1"
    with pytest.raises(rollcast.RollcastError, match=r"needs an environment\. Set env\.id"):
        choose_settings({}, log, recipe="continuous")


def test_a_run_without_a_policy_gets_no_scores_of_one():
    assert choose_settings({"policy.kind": "none"}).online.evaluate_every is None


def test_model_free_ppo_spends_no_steps_on_a_first_pass():
    ppo = {"policy.kind": "ppo", "online.rounds": 2}
    assert choose_settings(ppo | {"model.kind": "none"}).collect.steps == 0
    assert choose_settings(ppo).collect.steps > 0
