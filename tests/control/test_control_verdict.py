from contextlib import chdir
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import rollcast
from rollcast.cli.experiment import write_experiment
from rollcast.data.timeline import Timeline
from rollcast.off_policy.excitation import unknown_effects
from rollcast.off_policy.manual import moved_by_hand
from rollcast.off_policy.performance import compared_rows
from rollcast.settings.writer import render

pytestmark = pytest.mark.xdist_group("control")


def logged(process, path, setpoints, control=None):
    rng = np.random.default_rng(0)
    process.write(path, process.run(control or process.pi(), np.array(setpoints), rng))
    return path


def unknown_in(story):
    trained = Timeline(story.rollouts, story.rollouts.learnable)
    return list(unknown_effects(story.fit.judge(), trained, []))


def experiment_for(story, folder, changes=None):
    with chdir(folder):
        (folder / "params.yaml").write_text(render(story.settings(changes)))
        story.rollouts.save("out/collect")
        story.fit.save("out/model")
        lines = write_experiment(folder / "test.csv", force=True)
    return pl.read_csv(folder / "test.csv"), lines


def test_the_report_expects_what_the_plant_then_does(tank, tmp_path):
    found = tank.evaluate(tank.default())
    assert found.verdict.word == "better"
    run = tank.run(tank.default(), np.column_stack(list(tank.rollouts.setpoints.values())))
    error, travel = (found.metrics["control"][key] for key in ("error", "travel"))
    errors = np.abs(tank.rollouts.observation[:, 0] - tank.rollouts.setpoints["h1_sp"])
    assert error["h1"]["logged"] == pytest.approx(errors.mean(), rel=0.02)
    assert (
        error["h1"]["policy_low"]
        < np.abs(run.reading - run.setpoint)[:, 0].mean()
        < error["h1"]["policy_high"]
    )
    hourly = 720 * np.abs(np.diff(run.action[:, 1])).mean()
    assert travel["v2"]["policy"] == pytest.approx(hourly, rel=0.15)
    found.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.index("Mean distance of h1") < page.index("PID settings") < page.index("Forecasts")
    assert "No range was given for v1" in page
    at_end = np.isin(run.action[:, 0], tank.default().logged_ranges["v1"].astype(np.float32)).mean()
    assert found.metrics["control"]["range"]["v1"]["policy"] == pytest.approx(at_end, abs=0.01)
    assert "PID is as good" not in page and found.metrics["pid"]["h2"]["action"] == "v2"
    margins = found.metrics["margins"]["v1"]
    assert list(margins) == ["installed", "policy", "pid"] and 'id="bode"' in page
    assert all(1.5 < own["gain_worst"] < own["gain"] for own in margins.values())


def test_pid_settings_are_advised_only_if_they_clearly_win(tank, tmp_path, hasty_tuning):
    goal = {"policy.kind": "pid", "policy.max_change": [0.002, 0.002]}
    tank.evaluate(tank.policy(goal), goal).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "Retuned, and not advised" in page and ">Advised" not in page


def test_no_gains_are_given_once_a_gate_has_failed(tank, hasty_tuning, monkeypatch):
    monkeypatch.setattr("rollcast.off_policy.verdict.MIN_STRETCHES", 1000)
    goal = {"policy.kind": "pid"}
    metrics = tank.evaluate(tank.policy(goal), goal).metrics
    assert "pid" not in metrics and list(metrics["margins"]["v1"]) == ["installed", "pid"]


def test_a_policy_that_is_plainly_worse_is_called_so(tank, hasty_tuning):
    sluggish = tank.policy({"policy.max_change": [0.002, 0.002]})
    found = tank.evaluate(sluggish)
    assert (
        found.verdict.word == "worse" and found.study.recommendation == "Keep the present control"
    )


def test_less_travel_alone_is_not_better(tank, hasty_tuning):
    calm = tank.policy({"policy.max_change": [0.01, 0.01]})
    found = tank.evaluate(calm, {"reward.speed": 0.01})
    error = found.metrics["control"]["error"]["h1"]
    assert found.metrics["judged"]["gain_low"] > 0 and error["policy"] > error["logged"]
    assert (
        found.verdict.word == "cannot tell"
        and "moves the actuators less" in found.verdict.reasons[0]
    )


def test_installed_loops_that_no_design_beats_are_as_good(tank, hasty_tuning, monkeypatch):
    monkeypatch.setattr("rollcast.plant.control.tuning.MAX_LOSS", 0)
    kept = tank.policy()
    assert tank.evaluate(kept).verdict.word == "as good"
    monkeypatch.setattr("rollcast.off_policy.performance.MAX_ADVISED_MARGIN", 0)
    vague = tank.evaluate(kept).verdict
    assert vague.word == "cannot tell" and "too vaguely" in vague.reasons[1]


def test_one_loop_in_manual_counts_against_no_controller_and_excites_only_itself(tank):
    action = tank.rollouts.action.copy()
    action[500:600, 1], action[600:700, 1] = 3.0, 3.2
    rows = compared_rows(replace(tank.rollouts, action=action)).rows
    assert rows.tolist() == [*range(500), *range(700, len(action))]
    assert moved_by_hand(action, tank.rollouts.spec.actions).tolist() == [False, True]


def test_a_setpoint_that_was_never_logged_gives_no_verdict(tank, hasty_tuning):
    goal = {"reward.track": {"h1": "wanted"}, "policy.kind": "pid"}
    found = tank.evaluate(tank.policy(goal), goal)
    assert found.verdict.word == "cannot tell" and "no setpoint wanted" in found.verdict.reasons[0]
    assert "logged" not in found.metrics["control"]["error"]["h1"]
    assert found.study.outcomes == ([], []) and "something to compare" in found.study.recommendation


def test_a_plant_test_settles_a_log_without_setpoint_changes(tank, story, tmp_path, hasty_tuning):
    process = tank.process
    still = story(process, logged(process, tmp_path / "still.csv", [[12.3, 12.8]] * 1000))
    assert unknown_in(still) == ["v1", "v2"]
    limit = {"reward.limits": ["h1 <= 12.5"]}
    test, lines = experiment_for(still, tmp_path, limit)
    assert test.columns == ["seconds", "h1_sp", "h2_sp"] and "in automatic" in lines[1]
    more = logged(process, tmp_path / "more.csv", test[:, 1:])
    assert pl.read_csv(more)["h1"].is_between(10.5, 12.5 + 3 * 0.05).all()
    files = {"data.files": [str(tmp_path / "still.csv"), str(more)]}
    both = story(process, more, still.values | files)
    verdict = both.evaluate(both.default()).verdict
    assert verdict.word == "better", verdict.reasons


def test_a_plant_test_keeps_untracked_limits_and_the_logged_setpoints(reactor, tmp_path):
    process, logged = reactor.process, reactor.rollouts.setpoints["temperature_sp"]
    test, _ = experiment_for(reactor, tmp_path, {"reward.limits": ["concentration <= 0.87"]})
    setpoints = test[:, 1:].to_numpy()
    assert logged.min() <= setpoints.min() < setpoints.max() - 2 and setpoints.max() <= logged.max()
    run = process.run(process.pi(), setpoints[:400], np.random.default_rng(0))
    assert run.truth[30:, 1].max() < 0.87
    with pytest.raises(rollcast.RollcastError, match="sure to keep concentration"):
        experiment_for(reactor, tmp_path, {"reward.limits": ["concentration <= 0.5"]})


def test_without_logged_setpoints_the_test_moves_actions_within_the_limits(tank, tmp_path):
    blind = replace(tank.rollouts, setpoints={})
    own = type("Blind", (), {"settings": tank.settings, "rollouts": blind, "fit": tank.fit})
    test, lines = experiment_for(own, tmp_path, {"reward.limits": ["h1 <= 13.5"]})
    assert test.columns == ["seconds", "v1", "v2"] and "in manual" in lines[1]
    actions = iter(test[:, 1:].to_numpy())
    run = tank.process.run(
        lambda *_: next(actions), np.zeros((len(test), 2)), np.random.default_rng(0)
    )
    assert run.truth[:, 0].max() < 13.5 and np.ptp(run.truth[100:, 0]) > 1.5
    with pytest.raises(rollcast.RollcastError, match="--force"):
        write_experiment(tmp_path / "test.csv", force=False)


def test_manual_moves_excite_a_plant_and_count_against_no_controller(tank, story, tmp_path):
    process, rng, rows = tank.process, np.random.default_rng(1), iter(range(2000))
    automatic, by_hand = process.pi(), rng.uniform(2.3, 3.7, (2000, 2)).repeat(25, axis=0)

    def control(reading, setpoint):
        row = next(rows)
        return by_hand[row] if row % 200 >= 150 else automatic(reading, setpoint)

    own = story(process, logged(process, tmp_path / "log.csv", [[12.3, 12.8]] * 2000, control))
    assert not unknown_in(own)
    assert compared_rows(own.rollouts).rows.tolist() == [
        row for row in range(1999) if row % 200 < 150
    ]
    assert compared_rows(own.rollouts, first_row=1900).rows[0] == 1900
