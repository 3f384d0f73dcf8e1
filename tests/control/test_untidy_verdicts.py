"""The verdict beside the truth, on drawn plants."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from untidy_plants import draw_plant

import rollcast
from rollcast.plant.identify.process.identify import ProcessFit
from rollcast.progress import Watcher
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import nest


def scores_and_truth(plant, folder):
    plant.write_log(folder / "log.csv")
    found = rollcast.learn(folder / "log.csv", plant.settings | {"model.statespace.units": 0})
    return found.scores, plant.trial(found.policy).error / plant.trial().error


def test_held_values_of_a_compressed_log_do_not_turn_a_gain_into_a_loss(tmp_path, hasty_tuning):
    scores, truth = scores_and_truth(draw_plant(1052), tmp_path)
    error = scores["control"]["error"]["pv1"]
    assert error["policy"] / error["logged"] == pytest.approx(truth, abs=0.2)
    assert scores["verdict"] != "worse"


def test_one_upset_does_not_hide_a_gain_in_every_stretch(tmp_path, hasty_tuning):
    # In manual, this integrator strays far further than it ever does in automatic.
    scores, truth = scores_and_truth(draw_plant(1061), tmp_path)
    assert scores["verdict"] == "better" and truth < 0.75


def test_a_log_that_shows_neither_the_plant_nor_its_loop_gives_no_controller(tmp_path):
    plant = draw_plant(1061, traits=["still setpoints"])
    plant.write_log(path := tmp_path / "log.csv")
    ends = pl.int_range(plant.rows).is_in([0, 900, plant.rows - 1])
    pl.read_csv(path).with_columns(pl.when(ends).then("pv1").interpolate()).write_csv(path)
    found = rollcast.learn(path, plant.settings | {"model.statespace.units": 0})
    assert "verdict" not in found.scores
    with pytest.raises(rollcast.RollcastError, match="keep those loops"):
        found.policy  # noqa: B018


def test_a_unit_of_too_many_loops_is_refused_before_any_fit(monkeypatch):
    monkeypatch.delattr("rollcast.plant.identify.process.identify.ProcessFit.__init__")
    states, actions = ([f"{name}{loop}" for loop in range(41)] for name in ("pv", "op"))
    values = np.random.default_rng(0).normal(size=(300, 82))
    frame = pl.DataFrame(values, states + actions).with_row_index("t")
    roles = {"time": "t", "states": states, "actions": actions}
    with pytest.raises(rollcast.RollcastError, match=r"40 setpoints .* would have 41 and 41"):
        rollcast.learn(frame, {"data": roles, "reward.track": dict.fromkeys(states, 0)})


def test_a_process_fit_and_a_tuning_show_their_progress(tmp_path, hasty_tuning):
    plant, reports = draw_plant(1007), []
    plant.write_log(path := tmp_path / "log.csv")
    values = {"env.id": None, "data.files": [str(path)], "data.setpoints": ["sp1"], "history": 4}
    values |= {"model.kind": "statespace", "policy.kind": "pid", "model.statespace.units": 0}
    settings, watcher = check_settings(nest(plant.settings | values)), Watcher()
    watcher.report, rollouts = reports.append, rollcast.collect(settings)
    model = rollcast.fit_model(settings, rollouts, watcher=watcher).model()
    rollcast.fit_policy(settings, rollouts, model, watcher)
    steps = {(report.label, report.done, report.total) for report in reports}
    assert {("process models", 1, 2), ("rounds of tuning", 1, 1)} <= steps


def test_a_model_in_which_the_logged_loop_would_run_away_leaves_that_loop(tmp_path, monkeypatch):
    def reversed_findings(fit, found=ProcessFit.findings):
        return replace(own := found(fit), parameters=own.parameters * [-1, 1, 1, 1, -1])

    monkeypatch.setattr(ProcessFit, "findings", reversed_findings)
    monkeypatch.setattr("rollcast.plant.identify.process.family.MAX_WINDOW_LOSS", np.inf)
    scores, truth = scores_and_truth(draw_plant(1231), tmp_path)
    assert scores["verdict"] == "cannot tell" and "would run away" in scores["verdict_reasons"]
    assert "pid" not in scores and truth < 1.05
