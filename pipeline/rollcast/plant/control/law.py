"""What a control law knows, and what it is told at each step."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.base import Rng
from rollcast.plant.system import StateSpace


class ControlProblem(NamedTuple):
    """The task. All but `scales` is in standard units."""

    scales: np.ndarray  # [2, columns]: mean and deviation of states, outside inputs and actions
    tracked: np.ndarray  # [T] numbers of states
    actions: np.ndarray  # [3, A]: the lowest, the highest and the largest move
    limited: np.ndarray  # [L] numbers of states
    limits: np.ndarray  # [2, L]: the side, which is 1 for an upper limit, and the backed-off value

    def admissible_setpoints(self) -> np.ndarray:
        """[2, T]: the least and the most that the limits allow."""
        (side, value), is_own = self.limits, self.limited == self.tracked[:, None]
        least = np.where(is_own & (side < 0), value, -np.inf).max(axis=1, initial=-np.inf)
        most = np.where(is_own & (side > 0), value, np.inf).min(axis=1, initial=np.inf)
        return np.stack([least, most])


class LawInput(NamedTuple):
    """Each has the batch first, and is in standard units."""

    state: Any  # the observer's
    reading: Any  # the states, with a bad reading bridged
    outside: Any  # [B, steps, W] from this row on; the last step stands for all later ones
    setpoint: Any  # [B, steps, T] from the next row on, likewise
    applied: Any  # the action that last reached the plant


class LawContext(NamedTuple):
    """For a law with a memory of its own."""

    observation: Tensor  # in the data's units, bridged
    applied: Tensor  # likewise
    is_overridden: Tensor  # [B, A]: the action is not the one that the law last chose
    is_fresh: Tensor  # [B, 1]: the memory is zeros
    ahead: Tensor | None  # [B, steps, O]: a forecast of the observation
    rng: Rng


class Law(nn.Module, ABC):
    """A subclass takes `(problem, dynamics, **config)`, so that it can be loaded."""

    memory_size = 0
    plans = False

    def __init__(self, problem: ControlProblem, dynamics: StateSpace, **config: Any) -> None:
        super().__init__()
        self.problem, self.dynamics, self.config = problem, dynamics, config
        self.action_deviation = constant(problem.scales[1, -problem.actions.shape[1] :])

    @abstractmethod
    def forward(self, now: LawInput, memory: Tensor, more: LawContext) -> tuple[Tensor, Tensor]:
        """The action in the data's units, and the next memory."""

    def moved(self, applied: Tensor, move: Tensor) -> Tensor:
        """The action after a move in standard units. No move leaves it exactly as it is."""
        return applied + move * self.action_deviation


def constant(values: Any) -> Tensor:
    """A buffer that the config holds already."""
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=torch.float32), persistent=False)
