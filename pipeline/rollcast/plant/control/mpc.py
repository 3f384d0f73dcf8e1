"""MPC by successive linearisation: one quadratic programme (QP) at each step.

The unknowns x are the action's offsets from the applied one, held over ever longer blocks of the
horizon. With the forecast y linearised along the last plan, the QP minimises

    sum |weight (y - setpoint)|^2 + sum move_weight |x_b - x_(b-1)|^2 / length_b + penalties

within the actions' ranges and rates. That is zero in a steady state at the setpoint, so there is
no offset. The penalties are on any excess over a limit, or over either edge of a zone.
"""

from functools import cached_property
from typing import Any, NamedTuple

import daqp
import numpy as np
import torch
from torch import Tensor

from rollcast.plant.control.economics import Economics
from rollcast.plant.control.law import Law, LawContext, LawInput
from rollcast.plant.control.problem import Bounds, ControlProblem
from rollcast.plant.system import StateSpace

BLOCKS, CHECKED_STEPS = 7, 16
# On a squared excess, beside a squared error. A setpoint never pulls against its own state's limit.
OWN_LIMIT_WEIGHT, LIMIT_WEIGHT = 10.0, 2000.0
RANK_FACTOR = 200.0  # from each rank to the next
NUDGE = 1e-4


class Programme(NamedTuple):
    """Minimise x hessian x / 2 + gradient x + sum (excess^2 / softness) / 2 over x [B, n].

    The excess is by how much `rows x` exceeds `bounds`. A row with no softness allows none.
    """

    hessian: np.ndarray  # [B, n, n], or [1, n, n] for the whole batch
    gradient: np.ndarray  # [B, n]
    rows: np.ndarray  # [B, m, n], likewise
    bounds: np.ndarray  # [B, m]
    softness: np.ndarray  # [m]

    def unconstrained(self) -> np.ndarray:
        if len(self.hessian) == 1:
            return -np.linalg.solve(self.hessian[0], self.gradient.T).T
        return -np.linalg.solve(self.hessian, self.gradient[..., None])[..., 0]

    def solve(self) -> np.ndarray:
        """It is NaN where the solver fails."""
        found, count = self.unconstrained(), self.gradient.shape[1]
        soft = np.flatnonzero(self.softness)
        slack = -np.eye(len(self.softness))[:, soft] * np.sqrt(self.softness[soft])
        for i in np.flatnonzero((_times(self.rows, found) > self.bounds).any(axis=1)):
            hessian, rows = np.eye(count + len(soft)), self.rows[i % len(self.rows)]
            hessian[:count, :count], rows = (
                self.hessian[i % len(self.hessian)],
                np.hstack([rows, slack]),
            )
            gradient = np.pad(self.gradient[i], (0, len(soft)))
            x, _, status, _ = daqp.solve(hessian, gradient, rows, self.bounds[i].copy())
            found[i] = x[:count] if status > 0 else np.nan
        return found


class MpcLaw(Law):
    """In a nonlinear model, it remembers its last plan."""

    plans = True

    def __init__(
        self,
        problem: ControlProblem,
        dynamics: StateSpace,
        *,
        horizon: int,
        dead_steps: int,
        move_weight: float | np.ndarray,
        economics: Any = None,
        limit_weight: float = LIMIT_WEIGHT,
    ) -> None:
        sizes = {"horizon": horizon, "dead_steps": dead_steps}
        costs = {"move_weight": move_weight, "limit_weight": limit_weight, "economics": economics}
        super().__init__(problem, dynamics, **sizes, **costs)
        self.horizon, self.economics = horizon, economics and Economics(*economics)
        self.actions = problem.actions.shape[1]
        starts = _spaced(max((horizon - dead_steps) // 2, 2), BLOCKS)
        self.block = np.searchsorted(starts, np.arange(horizon), "right") - 1
        self.lengths = np.diff(starts, prepend=-1).repeat(self.actions)
        self.size = len(self.lengths)
        self.moves = np.eye(self.size) - np.eye(self.size, k=-self.actions)
        self.move_cost = self.cost_of_moves(move_weight)
        # No action reaches the steps before these, so a limit there could only cause wild moves.
        self.checked = dead_steps + _spaced(horizon - dead_steps, CHECKED_STEPS)
        self.memory_size = 0 if dynamics.is_linear else self.size
        self.zoned = np.flatnonzero(problem.zones)
        is_own = np.isin(problem.limited, problem.tracked) & ~problem.priorities.any()
        # Lower ranks are made softer, since a stiffer limit would answer noise with wild moves.
        softest = limit_weight / RANK_FACTOR ** problem.priorities.max(initial=0)
        ranked = max(softest, min(OWN_LIMIT_WEIGHT, limit_weight)) * RANK_FACTOR**problem.priorities
        weights = np.where(is_own, OWN_LIMIT_WEIGHT, ranked)
        of_zones = np.tile(problem.weights[self.zoned] ** 2, 2)
        self.penalties = np.append(weights * problem.weights.max(initial=1) ** 2, of_zones)

    def cost_of_moves(self, weight: float | np.ndarray) -> np.ndarray:
        """With one weight for all actions, or one for each."""
        return self.moves.T @ (self.moves * (np.resize(weight, self.size) / self.lengths)[:, None])

    def forward(self, now: LawInput, memory: Tensor, more: LawContext) -> tuple[Tensor, Tensor]:
        """An ignored action is advised as if it followed. The others plan on its staying put."""
        bounds, is_ignored = more.bounds, more.is_ignored
        low, high = (now.applied.where(is_ignored, end) for end in (bounds.low, bounds.high))
        advice, plan = self.plans_for(now, memory, bounds, bounds._replace(low=low, high=high))
        move = plan[:, : self.actions]
        rest = plan - move.tile(plan.shape[1] // self.actions)
        move = advice[:, : self.actions].where(is_ignored, move)
        return self.moved(more.applied, move), rest[:, : self.memory_size]

    def plans_for(
        self, now: LawInput, memory: Tensor, first: Bounds, second: Bounds
    ) -> tuple[Tensor, Tensor]:
        arrays, last = LawInput(*map(_array, now)), memory.numpy(force=True)

        def solved(bounds: Bounds) -> Tensor:
            return torch.from_numpy(self.plan(arrays, last, Bounds(*map(_array, bounds)))).to(
                memory
            )

        plan = solved(first)
        return plan, plan if all(map(torch.equal, first, second)) else solved(second)

    def plan(self, now: LawInput, last: np.ndarray, bounds: Bounds | None = None) -> np.ndarray:
        with np.errstate(all="ignore"):
            try:
                return self.programme(now, last if self.memory_size else None, bounds).solve()
            except np.linalg.LinAlgError:  # the forecast has run away
                return np.full((len(last), self.size), np.nan)

    def programme(
        self, now: LawInput, last: np.ndarray | None = None, bounds: Bounds | None = None
    ) -> Programme:
        bounds, count = bounds or self.problem.nominal_bounds(), len(now.state)
        rows, slopes = self.predict(now, last)
        errors = rows[:, 2:, self.tracked] - rows[:, 1:-1, rows.shape[2] - len(self.tracked) :]
        # Mostly, one Hessian serves the whole batch.
        terms = bounds.terms[:1] if (bounds.terms == bounds.terms[0]).all() else bounds.terms
        squares = np.square(terms[:, :-1] * self.problem.weights)[:, None]
        effects, grams = (
            self._linear_tracking if self.dynamics.is_linear else self._tracking(slopes)
        )
        hessian = 2 * ((squares @ grams).reshape(-1, self.size, self.size) + self.move_cost)
        gradient = 2 * _times(effects, (squares * errors).reshape(count, -1))
        if self.economics:
            curvature, slope = self.economics.terms(rows, slopes)
            sizes, directions = np.linalg.eigh(curvature)  # a QP must be convex
            curvature = (directions * sizes.clip(0)[:, None]) @ directions.mT
            hessian = hessian + terms[:, -1:, None] * curvature
            gradient = gradient + terms[:, -1:] * slope
        hard, soft = self._on_actions(now, bounds), self._on_states(rows, slopes, errors, bounds)
        spans = np.diff(self.checked, prepend=self.checked[0] - 1)
        return Programme(
            hessian,
            gradient,
            np.hstack([np.broadcast_to(hard[0], (len(slopes), *hard[0].shape)), soft[0]]),
            np.hstack([hard[1], soft[1]]),
            np.append(np.zeros(len(hard[0])), 0.5 / np.outer(spans, self.penalties)),
        )

    def predict(self, now: LawInput, last: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows [B, horizon + 2, columns] from the last one on, and their slopes [B, n, ...].

        A row holds the states, the outside inputs, the action and the setpoints. They are for a
        plan of no moves, linearised along the `last`.
        """
        if self.dynamics.is_linear:
            return self._rows(now, None), self._linear_slopes
        last = np.zeros((len(now.state), self.size)) if last is None else last
        rows, slopes = self._with_slopes(now, last)
        return rows - (last[..., None, None] * slopes).sum(axis=1), slopes

    def _tracking(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors' slopes [B, n, .], and each setpoint's part of the Hessian [B, T, n * n]."""
        effects = slopes[:, :, 2:, self.tracked]
        own = np.ascontiguousarray(effects.transpose(0, 3, 1, 2))
        grams = (own @ own.mT).reshape(*own.shape[:2], self.size**2)
        return effects.reshape(len(effects), self.size, -1), grams

    @cached_property
    def _linear_tracking(self) -> tuple[np.ndarray, np.ndarray]:
        return self._tracking(self._linear_slopes)

    @cached_property
    def _held_response(self) -> np.ndarray:
        return self.dynamics.held_response(self.horizon)

    @cached_property
    def _linear_slopes(self) -> np.ndarray:
        at_rest = at_zero(self.problem, self.dynamics)
        return self._with_slopes(at_rest, np.zeros((1, self.size)))[1]

    def _with_slopes(self, now: LawInput, plan: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Nudged plans cost little more than one, since a step's time goes on calling NumPy."""
        plans = plan[:, None] + NUDGE * np.eye(1 + self.size, self.size, -1)
        each = LawInput(*(part.repeat(1 + self.size, axis=0) for part in now))
        rows = self._rows(each, plans.reshape(-1, self.size))
        rows = rows.reshape(len(plan), 1 + self.size, *rows.shape[1:])
        return rows[:, 0], (rows[:, 1:] - rows[:, :1]) / NUDGE

    def _rows(self, now: LawInput, plan: np.ndarray | None) -> np.ndarray:
        steps = np.arange(-1, self.horizon + 1)
        outside, setpoint = (
            part[:, steps.clip(0, part.shape[1] - 1)] for part in (now.outside, now.setpoint)
        )
        moves = np.zeros((len(now.state), self.size)) if plan is None else plan
        offsets = moves.reshape(len(moves), -1, self.actions)[:, self.block]
        action = now.applied[:, None] + np.hstack([0 * offsets[:, :1], offsets, offsets[:, -1:]])
        inputs = np.dstack([outside, action])[:, 1:-1].swapaxes(0, 1)
        if plan is None and now.outside.shape[1] == 1:
            held = np.column_stack([now.state, inputs[0], np.ones(len(moves))])
            predicted = np.tensordot(held, self._held_response, 1)
        else:
            predicted = self.dynamics.run(now.state, inputs).predicted.swapaxes(0, 1)
        states = np.hstack([now.reading[:, None], now.reading[:, None], predicted])
        return np.dstack([states, outside, action, setpoint])

    def _on_actions(self, now: LawInput, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """The ranges and the rates, as rows and their bounds."""
        blocks, identity = self.size // self.actions, np.eye(self.size)
        rooms = bounds.high - now.applied, now.applied - bounds.low
        rates = np.tile(self.problem.actions[2], blocks) * self.lengths
        is_slowed = np.isfinite(rates)
        moves, rates = self.moves[is_slowed], np.tile(rates[is_slowed], (len(now.applied), 1))
        return (
            np.vstack([identity, -identity, moves, -moves]),
            np.hstack([*(np.tile(room, blocks) for room in rooms), rates, rates]),
        )

    def _on_states(
        self, rows: np.ndarray, slopes: np.ndarray, errors: np.ndarray, bounds: Bounds
    ) -> tuple[np.ndarray, np.ndarray]:
        """Likewise the limits and both edges of each zone, at every checked step."""
        problem, steps = self.problem, self.checked[:, None]
        side, zoned = problem.limits[0], self.zoned
        of_zones, widths = (
            slopes[:, :, 2 + steps, problem.tracked[zoned]],
            bounds.zones[:, None, zoned],
        )
        effects = side * slopes[:, :, 2 + steps, problem.limited], of_zones, -of_zones
        room = side * (bounds.limits[:, None] - rows[:, 2 + steps, problem.limited])
        rooms = room, widths - errors[:, steps, zoned], widths + errors[:, steps, zoned]
        return (
            np.concatenate(effects, axis=-1).reshape(len(slopes), self.size, -1).mT,
            np.concatenate(rooms, axis=-1).reshape(len(rows), -1),
        )


def at_zero(problem: ControlProblem, dynamics: StateSpace) -> LawInput:
    """One situation of zeros, with no preview."""
    actions = problem.actions.shape[1]
    shapes = (dynamics.order,), (dynamics.outputs,), (1, dynamics.inputs - actions)
    return LawInput(*(np.zeros((1, *s)) for s in (*shapes, (1, len(problem.tracked)), (actions,))))


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each vector by its own matrix, or all by the same."""
    return (
        vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[..., None])[..., 0]
    )


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).astype(float)


def _spaced(steps: int, count: int) -> np.ndarray:
    """Up to `count` of the steps, from the first to the last, ever further apart."""
    return np.unique(np.geomspace(1, steps, count).round().astype(int)) - 1
