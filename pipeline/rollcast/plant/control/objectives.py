"""The setpoints and limits in service: which of them still count, and whether they are met."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.limits import constant
from rollcast.data.spec import Spec
from rollcast.plant.control.operation import Operation
from rollcast.plant.control.problem import FAR, Bounds, ControlProblem, StateLimits
from rollcast.plant.control.sensors import UNUSUAL

BREACH = 2.0  # times a reading's tolerance


class Standing(NamedTuple):
    is_astray: Tensor  # [B, S]: away from its setpoint
    is_beyond: Tensor  # [B, S]: past a limit


class Remaining(NamedTuple):
    """What is left to do without the lost readings, in standard units."""

    limits: Tensor  # [B, L], backed off
    zones: Tensor  # [B, S]
    economy: Tensor  # [B, 1]: 1 while the economic term counts
    is_held: Tensor  # [B, A]: all that the action was steering is lost or off
    is_blind: Tensor  # [B, 1]: every state is


class Objectives(nn.Module):
    """Every state has a column here. One that is not tracked has a zone without end."""

    def __init__(
        self,
        problem: ControlProblem,
        spec: Spec,
        setpoints: Sequence[float | str],
        steering: np.ndarray,
    ) -> None:
        super().__init__()
        self.count = count = len(spec.states)
        self.tracked, self.limited = problem.tracked.tolist(), problem.limited.tolist()
        sources, fixed = np.zeros((len(spec.observed), count)), np.zeros(count)
        zones = np.full(count, FAR)
        for state, setpoint, zone in zip(self.tracked, setpoints, problem.zones, strict=True):
            zones[state] = zone
            if isinstance(setpoint, str):
                sources[spec.observed.index(setpoint), state] = 1
            else:
                fixed[state] = setpoint
        self.sources, self.fixed, self.zones = constant(sources), constant(fixed), constant(zones)
        self.mean, self.deviation = map(constant, problem.scales[:, :count])
        self.state_limits, self.steering = StateLimits(problem), constant(steering)
        is_limited = np.zeros((2, count))  # from below, and from above
        is_limited[(problem.limits[0] > 0).astype(int), self.limited] = 1
        self.has_limit = constant(is_limited.max(axis=0))
        of_states = (np.eye(*sources.shape) + sources).T
        usual = UNUSUAL * (1 + (zones >= FAR) @ of_states)
        self.usual = constant(np.where(is_limited @ of_states, FAR, usual))

    def setpoints(self, observation: Tensor) -> Tensor:
        """[..., O] -> [..., S]. It is no matrix product, which a GPU might round."""
        return (observation[..., None] * self.sources).sum(dim=-2) + self.fixed

    def steers(self, states: Tensor) -> Tensor:
        """[B, S] -> [B, A]: whether an action steers any of these states."""
        return states.float() @ self.steering > 0

    def is_steered(self, actions: Tensor) -> Tensor:
        """[B, A] -> [B, S]: whether any of these actions steers a state."""
        return actions.float() @ self.steering.T > 0

    def is_unusual(self, beyond: Tensor, is_above: Tensor) -> Tensor:
        """[B, O]. A state with no setpoint may stray twice as far, and any may go to its limit."""
        return beyond > self.usual[1].where(is_above, self.usual[0])

    def standing(
        self, states: Tensor, setpoints: Tensor, operation: Operation, tolerance: Tensor
    ) -> Standing:
        limits, zones = self._limits(operation), self.zones.where(operation.off <= 0, FAR)
        states, tolerance = self._standard(states), tolerance / self.deviation
        aims = self._admissible(
            self._standard(setpoints), self.state_limits.backed_off(limits), zones
        )
        least, most = (end[:, : self.count] for end in self.state_limits.tightest(limits))
        excess = (states - most).maximum(least - states)
        return Standing((states - aims).abs() > zones + tolerance, excess > BREACH * tolerance)

    def remaining(self, is_lost: Tensor, is_known: Tensor, operation: Operation) -> Remaining:
        """`is_lost` is [B, S]. A setpoint is dropped too until it `is_known` [B, O]."""
        limits = self._limits(operation).expand(is_lost.shape[0], -1)
        if self.limited:
            limits = limits.where(~is_lost[:, self.limited], self.state_limits.side * FAR)
        is_on = (self.zones < FAR) & (operation.off <= 0)
        is_dropped = is_lost | ((~is_known).float() @ self.sources > 0)
        is_missed = (is_on & is_dropped) | ((self.has_limit > 0) & is_lost)
        is_pursued = (is_on & ~is_dropped) | ((self.has_limit > 0) & ~is_lost)
        is_blind = is_lost.all(dim=1, keepdim=True)
        return Remaining(
            self.state_limits.backed_off(limits),
            self.zones.where(is_on & ~is_dropped, FAR),
            # A saving would run on without end, with what held it back gone.
            (~is_missed.any(dim=1, keepdim=True)).float(),
            (self.steers(is_missed | (operation.off > 0)) & ~self.steers(is_pursued)) | is_blind,
            is_blind,
        )

    def aims(self, setpoints: Tensor, remaining: Remaining) -> Tensor:
        """[B, steps, S] -> [B, steps, T], in standard units and moved to within the limits."""
        standard = self._standard(setpoints).transpose(0, 1)
        aims = self._admissible(standard, remaining.limits, remaining.zones)
        return aims.transpose(0, 1)[..., self.tracked]

    def bounds(self, remaining: Remaining, low: Tensor, high: Tensor) -> Bounds:
        zones = remaining.zones[:, self.tracked]
        terms = torch.cat([(zones == 0).float(), remaining.economy], dim=1)
        return Bounds(low, high, remaining.limits, zones, terms)

    def _admissible(self, setpoints: Tensor, limits: Tensor, zones: Tensor) -> Tensor:
        least, most = (end[:, : self.count] for end in self.state_limits.tightest(limits))
        return setpoints.clamp(least - zones, most + zones)

    def _limits(self, operation: Operation) -> Tensor:
        if not self.limited:
            return operation.limits
        standard = (operation.limits - self.mean[self.limited]) / self.deviation[self.limited]
        return standard.clamp(-FAR, FAR)

    def _standard(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.deviation
