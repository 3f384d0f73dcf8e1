import re
from itertools import count

import pytest

import rollcast
from rollcast.cli.init import plan_project
from rollcast.progress import Progress, Watcher
from rollcast.settings.trees import nest
from rollcast.settings.writer import render
from rollcast.workflow import display
from support import learn, tiny


def test_a_line_has_the_steps_and_the_time_left_and_each_figure_once(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(display.time, "monotonic", lambda: now[0])
    shown = display.Display("online")
    fits = {"rollout/holdout_mean": 2.0, "gradient/holdout_mean": 3.0}
    rounds = [{"online/evaluation_return": -5.0}, fits, {"gradient/holdout_mean": 4.0}]
    for done, metrics in zip(count(10), rounds):  # as when resumed
        shown.show(Progress("round", done, 20, metrics, step=1000 * done))
        now[0] += 6
    assert capsys.readouterr().err.splitlines() == [
        "online: round 11/20  0:00:54 left  11,000 steps  evaluation_return -5 (at 10,000)  "
        "rollout/holdout_mean 2",
        "online: round 12/20  0:00:48 left  12,000 steps  gradient/holdout_mean 4",
    ]


def test_evaluate_reports_its_way_through_the_episodes_and_the_model(tmp_path):
    settings, watcher, seen = tiny({"model.kind": "delta"}), Watcher(), {}
    loop = learn(settings, tmp_path)
    watcher.report = lambda p: seen.setdefault(p.label, []).append(p.done / p.total)
    given = loop.buffer.rollouts, loop.trainer.model(), loop.learner.actor
    rollcast.evaluate(settings, *given, watcher)
    for label in ("steps of the episodes", "steps in the model"):
        assert seen[label] == pytest.approx([step / 30 for step in range(1, 31)])


@pytest.mark.parametrize(
    ("chosen", "every"),
    [
        ({}, "10"),
        ({"online.rounds": 3}, "1"),
        ({"online.env_steps": 50_000}, "25"),
        ({"online.rounds": 30, "online.evaluate_every": None}, "null"),
    ],
)
def test_a_new_project_records_an_evaluation_curve(chosen, every):
    written = render(plan_project([], None, nest(chosen))[0])
    assert re.search(r"evaluate_every: (\w+)", written)[1] == every
