"""PID loops in the standard (ISA) form, with the derivative on the reading.

    action = gain (error + integral of error / integral_time - derivative_time d reading / dt)

The integral follows the action that was really given, which is the anti-windup.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.limits import constant
from rollcast.data.spec import Spec
from rollcast.plant.control.law import Law, LawContext, LawInput
from rollcast.plant.control.problem import FAR, ControlProblem
from rollcast.plant.pid_forms import FILTER, PidLoop
from rollcast.plant.system import StateSpace


def pid_terms(gains: Any, reading: Any, setpoint: Any, filtered: Any) -> tuple[Any, Any, Any]:
    """The proportional and derivative terms, and the next filtered reading. Times are in rows."""
    gain, _, derivative_time = gains
    rate = (reading - filtered) / (1 + derivative_time / FILTER)
    return gain * (setpoint - reading), -gain * derivative_time * rate, filtered + rate


def next_integral(gains: Any, integral: Any, derivative: Any, action: Any) -> Any:
    return integral + (action - derivative - integral) / gains[1]


class Pid(Law):
    """`pairs` [2, loops] numbers the tracked states and their actions. Other actions stay put."""

    def __init__(
        self,
        problem: ControlProblem,
        dynamics: StateSpace,
        *,
        pairs: np.ndarray,
        gains: np.ndarray,
        is_installed: bool = False,
    ) -> None:
        """`is_installed` says that these are the loops that made the log, and no new tuning."""
        super().__init__(problem, dynamics, pairs=pairs, gains=gains, is_installed=is_installed)
        self.loops, self.driven = pairs.tolist()
        self.measured = problem.tracked[pairs[0]].tolist()
        self.gains, self.rate = (
            constant(gains),
            constant(problem.actions[2, pairs[1]].clip(max=FAR)),
        )
        self.to_actions = constant(np.eye(problem.actions.shape[1])[pairs[1]])
        self.memory_size = 3 * len(self.loops)

    def steering(self, effects: np.ndarray) -> np.ndarray:
        steering = np.zeros_like(effects)
        steering[self.measured, self.driven] = 1
        return steering

    def forward(self, now: LawInput, memory: Tensor, more: LawContext) -> tuple[Tensor, Tensor]:
        integral, filtered, wanted = memory.chunk(3, dim=1)
        reading, applied = now.reading[:, self.measured], now.applied[:, self.driven]
        filtered = reading.where(more.is_fresh, filtered)
        target = self.target(now, more.bounds, now.reading)[:, self.loops]
        terms = pid_terms(self.gains, reading, target, filtered)
        proportional, derivative, filtered = terms
        # So that it goes on from the applied action without a bump.
        integral = applied.where(more.is_fresh, integral)
        wanted = (applied + proportional).where(more.is_fresh, wanted)
        integral = integral + (applied - wanted) * more.is_overridden[:, self.driven]
        is_idle = (more.bounds.zones[:, self.loops] >= FAR) & (proportional == 0)
        wanted = applied.where(is_idle, proportional + derivative + integral)
        integral = (applied - derivative).where(is_idle, integral)
        low, high = (end[:, self.driven] for end in (more.bounds.low, more.bounds.high))
        move = (wanted.clamp(low, high) - applied).clamp(-self.rate, self.rate)
        integral = next_integral(self.gains, integral, derivative, applied + move)
        action = self.moved(more.applied, move @ self.to_actions)
        return action, torch.cat([integral, filtered, wanted], dim=1)


def loops_in_units(
    problem: ControlProblem, spec: Spec, pairs: np.ndarray, gains: np.ndarray
) -> tuple[PidLoop, ...]:
    """From `pairs` and `gains` as `Pid` takes them."""
    deviation, found = problem.scales[1], []
    for (loop, action), own in zip(pairs.T, gains.T, strict=True):
        state = problem.tracked[loop]
        own = own * [deviation[action - len(spec.actions)] / deviation[state], 1, 1]
        names = spec.states[state], spec.action_names[action]
        found.append(PidLoop.of(*names, own, spec.period_s or 1.0))
    return tuple(found)


def relative_gains(gains: np.ndarray) -> np.ndarray:
    """Bristol's relative gain array, for a matrix of any shape."""
    return gains * np.linalg.pinv(gains).T


def paired(gains: np.ndarray) -> np.ndarray:
    """Gains [T, A] -> [2, loops]. Relative gains near 1 are best, and negative ones worst."""
    from scipy.optimize import linear_sum_assignment

    relative = relative_gains(gains)
    return np.array(linear_sum_assignment(np.abs(relative - 1) + 1e6 * (relative <= 0)))
