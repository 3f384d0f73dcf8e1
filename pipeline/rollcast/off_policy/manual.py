"""Finds where a log's loops were in manual, from how their actions rest."""

from collections.abc import Sequence

import numpy as np

from rollcast.data.spec import Action

MANUAL_ROWS, MIN_AUTOMATIC = 20, 300


def manual_rows(values: np.ndarray, actions: Sequence[Action]) -> np.ndarray:
    """[N]: where `values` [N, A] all rest inside their ranges, if a controller moves them else."""
    moves = np.append(True, np.diff(values, axis=0).any(axis=1))
    still = np.cumsum(moves) - 1
    low, high = np.transpose([(action.low, action.high) for action in actions])
    is_free = ((values > low) & (values < high)).any(axis=1)
    is_manual = (np.bincount(still)[still] >= MANUAL_ROWS) & is_free
    return is_manual & ((~is_manual).sum() >= MIN_AUTOMATIC and moves[~is_manual].mean() > 0.5)


def manual_loops(values: np.ndarray, actions: Sequence[Action]) -> np.ndarray:
    """[N, A]: the same for each action alone."""
    return np.column_stack([manual_rows(values[:, [i]], [own]) for i, own in enumerate(actions)])


def automatic_rows(values: np.ndarray, actions: Sequence[Action]) -> np.ndarray:
    """[N]: where no loop is in manual. If that is rare, where some loop is not."""
    is_automatic = manual_loops(values, actions).sum(axis=1) == 0
    return is_automatic if is_automatic.sum() >= MIN_AUTOMATIC else ~manual_rows(values, actions)


def moved_by_hand(values: np.ndarray, actions: Sequence[Action]) -> np.ndarray:
    """[A]: whether an action ever went from one rest in manual to another."""
    is_manual = manual_loops(values, actions)
    return (is_manual[1:] & is_manual[:-1] & (np.diff(values, axis=0) != 0)).any(axis=0)
