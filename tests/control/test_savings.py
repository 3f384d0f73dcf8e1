import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from rollcast.envs.processes import Process
from rollcast.models.setpoints import with_setpoints

pytestmark = pytest.mark.xdist_group("control")

REST, RESTING_ACTION = np.array([120.0, 5.0]), np.array([60.0, 30.0])
GAINS, LAGS = np.array([[0.8, 0.5], [0.0, 0.05]]), np.array([150.0, 60.0])
# Waste heat warms it as steam does, for nothing but a higher pressure.
HEATER = Process(
    states=("temp", "press"),
    actions=("steam", "waste"),
    rates=lambda state, action, _: (REST + GAINS @ (action - RESTING_ACTION) - state) / LAGS,
    period=10.0,
    rest=REST,
    resting_action=RESTING_ACTION,
    action_range=(0.0, 100.0),
    noise=np.array([0.05, 0.01]),
    setpoint_range=0.6,
    held_rows=(60, 160),
    gains=np.array([1.0, 10.0]),
    integral_times=np.array([200.0, 80.0]),
    dead_rows=1,
)
GOAL = {
    "reward.track": {"temp": "temp_sp"},
    "reward.limits": ["press <= 5.6"],
    "reward.expression": "-0.02 * steam",
    "evaluate.units": {"steam": "t/h"},
    "model.statespace.units": 0,
}


@pytest.fixture(scope="module")
def heater(story, tmp_path_factory):
    HEATER.write_log(path := tmp_path_factory.mktemp("heater") / "log.csv", rows=1200)
    return story(HEATER, path, GOAL)


def test_the_saving_heads_the_report_and_the_plant_bears_it_out(heater, tmp_path, hasty_tuning):
    found = heater.evaluate(policy := heater.policy())
    run = heater.run(policy, np.column_stack(list(heater.rollouts.setpoints.values())))
    steam, travel = (found.metrics["control"][key] for key in ("cost", "travel"))
    for name, moves in zip(HEATER.actions, np.diff(run.action, axis=0).T, strict=True):
        assert travel[name]["policy"] == pytest.approx(360 * np.abs(moves).mean(), rel=0.25)
    assert steam["steam"]["logged"] == pytest.approx(heater.rollouts.action[:, 0].mean(), rel=0.01)
    found.save(tmp_path)
    top = (tmp_path / "report.html").read_text().split("<img")[0]
    least, most = re.search(r"less steam</b>.* t/h .*: (\d+)% to (\d+)% less", top).groups()
    saved = 100 * (1 - run.action[:, 0].mean() / heater.rollouts.action[:, 0].mean())
    assert 0 < int(least) < saved < int(most)
    assert "Try the new controller" in top and "waste goes from" in top
    assert not re.search(r"\b(return|gain|policy)\b", top)


def test_better_loops_are_recommended_as_a_retuning(heater, tmp_path, hasty_tuning):
    goal = {"policy.kind": "pid", "reward.limits": [], "reward.expression": None}
    goal |= {"reward.track": {"temp": "temp_sp", "press": "press_sp"}}
    heater.evaluate(heater.policy(goal), goal).save(tmp_path)
    top = (tmp_path / "report.html").read_text().split("<img")[0]
    assert "Retune the PID loops" in top and "less error in temp" in top


def test_a_planner_with_setpoints_starts_a_process_model_from_a_shorter_window(heater):
    plant, spec = heater.model, replace(heater.model.spec, outside=("temp_sp",))
    rows = torch.tensor([[120.0, 5, 121, 60, 30], [120.5, 5.1, 121, 61, 31]])
    start = with_setpoints(plant, spec).start(rows.reshape(1, -1)[:, :-2])
    assert plant.history > 2
    torch.testing.assert_close(start, plant.start(rows[:, [0, 1, 3, 4]].reshape(1, -1)[:, :-2]))
