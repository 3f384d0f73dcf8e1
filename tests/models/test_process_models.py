"""Untidy logs of plants whose truth is known, from the file to the verdict."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from untidy_plants import PERIOD, draw_plant

import rollcast
from logs import simulate
from rollcast.cli.score import Monitor
from rollcast.plant.identify.process.identify import ProcessFit
from rollcast.plant.identify.process.search import without_instant_lags
from rollcast.plant.identify.process.transfer import DELAY, INERTIA
from rollcast.plant.identify.process.uncertainty import uncertainty
from rollcast.plant.log import PlantLog

ROLES = {"data.time": "t", "data.states": ["y"], "model.kind": "statespace"}
LINEAR = {"model.statespace.units": 0, "model.judge": False}


def learned(columns, settings=None):
    actions = {"data.actions": [name for name in columns if name not in ("y", "sp")]}
    frame = pl.DataFrame({"t": np.arange(len(columns["y"]))} | columns)
    return rollcast.learn(frame, ROLES | LINEAR | actions | (settings or {}))


def on_drawn(number, traits, folder, settings):
    plant = draw_plant(number, loops=1, traits=traits)
    plant.write_log(folder / "log.csv")
    return plant, rollcast.learn(folder / "log.csv", plant.settings | settings)


def holds(response, name, truth):
    return response[f"{name}_low"] <= truth <= response[f"{name}_high"]


def holds_present_gain(found, plant):
    response, (coupling,) = found.scores["responses"]["pv1"]["op1"], plant.couplings
    name, unit = ("ramp_rate", PERIOD) if coupling.form == "integrating" else ("gain", 1)
    return holds(response, name, plant.present_gain(coupling) / unit)


def test_a_dead_time_far_beyond_the_history_is_found():
    y, u = simulate(delay=60, noise=0.1).T
    scores = learned({"y": y, "u": u}, {"history": 4, "policy.kind": "none"}).scores
    response = scores["responses"]["y"]["u"]
    assert holds(response, "gain", 2) and holds(response, "dead_time", 60)
    assert scores["forecast"]["y"]["model"]["20"] == pytest.approx(0.1, rel=0.15)


def test_inputs_that_never_moved_or_moved_together_get_no_gain_and_are_not_moved(caplog):
    y, u = simulate(600).T
    found = learned({"y": y, "fuel": u, "air": u / 2, "fan": 0 * u}, {"reward.track": {"y": 101}})
    assert found.scores["responses"]["y"] == {"fuel": {}, "air": {}, "fan": {}}
    assert "No gain can be given for fan, since it never moved." in caplog.text
    assert found.scores["unknown_inputs"] == {
        "fuel": "it only moved together with air",
        "air": "it only moved together with fuel",
        "fan": "it never moved",
    }
    action = found.policy.act({"y": 99}, applied=[0.2, 0.1, 0])[0]
    assert action == pytest.approx([0.2, 0.1, 0], abs=1e-4) and "pid" not in found.scores


def test_a_heading_takes_the_short_way_round():
    rng, rudder = np.random.default_rng(0), 10 * simulate(900)[:, 1]
    heading = 350 + np.append(0, 0.3 * rudder[:-1]).cumsum() + 0.2 * rng.normal(size=900)
    found = learned({"y": heading % 360, "u": rudder}, {"reward.track": {"y": 10}})
    assert found.scores["responses"]["y"]["u"]["ramp_rate"] == pytest.approx(0.3, rel=0.01)
    assert found.scores["free_run"]["y"]["model"] < 0.4
    heading, carry, action = 350.0, None, 0.0
    for _ in range(100):
        action, carry = found.policy.act({"y": heading % 360}, carry, applied=np.ravel(action))
        heading += 0.3 * np.ravel(action)[0]
    assert heading == pytest.approx(370, abs=1)


def test_a_changed_plant_gets_its_present_gain_and_a_better_controller(tmp_path):
    plant, found = on_drawn(1026, ["sudden change"], tmp_path, {})
    assert holds_present_gain(found, plant)
    change = found.scores["plant_changes"]["pv1 from op1"]
    assert change["first_row"] == pytest.approx(plant.onset * plant.rows, abs=plant.held_rows)
    assert found.scores["verdict"] == "better"
    assert plant.trial(found.policy).error < 0.9 * plant.trial().error


def test_a_daily_cycle_is_not_put_down_to_the_sunshine():
    rng, (y, u) = np.random.default_rng(0), simulate(2000, noise=0.05).T
    hour = np.arange(2000) / 4 % 24
    sun = np.sin((hour - 6) * np.pi / 12).clip(0) * rng.uniform(0.7, 1, 21).repeat(96)[:2000]
    cooking = 1.5 * np.exp(-(((hour - 19) / 3) ** 2))
    columns = {"t": 900 * np.arange(2000), "y": y + cooking, "u": u, "sun": sun}
    roles = {"data.actions": ["u"], "data.outside": ["sun"], "policy.kind": "none"}
    rollouts = rollcast.learn(pl.DataFrame(columns), ROLES | LINEAR | roles).rollouts
    log = PlantLog.whole(rollouts)
    (fit,) = ProcessFit(log, log.record(history=4)).fits
    assert [term.column for term in fit.terms] == [1]


@pytest.mark.parametrize("number", [1047, 2025])
def test_a_valve_that_sticks_is_measured(number, tmp_path):
    plant, found = on_drawn(number, ["stiction"], tmp_path, {"policy.kind": "none"} | LINEAR)
    assert found.scores["stiction"]["op1"]["band"] == pytest.approx(plant.stiction[0, 0], rel=0.1)


def test_no_model_wins_by_foretelling_held_values(tmp_path):
    plant, found = on_drawn(
        2207, ["batches", "deadband"], tmp_path, {"policy.kind": "none"} | LINEAR
    )
    assert found.scores["chosen_model"] == "process model"
    assert holds_present_gain(found, plant)


def test_a_log_that_shows_nothing_keeps_the_installed_loop(tmp_path):
    plant, found = on_drawn(1027, ["still setpoints"], tmp_path, {"model.statespace.units": 0})
    assert found.scores["verdict"] == "cannot tell" and "pid" not in found.scores
    assert "nothing better than the PID loops" in found.scores["verdict_reasons"]
    assert plant.trial(found.policy).error == pytest.approx(plant.trial().error, rel=0.05)


def test_a_short_log_from_a_cold_start_is_forecast_no_worse_than_by_arx(public_data):
    roles = {"time": "Time (sec)", "actions": [f"Heater {n} (%)" for n in (1, 2)]}
    roles["states"] = [f"Temperature {n} (degC)" for n in (1, 2)]
    settings = {"data": roles, "policy.kind": "none", "model.judge": False}
    scores = rollcast.learn(public_data / "tclab/data.txt", settings).scores
    for errors in scores["forecast"].values():
        assert errors["model"]["20"] < 1.2 * errors["arx_best"]["20"]


@pytest.mark.parametrize(("number", "loop"), [(1225, 2), (1237, 0)])
def test_a_loop_read_backwards_does_not_pass_for_a_plant_with_no_dead_time(number, loop, tmp_path):
    plant = draw_plant(number)
    plant.write_log(path := tmp_path / "log.csv")
    own = {"time": "t", "states": [f"pv{loop + 1}"], "actions": [f"op{loop + 1}"]}
    found = rollcast.learn(path, {"data": own, "policy.kind": "none"} | LINEAR)
    response = found.scores["responses"][own["states"][0]][own["actions"][0]]
    assert response.get("ramp_rate", response.get("gain")) * plant.couplings[loop].gain > 0
    assert holds(response, "dead_time", PERIOD * plant.couplings[loop].delay)


def test_an_instant_second_lag_leaves_the_dead_time_certain():
    y, u = simulate(delay=20, noise=0.1).T
    log = PlantLog.whole(learned({"y": y, "u": u}, {"policy.kind": "none"}).rollouts)
    (fit,) = ProcessFit(log, log.record(history=4)).fits
    fit = replace(fit, terms=[fit.terms[0].freed({INERTIA: 1e-3})])
    covariance = uncertainty(without_instant_lags(fit), [0]).covariance
    assert covariance[DELAY, DELAY] < 1 < uncertainty(fit, [0]).covariance[DELAY, DELAY]


def test_the_rows_from_before_a_lesser_inputs_change_leave_the_baseline():
    (y, u), (lesser, v) = simulate(1600).T, simulate(1600, seed=1, noise=0).T
    lesser = (lesser - lesser.mean()) * np.where(np.arange(1600) < 1000, 0.6, 0.3)
    found = learned({"y": y + lesser, "u": u, "v": v}, {"policy.kind": "none"})
    assert found.model.findings.first_row == pytest.approx(1000, abs=30)
    baseline = Monitor(found.model, found.rollouts).baseline
    assert np.sqrt(baseline.mean_squares(1)[0]) * (y + lesser).std() < 0.04


def test_no_controller_rests_on_a_model_of_the_historians_straight_lines(tmp_path):
    plant = draw_plant(380)  # a level of which the historian stored 29 values
    plant.write_log(tmp_path / "log.csv")
    found = rollcast.learn(tmp_path / "log.csv", plant.settings)
    with pytest.raises(rollcast.RollcastError, match=r"only every 253 rows.* keep those loops"):
        _ = found.policy
    assert "only every 253 rows" in Path(found, "out/evaluate/report.html").read_text()
