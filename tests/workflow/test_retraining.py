"""The delivered model learns from every row, and the scores come from one that did not."""

import numpy as np
import pytest
import torch

import rollcast
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.plant.diagnostics.residuals import errors_at
from support import settings

SMALL = {"model.updates": 150, "policy.kind": "none", "history": 2}
SMALL |= {"model.statespace.order": 1, "model.statespace.units": 0}
TRACKING = {"model.kind": "statespace", "policy.kind": "pid", "reward.track": {"level": "aim"}}


def write_log(path, seed, gain=1.0, rows=400):
    rng, level = np.random.default_rng(seed), np.zeros(rows)
    valve = np.repeat(rng.uniform(-1, 1, rows), 4)[:rows]
    for t in range(1, rows):
        level[t] = 0.6 * level[t - 1] + 0.4 * gain * valve[t - 1] + 0.01 * rng.normal()
    table = np.column_stack([np.arange(rows), level, valve])
    np.savetxt(path, table, "%.5f", ",", header="t,level,valve", comments="")
    return str(path)


def project(files, changes):
    roles = {"data.time": "t", "data.states": ["level"], "data.actions": ["valve"]}
    chosen = settings(SMALL | roles | {"env.id": None, "data.files": files} | changes)
    rollouts = rollcast.collect(chosen)
    return chosen, rollouts, rollcast.fit_model(chosen, rollouts)


def is_same(model, other):
    return all(map(torch.equal, model.state_dict().values(), other.state_dict().values()))


@pytest.mark.parametrize("kind", ["statespace", "ensemble", "delta"])
def test_the_newest_rows_reach_the_delivered_model_and_never_the_tested_one(tmp_path, kind):
    old, models = write_log(tmp_path / "old.csv", 0, rows=700), []
    for gain in (1, 3):
        new = write_log(tmp_path / "new.csv", 1, gain, rows=250)
        limits = {"data.action_low": [-1], "data.action_high": [1], "model.judge": False}
        chosen, rollouts, fit = project([old, new], {"model.kind": kind} | limits)
        fit.save(tmp_path / str(gain))
        models.append(rollcast.load_model(tmp_path / str(gain)))
    assert (rollouts.split[rollouts.episode == 1] == Split.TEST).all()
    assert is_same(models[0].tested, models[1].tested)

    both = models[1], models[1].tested
    delivered, tested = (rollcast.evaluate(chosen, rollouts, model).metrics for model in both)
    assert delivered["forecast"] == tested["forecast"]
    assert delivered["free_run"] == tested["free_run"]
    newest = Timeline(rollouts, rollouts.episode == 1)
    errors = [errors_at(model, newest, newest.positions(2), 1).std() for model in both]
    assert errors[0] < 0.95 * errors[1]


def test_a_named_test_is_never_trained_on(tmp_path):
    old, models = write_log(tmp_path / "old.csv", 0), []
    for gain in (1, 3):
        new = write_log(tmp_path / "new.csv", 1, gain)
        _, rollouts, fit = project([old], {"model.kind": "delta", "data.test_files": [new]})
        models.append(fit.model())
    assert rollouts.for_delivery() is rollouts
    assert models[0].tested is models[0]
    assert is_same(*models)


def test_stored_rollouts_still_know_that_their_test_part_rejoins(tmp_path):
    _, rollouts, _ = project([write_log(tmp_path / "log.csv", 0)], {"model.kind": "delta"})
    rollouts.save(tmp_path)
    whole = rollcast.open_rollouts(tmp_path).for_delivery()
    assert whole.learnable.all()
    assert (whole.split == rollouts.split)[rollouts.learnable].all()
    assert (whole.split == Split.HOLDOUT)[~rollouts.learnable].any()


@pytest.mark.parametrize("gain", [1, 4])
def test_the_report_compares_with_what_the_older_log_gave(tmp_path, gain):
    old = write_log(tmp_path / "old.csv", 0)
    new = write_log(tmp_path / "<new>.csv", 1, gain, rows=1200)
    chosen, rollouts, fit = project([old, new], TRACKING)
    assert is_same(fit.model().earlier["former"], project([old], TRACKING)[2].model())
    policy = rollcast.fit_policy(chosen, rollouts, fit.model()).actor
    found = rollcast.evaluate(chosen, rollouts, fit.model(), policy, judge=fit.judge())
    assert found.metrics["rows"] == {"delivered": 1598, "tested": 1118, "test": 479}
    compared = found.metrics["retraining"]
    assert (compared["former_controller"] == "keep") == (gain == 1)
    if gain == 1:
        assert compared["changes"] == {}
    else:
        assert compared["changes"]["level"]["valve"]["gain"]["former"] == pytest.approx(1, abs=0.02)
        found.save(tmp_path)
        assert "What &lt;new&gt;.csv has changed" in (tmp_path / "report.html").read_text()
