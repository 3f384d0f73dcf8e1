"""The user's own reward beside the setpoints, as the quadratic that a QP can hold."""

import logging
from typing import NamedTuple

import numpy as np
import torch

from rollcast.data.timeline import Timeline
from rollcast.goals.formula import Formula
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.log import Scales

log = logging.getLogger(__name__)

SAMPLES = 4000
MAX_MISSED = 0.05  # of the reward's variance


class Economics(NamedTuple):
    """cost = c slope + c curvature c / 2, for the K values c that the expression reads."""

    places: np.ndarray  # [2, K]: how many rows back each is, and its column in a plan's rows
    slope: np.ndarray
    curvature: np.ndarray

    def terms(self, rows: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian and gradient of its sum over a plan, from what `MpcLaw.predict` gives."""
        back, column = self.places
        read = (np.arange(1, rows.shape[1] - 1)[:, None] - back).clip(0), column
        values, slopes = rows[:, *read], slopes[:, :, *read]
        hessian = np.einsum("bitk,bjtk->bij", slopes @ self.curvature, slopes)
        gradient = (slopes * (self.slope + values @ self.curvature)[:, None]).sum(axis=(2, 3))
        return hessian, gradient


def fit_economics(tracking: Tracking, seen: Timeline, scales: Scales) -> Economics:
    """By least squares over the range of the log, which is exact for a quadratic expression."""
    settings, spec, rng = tracking.settings, tracking.spec, np.random.default_rng(0)
    formula = Formula(settings.expression or "0", spec)
    history = 1 + max([0, *(column.back for column in formula.places)])
    positions = rng.choice(len(seen.rows), SAMPLES)
    after = seen.rollouts.next_observation[seen.rows[positions]]
    parts = seen.windows(positions, history), seen.actions(positions), after
    # Drawn apart and evenly, since a log ties its columns together and may favour a few values.
    drawn = (rng.uniform(part.min(axis=0), part.max(axis=0), part.shape) for part in parts)
    window, action, following = map(torch.from_numpy, drawn)
    names = [*tracking.plant.observed, *spec.action_names, *settings.track.values()]
    known = [*spec.observed, *spec.action_names]
    columns = [names.index(known[place]) for place in formula.places.values()]
    # A setpoint is in the units of its state.
    of_rows = np.array([*range(len(scales.mean)), *map(spec.states.index, settings.track)])[columns]
    cost = -formula(window, action, following).numpy()
    values = formula.values(window, action, following).numpy()[np.isfinite(cost)]
    values = (values - scales.mean[of_rows]) / scales.deviation[of_rows]
    cost = cost[np.isfinite(cost)]
    count = len(columns)
    products = (values[:, :, None] * values[:, None]).reshape(len(cost), -1) / 2
    table = np.column_stack([values, products, np.ones(len(cost))])
    weights = np.linalg.lstsq(table, cost)[0]
    slope, curvature = weights[:count], weights[count:-1].reshape(count, count)
    if np.var(table @ weights - cost) > MAX_MISSED * np.var(cost) > 0:
        log.warning(
            "reward.expression is far from quadratic, and the QP holds only the nearest quadratic. "
            "Set policy.mpc.method to cem to plan for it exactly."
        )
    backs = [column.back for column in formula.places]
    return Economics(np.array([backs, columns], int), slope, curvature)
