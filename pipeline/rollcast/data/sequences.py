"""Rollouts as one tape of rows for recurrent models, with a flag where each run begins."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.data.timeline import Timeline


class Batch(NamedTuple):
    """Time first. A row comes with the action that led to it, and the reward on arrival."""

    row: Tensor  # [T, B, O + pixels]
    action: Tensor  # [T, B, action_size]
    reward: Tensor  # [T, B]
    goes_on: Tensor  # [T, B]: 0 where the episode terminated on this row
    is_first: Tensor  # [T, B]; action and reward mean nothing there


class Sequences:
    """A run of n transitions is n + 1 rows. A sequence may span runs, so none is too short.

    Images stay where they are, and only those of a batch are read.
    """

    def __init__(self, timeline: Timeline, device: torch.device) -> None:
        self.rollouts, self.device = timeline.rollouts, device
        opens = np.flatnonzero(timeline.before == 0)
        # The position of the transition that arrives at each row, or leaves a run's first.
        self.positions = np.insert(np.arange(len(timeline.rows)), opens, opens)
        self.is_first = np.insert(np.zeros(len(timeline.rows), bool), opens, True)
        self.rows = timeline.rows[self.positions]

    def __len__(self) -> int:
        return len(self.rows)

    def places(self, starts: np.ndarray, length: int) -> np.ndarray:
        """[length, B]. The tape is a ring, so the newest rows are drawn as often as any."""
        return (starts + np.arange(length)[:, None]) % len(self)

    def batch(self, places: np.ndarray) -> Batch:
        rollouts, rows, is_first = self.rollouts, self.rows[places], self.is_first[places]
        row = rollouts.next_observation[rows]
        row[is_first] = rollouts.observation[rows[is_first]]
        if rollouts.image is not None and rollouts.next_image is not None:
            image = rollouts.next_image[rows]
            image[is_first] = rollouts.image[rows[is_first]]
            row = np.concatenate([row, image.reshape(*rows.shape, -1)], axis=-1, dtype=np.float32)
        goes_on = (is_first | ~rollouts.terminated[rows]).astype(np.float32)
        action = rollouts.spec.encode(rollouts.action[rows])
        arrays = row, action, rollouts.reward[rows], goes_on, is_first
        return Batch(*(torch.from_numpy(array).to(self.device) for array in arrays))
