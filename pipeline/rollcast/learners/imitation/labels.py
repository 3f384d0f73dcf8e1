"""Windows with the teacher's action, and which of them judge the training."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split, holdout_split
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions

WINDOWS_PER_STRETCH = 50


class Labels(NamedTuple):
    window: Tensor
    action: Tensor  # encoded
    is_held: Tensor

    def take(self, rows: Tensor | slice) -> "Labels":
        return Labels(*(field[rows] for field in self))

    def joined(self, newer: "Labels") -> "Labels":
        return Labels(*(torch.cat([a.to(b), b]) for a, b in zip(self, newer, strict=True)))


def held_rows(rollouts: Rollouts, history: int, share: float) -> np.ndarray:
    """Whole episodes, or long stretches of them, since neighbouring windows overlap."""
    stretch = rollouts.episode + rollouts.step // (WINDOWS_PER_STRETCH * max(history, 4))
    return holdout_split(stretch, share, 1) == Split.HOLDOUT


def recorded_labels(
    rollouts: Rollouts, wanted: np.ndarray, history: int, share: float, device: torch.device
) -> Labels:
    """The rows of the mask `wanted`, oldest first, without windows that span both parts."""
    is_held = held_rows(rollouts, history, share)
    timelines = (Timeline(rollouts, rollouts.learnable & part) for part in (~is_held, is_held))
    train, holdout = (Transitions.of(timeline, history, device) for timeline in timelines)
    rows = np.concatenate([train.rows, holdout.rows])
    labels = Labels(
        torch.cat([train.window, holdout.window]),
        torch.cat([train.action, holdout.action]),
        torch.from_numpy(is_held[rows]).to(device),
    )
    order = np.argsort(rows)
    return labels.take(torch.from_numpy(order[wanted[rows[order]]]))
