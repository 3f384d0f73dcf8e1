"""States that repeat another column, and the sets with long delays that hold them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import rollcast
from plants import rollouts_of
from rollcast.data.shifts import find_shifts
from rollcast.data.targets import target_columns
from rollcast.data.transitions import Transitions
from rollcast.models.base import Draw
from support import tiny

CPU = torch.device("cpu")


def transitions(observations, action):
    rollouts = rollouts_of(observations[:-1], action[:-1, None], observations[1:])
    return rollouts, Transitions.learnable(rollouts, 1, CPU)


def stacked():
    """A reading, the same again, the one before it, and the last two actions in other units."""
    rng = np.random.default_rng(0)
    reading, action = rng.normal(size=300).cumsum(), rng.uniform(-1, 1, 300)
    past = [np.roll(reading, 1), 50 + 5 * np.roll(action, 1), 50 + 5 * np.roll(action, 2)]
    return transitions(np.column_stack([reading, reading, *past]), action)


def test_each_column_of_a_stack_is_traced_to_its_source():
    found = find_shifts(stacked()[1], 5)
    expected = [(1, 6, 1, 0), (2, 1, 1, 0), (3, 0, 5, 50), (4, 4, 1, 0)]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_one_row_that_differs_or_a_slow_state_is_no_shift():
    time = np.arange(5000)
    slow, action = np.sin(time / 900), np.cos(time)
    nearly = np.roll(action, 1) + 0.01 * (time == 4001)
    assert find_shifts(transitions(np.column_stack([slow, nearly]), action)[1], 2) == []


def test_flags_count_only_if_they_come_from_an_action():
    """The logged policy happens to walk round three cells."""
    switch = np.random.default_rng(0).integers(2, size=300).astype(float)
    seen = np.column_stack([np.eye(3)[np.arange(300) % 3], np.roll(switch, 2), np.roll(switch, 1)])
    assert [shift.column for shift in find_shifts(transitions(seen, switch)[1], 5)] == [3, 4]


def test_a_past_action_that_seldom_moves_is_no_target():
    rng = np.random.default_rng(0)
    action, target = (np.repeat(rng.uniform(-1, 1, 30), 20) for _ in range(2))
    seen = np.column_stack([np.roll(action, 1), target])
    assert target_columns(transitions(seen, action)[1], 2) == [1]


def test_a_state_that_rests_until_an_action_throws_it_is_no_target():
    rng = np.random.default_rng(0)
    action, target = rng.uniform(-1, 1, 600), np.repeat(rng.uniform(-1, 1, 30), 20)
    ball = np.roll(np.repeat(action[::20] + 0.2 * rng.normal(size=30), 20), 1)
    assert target_columns(transitions(np.column_stack([ball, target]), action)[1], 2) == [1]


@pytest.mark.parametrize("history", [1, 2])
def test_the_stored_ensemble_shifts_exactly_under_any_action(history, tmp_path):
    rollouts = stacked()[0]
    chosen = tiny({"env.id": None, "data.files": ["unused"], "model.kind": "ensemble"})
    rollcast.fit_model(replace(chosen, history=history), rollouts).save(tmp_path)
    model, data = rollcast.load_model(tmp_path), Transitions.learnable(rollouts, history, CPU)
    action, draw = 3 * data.action, Draw(torch.Generator(), sample=True)
    after = model.step(data.window, action, torch.zeros(0), draw)[1].observation
    now = data.observation
    expected = torch.stack([after[:, 0], now[:, 0], 50 + 5 * action[:, 0], now[:, 3]], dim=1)
    torch.testing.assert_close(after[:, 1:], expected, atol=1e-4, rtol=0)
