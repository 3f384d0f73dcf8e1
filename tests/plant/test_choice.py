"""The rule that chooses a model, the score that it is given, and which families are tried."""

from types import SimpleNamespace

import numpy as np
import pytest

import rollcast
from logs import as_rollouts, for_logs, simulate
from rollcast.plant.identify import search
from rollcast.plant.identify.choice import TIE, Candidate, choose
from rollcast.plant.identify.process.family import ProcessModels
from rollcast.plant.identify.state_spaces import ArxModels
from rollcast.plant.identify.validation import CrossValidation
from rollcast.plant.log import PlantLog

HARD_FOLDS = np.array([0.0, 2, -1, 5, 1])


def under_control(step, y):
    return 1.5 * (0.3 * step - y)


def with_arx(rows):
    validation = CrossValidation(PlantLog(as_rollouts(rows)), 8)
    for fold in validation.folds:
        forecast = validation.arx.forecast(8, fold, validation.steps)
        validation.enter(Candidate("arx", 8), fold, forecast)
    return validation


def tried(changes):
    settings = for_logs({"model.updates": 16} | changes)
    model = rollcast.fit_model(settings, as_rollouts(simulate(400, delay=0))).model()
    return {candidate["name"][:3] for candidate in model.selection["candidates"]}


@pytest.mark.parametrize(
    ("gains", "winner"),
    [([2 * TIE] * 5, "complex"), ([TIE / 2] * 5, "simple"), ([0, 0, 20 * TIE, 0, 0], "simple")],
    ids=["steady", "a tie", "one lucky fold"],
)
def test_only_a_steady_gain_beats_a_simpler_model_however_the_folds_differ(gains, winner):
    errors = {"simple": HARD_FOLDS, "complex": HARD_FOLDS - gains}
    assert choose({name: dict(enumerate(e[:, None])) for name, e in errors.items()}) == winner


@pytest.mark.parametrize("control", [lambda step, y: step, under_control], ids=["open", "closed"])
@pytest.mark.parametrize("is_bent", [False, True])
def test_a_bend_is_found_and_a_drift_is_not_taken_for_one(control, is_bent):
    bend = (lambda u: u + 2 * np.maximum(u, 0)) if is_bent else (lambda u: u)
    validation = with_arx(simulate(4000, delay=0, drift=0.03, control=control, bend=bend))
    assert validation.steps == (1 if control is under_control else 50)
    assert validation.may_be_nonlinear == is_bent


@pytest.mark.parametrize(("noise", "friction", "steps"), [(0, 0.2, 50), (0, 0, 1), (0.02, 0.2, 1)])
def test_under_feedback_only_a_clean_nonlinear_log_is_scored_far_ahead(noise, friction, steps):
    rng, speed, rows = np.random.default_rng(0), 0.0, []
    for wanted in np.sin(np.arange(3000) / 40) + 0.5 * np.sin(np.arange(3000) / 17):
        reading = speed + (noise + 1e-4) * rng.normal()
        rows.append([reading, force := 20 * (wanted - reading)])
        speed += 0.01 * (force - speed - friction * np.sign(speed)) + 1e-4 * rng.normal()
    assert with_arx(np.array(rows)).steps == steps


def test_a_decisive_family_spares_the_others(monkeypatch):
    def decisive(*given, usual=ArxModels.search):
        return (yield from usual(*given))._replace(is_decisive=True)

    assert tried({"model.kind": "auto"}) == {"ARX", "lin"}
    monkeypatch.setattr(ArxModels, "search", decisive)
    assert tried({"model.kind": "auto"}) == {"ARX"}


def test_arx_stands_in_where_every_state_space_model_has_too_many_parameters(monkeypatch):
    monkeypatch.setattr(search, "MAX_LINEAR_PARAMETERS", 5)
    assert tried({"model.statespace.order": None}) == {"pro"}
    monkeypatch.setattr(ProcessModels, "search", lambda *given: iter(()))
    assert tried({"model.statespace.order": None}) == {"ARX"}
    assert tried({"model.statespace.order": 1}) == {"lin"}


@pytest.mark.parametrize(("error", "wins"), [(0.0, True), (0.05, False)])
def test_under_feedback_a_network_must_also_beat_arx_far_ahead(error, wins):
    validation = with_arx(simulate(2000, delay=0, drift=0.03, control=under_control))
    timeline = validation.record.timeline

    def member_runs(windows, actions, outside):
        """Better than ARX one step ahead, and then ever further off."""
        runs = [timeline.truth(validation.record.held_out(f), len(actions)) for f in range(5)]
        return [run + 0.02 + error * np.arange(len(run))[:, None, None] for run in runs]

    assert validation.wins_far_ahead(SimpleNamespace(member_runs=member_runs)) == wins
