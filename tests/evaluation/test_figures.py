from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from plants import spec_for
from rollcast.data.spec import Action
from rollcast.evaluation import figures, plant_figures
from rollcast.off_policy.rollout import Counterfactual, Run
from rollcast.storage.tables import Curves


@pytest.fixture(autouse=True)
def plotted_values(monkeypatch):
    """A figure becomes the values of its lines, by the panel's title."""

    def figure(panels, columns=1):
        drawn = {title: Figure().add_subplot() for title in panels}
        for title, draw in panels.items():
            draw(drawn[title])
        return {title: [line.get_ydata() for line in axes.lines] for title, axes in drawn.items()}

    for module in (figures, plant_figures):
        monkeypatch.setattr(module, "figure", figure)


def test_actions_are_plotted_in_the_plants_units():
    actions = Action("fan", 0, 5, (0.0, 2.0, 5.0)), Action("valve", -1, 1)
    spec = replace(spec_for(), actions=(*actions, Action("mode", -1, 3, (-1.0, 3.0))))
    values = np.array([[0, 0.25, 3], [5, -0.5, -1], [2, 0.75, 3]], np.float32)
    logged = np.vstack([spec.encode(values), np.full((1, 6), np.nan)])[:, None]
    runs = (Run(None, action[:, None], None, None) for action in (logged, logged[::-1]))
    drawn = plant_figures.actions_figure(Counterfactual(None, *runs, None), spec)
    for name, column in zip(spec.action_names, values.T, strict=True):
        expected = [*column, np.nan, np.nan], [np.nan, *column[::-1], np.nan]
        np.testing.assert_array_equal(drawn[name], expected)


@pytest.mark.parametrize(
    ("stage", "names", "shown"),
    [
        ("model", ["mine/loss", "mine/holdout_mean", "judge/holdout_mean"], {"Model: error": 1}),
        ("model", ["trial_1/holdout_mean", "rollout/holdout_mean"], {"Model: error": 1}),
        ("model", ["a/holdout_mean", "a/prior_entropy", "a/loss"], {"Model: loss": 2}),
        ("model", ["steps", "my_loss"], {"Model: my_loss": 1}),
        ("policy", ["policy/actor_loss", "policy/target_value"], {"Policy: value": 1}),
        ("policy", ["policy/best"], {"Policy: policy/best": 0}),
    ],
)
def test_any_kind_gets_its_training_curves(stage, names, shown):
    curves = Curves()
    for step in (1, 2):
        curves.add(step, {name: index for index, name in enumerate(names)})
    drawn = figures.training_figure({stage: curves})
    assert {title: lines[0][0] for title, lines in drawn.items()} == shown
