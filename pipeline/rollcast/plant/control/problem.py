"""What a controller is to achieve, and the bounds within which it may act."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.limits import constant
from rollcast.data.spec import Spec
from rollcast.plant.log import Scales
from rollcast.settings.reward import RewardSettings

FAR = 1e4  # in standard units: a limit or a zone that never binds


class Bounds(NamedTuple):
    """What holds at one step, in standard units. Each has the batch first."""

    low: Any  # [B, A]; it equals `high` for an action that the law has no say in
    high: Any
    limits: Any  # [B, L], backed off
    zones: Any  # [B, T]: half the width; `FAR` for a setpoint that is dropped
    terms: Any  # [B, T + 1]: 1 for each error that counts, and then for the economic term


class ControlProblem(NamedTuple):
    """All but `scales` is in standard units."""

    scales: np.ndarray  # [2, columns]: mean and deviation of states, outside inputs and actions
    tracked: np.ndarray  # [T] numbers of states
    actions: np.ndarray  # [3, A]: the lowest, the highest and the largest move
    limited: np.ndarray  # [L] numbers of states
    limits: np.ndarray  # [2, L]: the side, which is 1 for an upper limit, and the value
    back_off: np.ndarray  # [L]: how far inside a limit to stay
    priorities: np.ndarray  # [L]: how many ranks lie below a limit's
    weights: np.ndarray  # [T]: on the errors
    zones: np.ndarray  # [T]: how far from its setpoint a state has no error

    @classmethod
    def of(
        cls,
        goal: RewardSettings,
        spec: Spec,
        scales: Scales,
        max_change: Sequence[float | None],
        back_off: np.ndarray,
    ) -> "ControlProblem":
        """`back_off` has a value for each state."""
        mean, deviation = (part[-spec.action_size :] for part in scales)
        rates = [np.inf if most is None else most for most in max_change]
        rates = np.resize(rates or np.inf, spec.action_size) / deviation
        tracked = np.array([*map(spec.states.index, goal.track)], int)
        limited = np.array([spec.states.index(limit.state) for limit in goal.bounds], int)
        side, value = np.reshape([(limit.side, limit.value) for limit in goal.bounds], (-1, 2)).T
        return cls(
            scales=np.stack(scales),
            tracked=tracked,
            actions=np.vstack([(np.transpose(spec.encoded_limits) - mean) / deviation, rates]),
            limited=limited,
            limits=np.stack([side, (value - scales.mean[limited]) / scales.deviation[limited]]),
            back_off=back_off[limited],
            priorities=np.array(goal.priorities, int),
            weights=np.array([goal.weights.get(state, 1.0) for state in goal.track]),
            zones=[goal.zones.get(state, 0.0) for state in goal.track] / scales.deviation[tracked],
        )

    def backed_off(self) -> np.ndarray:
        """[L]: the limits that a law aims to keep."""
        return StateLimits(self).backed_off(constant(self.limits[1:]))[0].double().numpy()

    def admissible_setpoints(self) -> np.ndarray:
        """[2, T]: the least and the most that the limits allow."""
        ends = StateLimits(self).tightest(constant(self.backed_off()[None]))
        return torch.cat(ends)[:, self.tracked].double().numpy()

    def nominal_bounds(self) -> Bounds:
        """With every error counted, even in a zone, so that a linear law can be tuned on them."""
        terms = np.ones(len(self.tracked) + 1)
        parts = *self.actions[:2], self.backed_off(), self.zones, terms
        return Bounds(*(part[None] for part in parts))


class StateLimits(nn.Module):
    """Arithmetic on the limits' values [B, L], which may change from one step to the next."""

    def __init__(self, problem: ControlProblem) -> None:
        super().__init__()
        side, limited = problem.limits[0], problem.limited
        self.side, self.back_off = constant(side), constant(problem.back_off)
        self.is_opposite = constant((limited == limited[:, None]) & (side != side[:, None]))
        self.columns = problem.scales.shape[1]
        self.side_on = constant(side * (limited == np.arange(self.columns)[:, None]))

    def backed_off(self, values: Tensor) -> Tensor:
        if not len(self.side):
            return values
        # Two limits that back off would cross if they were nearer to each other than that.
        gaps = self.side[:, None] * (values[:, :, None] - values[:, None])
        room = gaps.where(self.is_opposite > 0, FAR).amin(dim=2).clamp(min=0)
        return values - self.side * self.back_off.minimum(room / 2)

    def tightest(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the most that each column may be."""
        if not len(self.side):
            most = values.new_full((values.shape[0], self.columns), FAR)
            return -most, most
        least = values[:, None].where(self.side_on < 0, -FAR).amax(dim=2)
        return least, values[:, None].where(self.side_on > 0, FAR).amin(dim=2)
