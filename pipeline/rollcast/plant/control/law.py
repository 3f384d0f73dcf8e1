"""What a control law knows, and what it is told at each step."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from rollcast.actors.base import Rng
from rollcast.actors.limits import constant
from rollcast.plant.control.problem import Bounds, ControlProblem, StateLimits
from rollcast.plant.system import StateSpace


class LawInput(NamedTuple):
    """Each has the batch first, and is in standard units."""

    state: Any  # the observer's
    reading: Any  # the states, with a bad reading bridged
    outside: Any  # [B, steps, W] from this row on; the last step stands for all later ones
    setpoint: Any  # [B, steps, T] from the next row on, likewise
    applied: Any  # the action that last reached the plant


class LawContext(NamedTuple):
    """All else that a law is told."""

    bounds: Bounds
    observation: Tensor  # in the data's units, bridged
    applied: Tensor  # likewise
    is_overridden: Tensor  # [B, A]: the action is not the one that the law last chose
    is_ignored: Tensor  # [B, A]: it has not been for a while, so the choice is only advice
    is_fresh: Tensor  # [B, 1]: the memory is zeros
    ahead: Tensor | None  # [B, steps, O]: a forecast of the observation
    rng: Rng


class Law(nn.Module, ABC):
    """A subclass takes `(problem, dynamics, **config)`, so that it can be loaded."""

    memory_size = 0
    plans = False
    min_effect = 0.1
    is_adjustable = True  # it reads its limits and zones from the bounds

    def __init__(self, problem: ControlProblem, dynamics: StateSpace, **config: Any) -> None:
        super().__init__()
        self.problem, self.dynamics, self.config = problem, dynamics, config
        self.action_deviation = constant(problem.scales[1, -problem.actions.shape[1] :])
        self.tracked, self.state_limits = problem.tracked.tolist(), StateLimits(problem)

    @abstractmethod
    def forward(self, now: LawInput, memory: Tensor, more: LawContext) -> tuple[Tensor, Tensor]:
        """The action in the data's units, and the next memory."""

    def steering(self, effects: np.ndarray) -> np.ndarray:
        """[S, A]: whether it steers each state with each action, from their relative effects."""
        return effects > self.min_effect

    def moved(self, applied: Tensor, move: Tensor) -> Tensor:
        """The action after a move in standard units. No move leaves it exactly as it is."""
        return applied + move * self.action_deviation

    def target(self, now: LawInput, bounds: Bounds, states: Tensor) -> Tensor:
        """[B, T]: the nearest point to `states` [B, S] that is in the zone and within limits."""
        setpoint, zones = now.setpoint[:, 0], bounds.zones
        least, most = (end[:, self.tracked] for end in self.state_limits.tightest(bounds.limits))
        return states[:, self.tracked].clamp(setpoint - zones, setpoint + zones).clamp(least, most)
