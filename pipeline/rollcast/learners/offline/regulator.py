"""A linear-quadratic regulator (LQR), for a set whose observations hold targets."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.linalg import solve_discrete_are

from rollcast.actors.linear import LinearActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.targets import aimed_pairs, target_columns
from rollcast.data.transitions import Transitions, slide
from rollcast.learners.base import Learner
from rollcast.models.base import WorldModel
from rollcast.progress import Progress

DISCOUNT = 0.999  # so that a mode which no action reaches leaves the cost finite


def tracking_gains(
    step: np.ndarray, errors: np.ndarray, is_target: np.ndarray, effort: float
) -> np.ndarray:
    """For x' = [x, u, 1] step, the law u = [x, 1] gains with the least sum of

        |[x, 1] errors|^2 + effort |u - the steady action|^2.

    The targets among x stay as they are, and set the steady state.
    """
    size, free = len(is_target), np.flatnonzero(~is_target)
    given = np.append(np.flatnonzero(is_target), len(step) - 1)
    a, b, c = step[np.ix_(free, free)], step[size:-1, free], errors[free]
    # A row for each target and for the constant: the steady x and u that one unit of it asks for.
    unknown = np.block([[a - np.eye(len(a)), c], [b, np.zeros((len(b), c.shape[1]))]])
    known = np.hstack([step[np.ix_(given, free)], errors[np.append(is_target, True)]])
    steady_state, steady_action = np.hsplit(-known @ np.linalg.pinv(unknown), [len(a)])
    a, b, weight = DISCOUNT * a, DISCOUNT * b, effort * np.eye(len(b))
    value = solve_discrete_are(a.T, b.T, c @ c.T + 1e-12 * np.eye(len(a)), weight)
    feedback = -np.linalg.solve(weight + b @ value @ b.T, b @ value @ a.T).T
    gains = np.zeros((size + 1, len(b)))
    gains[free], gains[np.append(is_target, True)] = (
        feedback,
        steady_action - steady_state @ feedback,
    )
    return gains


class TrackingProblem(NamedTuple):
    """The arguments of `tracking_gains`, for a standardised window and actions from -1 to 1."""

    step: np.ndarray
    errors: np.ndarray
    is_target: np.ndarray


@dataclass(eq=False, repr=False)
class Regulator(Learner):
    """It designs in a least-squares model of the window. Without targets, it has no law.

    Regulators that differ only in their effort can share their `problems`.
    """

    effort: float = field(kw_only=True)
    problems: MutableMapping[Rollouts, TrackingProblem | None] = field(
        kw_only=True, default_factory=WeakKeyDictionary
    )
    actor: LinearActor = field(init=False)
    kept = ("actor", "reward_scale", "has_law")

    def build(self) -> None:
        window = {"history": self.history, "max_change": self.settings.max_change}
        self.actor, self.has_law = LinearActor(self.limited_spec(), **window).to(self.device), False

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        data, steps = self.read(rollouts)
        self.actor.inputs.fit_inputs(data.window)
        if rollouts not in self.problems:
            self.problems[rollouts] = self._problem(data, steps.reward.numpy(force=True))
        self.has_law = bool(problem := self.problems[rollouts])
        if problem:
            low, high = self._action_range()
            gains = tracking_gains(*problem, self.effort) * (high - low) / 2
            gains[-1] += (low + high) / 2
            self.actor.gains.copy_(torch.from_numpy(gains))
            yield self.report({"targets": problem.errors.shape[1]}, 1, 1)

    def _problem(self, data: Transitions, reward: np.ndarray) -> TrackingProblem | None:
        """Unlike a plant's ARX model, the fit gives the whole next window, which the law reads."""
        spec, scaler, states = self.spec, self.actor.inputs, len(self.spec.states)
        targets = [*target_columns(data, states), *range(states, len(spec.observed))]
        if not (pairs := aimed_pairs(data, reward, targets, states)):
            return None
        low, high = self._action_range()
        after = slide(data.window, data.action, data.next_observation)
        window, following = (
            scaler(part).double().numpy(force=True) for part in (data.window, after)
        )
        action = (2 * data.action.numpy(force=True) - low - high) / (high - low)
        step = np.linalg.lstsq(np.column_stack([window, action, np.ones(len(data))]), following)[0]
        columns = np.arange(window.shape[1]) % (len(spec.observed) + spec.action_size)
        newest = window.shape[1] - len(spec.observed)
        mean, deviation = (
            part[newest:].numpy(force=True) for part in (scaler.mean, scaler.deviation)
        )
        errors = np.zeros((window.shape[1] + 1, len(pairs)))
        for index, (state, target) in enumerate(pairs):
            parts = deviation[state], -deviation[target], mean[state] - mean[target]
            errors[[newest + state, newest + target, -1], index] = parts / deviation[state]
        return TrackingProblem(step, errors, np.isin(columns, targets))

    def _action_range(self) -> tuple[np.ndarray, np.ndarray]:
        return self.actor.limits.low.numpy(force=True), self.actor.limits.high.numpy(force=True)
