"""Finds the observations that are targets: they stand still, and now and then are drawn anew."""

import numpy as np
import torch

from rollcast.data.shifts import find_shifts
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions

MAX_JUMPS = 0.1  # as a share of the transitions
MIN_JUMP = 0.5  # in the column's deviations; a coarse sensor also stands still, but creeps
MIN_VALUES = 10  # a flag that the actions switch has fewer
MIN_CORRELATION = 0.3
MAX_ROWS = 20_000


def target_columns(data: Transitions, states: int) -> list[int]:
    before, after = (
        part[:, :states].numpy(force=True) for part in (data.observation, data.next_observation)
    )
    still = [column for column in range(states) if _is_target(before[:, column], after[:, column])]
    action = data.action.numpy(force=True)
    still = [c for c in still if not _follows_actions(before[:, c], after[:, c], action)]
    shifted = {shift.column for shift in find_shifts(data, states)} if still else ()
    return [column for column in still if column not in shifted]


def _is_target(before: np.ndarray, after: np.ndarray) -> bool:
    jumps = before != after
    if jumps.mean() > MAX_JUMPS or len(np.unique(before)) < MIN_VALUES:
        return False
    return not jumps.any() or bool(
        np.median(np.abs(after - before)[jumps]) > MIN_JUMP * before.std()
    )


def _follows_actions(before: np.ndarray, after: np.ndarray, action: np.ndarray) -> bool:
    """Whether they tell most of where it jumps to, beyond what its last value does."""
    jumps = before != after
    known = np.column_stack([np.ones(jumps.sum()), before[jumps], action[jumps]]).astype(float)
    if len(known) < known.shape[1] + MIN_VALUES:
        return False

    def variance_left(rows: np.ndarray) -> float:
        missed = after[jumps] - rows @ np.linalg.lstsq(rows, after[jumps])[0]
        return missed @ missed / (len(rows) - rows.shape[1])

    return variance_left(known) < variance_left(known[:, :2]) / 2


def aimed_pairs(
    data: Transitions, reward: np.ndarray, targets: list[int], states: int
) -> list[tuple[int, int]]:
    """For each target, the state whose distance from it costs reward, if there is one."""
    if not targets:
        return []
    from scipy.stats import spearmanr  # which takes most of a second

    some = slice(None, None, 1 + len(data) // MAX_ROWS)
    rows, pairs = data.next_observation[some].numpy(force=True), []
    free = [column for column in range(states) if column not in targets]
    for target in targets if free and np.ptp(reward) else ():
        distances = np.abs(rows[:, free] - rows[:, [target]])
        costs = np.nan_to_num([-spearmanr(each, reward[some]).statistic for each in distances.T])
        if costs.max() > MIN_CORRELATION:
            pairs.append((free[costs.argmax()], target))
    return pairs


def aimed_targets(timeline: Timeline) -> list[int]:
    """The targets that the recorded reward pays for meeting, which makes them setpoints."""
    data = Transitions.of(timeline, 1, torch.device("cpu"))
    states = len(timeline.rollouts.spec.states)
    pairs = aimed_pairs(data, data.reward.numpy(), target_columns(data, states), states)
    return [target for _, target in pairs]
