"""Rollouts as tensors, moved to the device once."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Transitions:
    """The N transitions of a timeline that have a full window, in its order."""

    window: Tensor  # [N, window_size]
    action: Tensor  # [N, action_size]
    reward: Tensor  # [N]
    next_observation: Tensor  # [N, O]
    terminated: Tensor  # [N], 1.0 or 0.0
    after: Tensor  # [N]: how many of the next transitions continue this one
    rows: np.ndarray  # [N]: where each stands in the rollouts

    @classmethod
    def of(
        cls, timeline: Timeline, history: int, device: torch.device, padded: bool = False
    ) -> "Transitions":
        """`padded` also takes the first rows of each run, with their windows filled up."""
        return cls.at(timeline, timeline.positions(1 if padded else history), history, device)

    @classmethod
    def at(
        cls, timeline: Timeline, positions: np.ndarray, history: int, device: torch.device
    ) -> "Transitions":
        """Only these. `after` still counts the timeline's rows."""
        rollouts, rows = timeline.rollouts, timeline.rows[positions]
        arrays = {
            "window": timeline.windows(positions, history),
            "action": timeline.actions(positions),
            "reward": rollouts.reward[rows],
            "next_observation": rollouts.next_observation[rows],
            "terminated": rollouts.terminated[rows].astype(np.float32),
            "after": timeline.after[positions],
        }
        return cls(rows=rows, **{k: torch.from_numpy(v).to(device) for k, v in arrays.items()})

    @classmethod
    def learnable(
        cls, rollouts: Rollouts, history: int, device: torch.device, minimum: int = 1
    ) -> "Transitions":
        """All but the test part. It is an error if there are fewer than `minimum`."""
        timeline = Timeline(rollouts, rollouts.learnable)
        timeline.require_positions(history, minimum)
        return cls.of(timeline, history, device)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def observation(self) -> Tensor:
        return newest(self.window, self.next_observation.shape[-1])

    def with_columns(self, columns: list[int]) -> "Transitions":
        """Only those of each observation, and no rows before the present one."""
        now, then = self.observation[:, columns], self.next_observation[:, columns]
        return replace(self, window=now, next_observation=then)

    def draw(self, count: int, rng: torch.Generator) -> Tensor:
        rows = torch.randint(len(self), (count,), generator=rng, device=rng.device)
        return rows.to(self.window.device)


def newest(window: Tensor, observed: int) -> Tensor:
    """The current observation of a window."""
    return window if window.shape[-1] == observed else window[..., -observed:]


def slide(window: Tensor, action: Tensor, next_observation: Tensor) -> Tensor:
    """The window one step later."""
    if window.shape[-1] == next_observation.shape[-1]:
        return next_observation
    oldest = action.shape[-1] + next_observation.shape[-1]
    return torch.cat([window[..., oldest:], action, next_observation], dim=-1)
