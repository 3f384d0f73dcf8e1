"""`score`, `export --model` and the report, on a project with a model of a known plant."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import rollcast
from logs import GAIN, PERIOD, for_logs, simulate, write
from rollcast.cli.main import app
from rollcast.cli.score import Monitor
from rollcast.importers.files import read_files
from rollcast.settings.writer import render


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("plant"), simulate()
    rows[150, 0] = 850
    roles = {"data.states": ["y"], "data.actions": ["u"], "data.time": "t"}
    settings = for_logs(roles | {"data.files": [str(write(rows, folder / "log.csv"))]})
    (folder / "params.yaml").write_text(render(settings))
    (folder / "dvc.yaml").touch()
    (rollouts := rollcast.collect(settings)).save(folder / "out/collect")
    rollcast.fit_model(settings, rollouts).save(folder / "out/model")
    return folder


@pytest.fixture(autouse=True)
def inside(trained, monkeypatch):
    monkeypatch.chdir(trained)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def score(rows, folder):
    result = run("score", write(rows, folder / "new.csv"), "--json")
    facts = json.loads(result.stdout)
    assert result.exit_code == (0 if facts["holds"] else 3)
    return facts


def test_a_fresh_log_passes_though_it_has_a_spike(tmp_path):
    rows = simulate(800, seed=1)
    rows[500, 0] = -999
    facts = score(rows, tmp_path)
    assert facts["holds"] and facts["rmse"]["y"]["now"]["1"] == pytest.approx(0.02, rel=0.15)
    assert [(bad["line"], bad["seconds"]) for bad in facts["bad_readings"]] == [(502, 5000)]
    assert run("score", tmp_path / "new.csv").stdout.startswith("The model still holds.")


@pytest.mark.parametrize(("factor", "first"), [(1.3, 0), (0.7, 500)])
def test_a_changed_gain_is_measured_and_dated(factor, first, tmp_path):
    rows = simulate(900, seed=2, gain=GAIN * np.where(np.arange(900) < first, 1, factor))
    rows[100:103] = np.nan  # lines are still the file's after a gap
    (change,) = score(rows, tmp_path)["changes"]
    assert (change["column"], change["kind"], change["input"]) == ("y", "gain", "u")
    assert change["factor"] == pytest.approx(factor, abs=0.04)
    assert change["line"] - 2 == change["seconds"] / PERIOD == pytest.approx(first, abs=15)
    assert f"'y', from line {change['line']} (" in run("score", tmp_path / "new.csv").stdout


def test_more_noise_and_a_frozen_sensor_are_changes_too(tmp_path):
    rows = simulate(900, seed=3)
    rows[600:, 0] += np.random.default_rng(0).normal(0, 0.06, 300)
    rows[200:240, 0] = rows[200, 0]
    grown, frozen = score(rows, tmp_path)["changes"]
    assert grown["kind"] == "error" and grown["line"] == pytest.approx(602, abs=10)
    assert grown["factor"] == pytest.approx(10**0.5, rel=0.15)
    assert (frozen["kind"], frozen["line"], frozen["rows"]) == ("frozen", 202, 40)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("t,y,u\n0,1,2\n10,1,2\n", "Give a longer log"),
        ("t,y,u\n0,1,2\n1,1,2\n2,1,2\n", "period of 1 s"),
        ("t,yy,u\n0,1,2\n10,1,2\n", "Did you mean 'yy'"),
    ],
)
def test_a_log_that_cannot_be_scored_is_refused(text, message, tmp_path):
    if text:
        (tmp_path / "new.csv").write_text(text)
    with pytest.raises(rollcast.RollcastError, match=message):
        run("score", tmp_path / "new.csv")


def test_the_exported_model_follows_the_plant(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run("export", tmp_path / "model.onnx", "--model")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = np.float32([simulate(90, seed=seed, noise=0)[30:] for seed in range(3)])
    carry = np.zeros((3, session.get_inputs()[2].shape[1]), np.float32)
    for t in range(11, 59):
        given = {"past": rows[:, :12], "inputs": rows[:, t, 1:], "carry": carry}
        states, carry = session.run(None, given)
        np.testing.assert_allclose(states[:, 0], rows[:, t + 1, 0], atol=0.03)


def test_the_report_tells_of_gains_faults_candidates_and_residuals(tmp_path):
    model, rollouts = rollcast.load_model("."), rollcast.open_rollouts(".")
    evaluation = rollcast.evaluate(rollcast.load_settings(), rollouts, model)
    evaluation.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    for words in ("Dead time (s)", "spike of 850 on line 152 of log.csv", "space of order 1"):
        assert words in page
    assert [test.passes for test in evaluation.plant.residuals] == [True, True]
    model.tested.readout[:, -1] *= 0.9
    tests = rollcast.evaluate(rollcast.load_settings(), rollouts, model).plant.residuals
    assert [test.passes for test in tests] == [False, False]


@pytest.mark.parametrize("named", [False, True])
def test_a_change_in_the_test_part_never_becomes_the_baseline(named, tmp_path):
    old, changed = write(simulate(1200), tmp_path / "old.csv"), tmp_path / "changed.csv"
    later = simulate(500, seed=1, gain=GAIN / 2)
    pl.read_csv(write(later, changed)).with_columns(pl.col("t") + 1e5).write_csv(changed)
    roles = {"data.states": ["y"], "data.actions": ["u"], "data.time": "t"}
    files = {"data.files": [str(old), str(changed)], "data.test_files": [str(changed)] * named}
    settings = for_logs(roles | files | {"model.statespace.order": None})
    rollouts = rollcast.collect(settings)
    monitor = Monitor(rollcast.fit_model(settings, rollouts).model(), rollouts)

    def holds(gain):
        path = write(simulate(600, seed=2, gain=gain), tmp_path / "new.csv")
        (log,) = read_files(replace(settings.data, files=(str(path),), test_files=()))
        return monitor.score(log)["holds"]

    # Only a model that has learned from the changed plant holds on it.
    assert (holds(GAIN), holds(GAIN / 2)) == (named, not named)
