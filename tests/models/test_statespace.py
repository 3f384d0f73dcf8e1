"""Identification of plants whose truth is known."""

import numpy as np
import pytest
import torch

import rollcast
from logs import DELAY, GAIN, PERIOD, POLE, as_rollouts, fitted, for_logs, simulate, write
from rollcast.plant.identify.validation import CrossValidation
from rollcast.progress import Watcher
from rollcast.storage.tensors import read_state, write_state
from rollcast.workflow.steps.model import new_trainer

AUTO = {
    "model.kind": "auto",
    "model.ensemble.width": 8,
    "model.ensemble.layers": 1,
    "model.ensemble.linear": True,
    "model.ensemble.loss_steps": [1, 2],
    "model.ensemble.scored_steps": 5,
    "model.updates": 30,
}


def response_in(metrics):
    return metrics["responses"]["obs_0"]["action_0"]


@pytest.fixture(scope="module")
def linear():
    return fitted(simulate())


def test_a_plant_with_dead_time_needs_one_state_and_its_intervals_hold_the_truth(linear):
    model, metrics = linear
    assert model.order == 1 and model.delays[0] in [(1, DELAY - 1), (1, DELAY)]  # x adds one row
    settling = DELAY + np.ceil(np.log(0.02) / np.log(POLE))
    truth = {"gain": GAIN, "dead_time": DELAY * PERIOD, "settling_time": settling * PERIOD}
    assert response_in(metrics)["time_constant"] == pytest.approx(-PERIOD / np.log(POLE), rel=0.02)
    for name, value in truth.items():
        low, high = (response_in(metrics)[f"{name}_{end}"] for end in ("low", "high"))
        assert 0.85 * value < low <= value <= high < 1.15 * value
    assert metrics["free_run"]["obs_0"]["model"] == pytest.approx(0.02, rel=0.12)
    assert 0.85 < metrics["coverage_90"] < 0.97 and not metrics["too_thin_for_bands"]


def test_its_linearisation_has_the_pole_and_the_gain(linear):
    system = linear[0].linearize(simulate(60))
    assert system.dt == PERIOD
    assert np.abs(np.linalg.eigvals(system.A)).max() == pytest.approx(POLE, abs=0.003)
    gain = system.C @ np.linalg.solve(np.eye(len(system.A)) - system.A, system.B) + system.D
    assert gain.item() == pytest.approx(GAIN, rel=0.01)


def test_it_opens_in_python_control_with_its_names_and_its_step_response(linear):
    whole, system = linear[0].linearize(simulate(60)), linear[0].to_control(simulate(60))
    assert (whole.input_names, whole.output_names) == (["action_0"], ["obs_0"])
    assert (system.input_labels, system.output_labels) == (["action_0"], ["obs_0"])
    steps = system.step_response(PERIOD * np.arange(60)).outputs
    assert steps == pytest.approx(GAIN * (1 - POLE ** (np.arange(60) - DELAY).clip(0)), abs=0.03)


def test_a_forecast_takes_any_past_and_runs_long(linear):
    rows = simulate(32_000, seed=1, noise=0)
    rows[100, 0] = np.nan  # a gap that lies before the window only shortens the past
    for first in (0, 50, 1950, 1988):
        steps = 200 if first else 30_000
        forecast = linear[0].forecast(rows[first:2000], rows[2000 : 2000 + steps, 1:])
        np.testing.assert_allclose(forecast.mean[:, 0], rows[2000 : 2000 + steps, 0], atol=0.03)
        assert forecast.std[-100:].mean() == pytest.approx(0.02, rel=0.3)
    assert np.isfinite(linear[0].forecast(rows[:150], rows[150:160, 1:]).mean).all()


@pytest.mark.parametrize("kind", ["statespace", "ensemble"])
def test_rows_cut_from_an_own_row_log_line_up(kind, tmp_path):
    rows = simulate(400, pole=0.5, delay=0, noise=0)
    rows[:, 1] = np.roll(rows[:, 1], 1)
    data = {"files": [str(write(rows, tmp_path / "log.csv"))], "acts_on": "own_row"}
    data |= {"states": ["y"], "actions": ["u"]}
    changes = {f"data.{key}": value for key, value in data.items()} | {"history": 2}
    changes |= {"model.kind": kind, "model.ensemble.linear": True, "model.updates": 20}
    settings = for_logs(changes | {"model.ensemble.loss_steps": [0]})
    rollcast.fit_model(settings, rollcast.collect(settings)).model().save(tmp_path)
    forecast = rollcast.load_model(tmp_path).forecast(rows[:300], rows[300:, 1:])
    np.testing.assert_allclose(forecast.mean[:, 0], rows[300:, 0], atol=2e-3)


def test_feedback_is_noticed_and_does_not_bias_the_gain(monkeypatch):
    rows = simulate(3000, delay=1, drift=0.05, control=lambda step, y: 1.5 * (0.3 * step - y))
    model, metrics = fitted(rows)
    assert model.selection["loss"] == "prediction"
    assert response_in(metrics)["gain"] == pytest.approx(GAIN, rel=0.2)
    monkeypatch.setattr("rollcast.plant.identify.arx.MIN_FEEDBACK", np.inf)
    assert response_in(fitted(rows)[1])["gain"] < 0.8 * GAIN  # by the simulation error


@pytest.mark.parametrize("pole", [1.0, 1.08])
def test_an_integrating_or_unstable_plant_gets_its_pole(pole):
    rows = simulate(pole=pole, delay=0, drift=0.005, control=lambda step, y: 1.5 * (step - y))
    model, metrics = fitted(rows, AUTO)
    poles = np.linalg.eigvals(model.linearize(rows).A)
    assert np.abs(poles).max() == pytest.approx(pole, abs=0.005)
    assert "gain" not in response_in(metrics) or abs(response_in(metrics)["gain"]) > 50
    assert max(metrics["forecast"]["obs_0"][name]["50"] for name in ("arx", "arx_best")) < 10


def test_a_bent_plant_with_a_saturating_sensor_gets_a_network():
    rows = simulate(1200, delay=0, bend=lambda u: u + u**2).clip(max=102)
    model, metrics = fitted(rows, AUTO | {"model.statespace.units": None, "model.updates": 200})
    assert metrics["chosen_model"].startswith("neural")
    errors = metrics["free_run"]["obs_0"]
    assert errors["model"] < 0.035 < errors["arx_best"] / 5
    assert model.forecast(rows[:50], np.ones((80, 1))).mean.max() == pytest.approx(102)


def test_a_chosen_arx_model_is_the_baseline_itself():
    rows = simulate(360, delay=0)
    rows[:, 0] += simulate(360, delay=0, pole=-0.5, gain=8)[:, 0]  # too much for one state
    metrics = fitted(rows, AUTO)[1]
    assert metrics["chosen_model"] == f"ARX({metrics['arx_best_order']})"
    errors = metrics["forecast"]["obs_0"]
    assert errors["model"] == pytest.approx(errors["arx_best"], rel=1e-3)


def test_a_stated_sign_holds_against_the_data():
    rows, signs = simulate(600, gain=-0.05, noise=0.1), {"obs_0": {"action_0": "positive"}}
    assert response_in(fitted(rows, AUTO)[1])["gain"] < 0
    model, metrics = fitted(rows, AUTO | {"model.statespace.signs": signs, "model.updates": 200})
    assert response_in(metrics)["gain"] > 0
    assert any(candidate["has_wrong_sign"] for candidate in model.selection["candidates"])
    with pytest.raises(rollcast.RollcastError, match=r"no input 'action_1'\. Did you mean"):
        fitted(rows, {"model.statespace.signs": {"obs_0": {"action_1": "positive"}}})


@pytest.mark.parametrize("changes", [{}, AUTO], ids=["statespace", "auto"])
def test_spikes_and_a_frozen_sensor_do_not_spoil_the_fit(changes, caplog):
    rows = simulate(900)
    clean = fitted(rows, changes)[1]["forecast"]["obs_0"]["model"]
    rows[150, 0], rows[300:302, 0], rows[400:460, 0] = 850, -999, rows[400, 0]
    assert fitted(rows, changes)[1]["forecast"]["obs_0"]["model"] == pytest.approx(clean, rel=0.15)
    assert "'obs_0' has a spike in row 151 of episode 1, 1,500 s after" in caplog.text
    assert "is frozen in rows 401 to 460" in caplog.text


def test_the_ensemble_wins_on_a_bent_plant_and_reads_the_newest_rows_of_its_window(tmp_path):
    rows = simulate(1000, pole=0.5, delay=0, noise=0.002, bend=np.abs)
    changes = {"history": 6, "model.judge": True, "model.updates": 200}
    changes |= {"model.learning_rate": 0.01, "model.batch": 32, "model.ensemble.loss_steps": [1]}
    fit = rollcast.fit_model(for_logs(AUTO | changes), as_rollouts(rows))
    assert fit.model().selection["chosen"] == "ensemble of networks"
    fit.save(tmp_path)
    for model in (rollcast.load_model(tmp_path), fit.judge()):
        means = [
            model.forecast(rows[:6] + (np.arange(6) == changed)[:, None], [1, 0]).mean
            for changed in (None, 2, 3)
        ]
        assert model.history == 6
        assert (means[0] == means[1]).all() and (means[0] != means[2]).all()


@pytest.mark.parametrize("winner", ["linear", "ensemble"])
def test_the_choice_and_the_judge_resume_from_any_report(winner, tmp_path, monkeypatch):
    def preferred(scores):
        return next(candidate for candidate in scores if candidate.family == winner)

    # Two updates would never win, and more would make too many reports to resume from.
    monkeypatch.setattr("rollcast.plant.identify.trainer.choose", preferred)
    monkeypatch.setattr(CrossValidation, "is_nonlinear", winner == "ensemble")
    monkeypatch.setattr("rollcast.plant.identify.ensembles.HOPELESS", np.inf)
    log = as_rollouts(simulate(120, delay=0))
    settings = for_logs(AUTO | {"history": 2, "model.judge": True, "model.updates": 2})

    class Saver(Watcher):
        def follow(self, reports, work, limit=0):
            for number, _ in enumerate(reports):
                write_state(tmp_path / str(number), "trainer", work.state_dict())

    straight = rollcast.fit_model(settings, log, None, Saver())
    assert straight.trainer.winner.family == winner
    count = len(list(tmp_path.iterdir()))
    for number in range(count - 1, -1, -3):
        trainer = new_trainer(settings, log.spec)
        trainer.load_state_dict(read_state(tmp_path / str(number), "trainer"))
        rollcast.fit_model(settings, log, trainer=trainer)
        for part in ("model", "judge"):
            states = (getattr(each, part)().state_dict() for each in (trainer, straight))
            torch.testing.assert_close(*states, rtol=0, atol=0)
    log.next_observation[84:] *= 9  # the test part
    again = rollcast.fit_model(settings, log).model().state_dict()
    torch.testing.assert_close(again, straight.model().state_dict(), rtol=0, atol=0)
