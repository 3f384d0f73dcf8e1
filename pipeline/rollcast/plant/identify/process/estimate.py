"""One state's process model, from the first scan to the last test."""

from collections.abc import Sequence

import numpy as np

from rollcast.plant.identify.process.change import with_change
from rollcast.plant.identify.process.likelihood import (
    Fit,
    Likelihood,
    Term,
)
from rollcast.plant.identify.process.noise import Arma
from rollcast.plant.identify.process.runs import MAX_ROWS, Runs
from rollcast.plant.identify.process.search import (
    balanced,
    revised,
    with_daily_cycle,
    with_inputs,
    with_noise,
    without_instant_lags,
)
from rollcast.plant.identify.process.transfer import DELAY, time_scale

FIRST_ROWS, MIN_READINGS = 12_000, 2000
MAX_TERMS = 8
# A reading's rows, as shares of the dead time and of the whole response. Within one reading, the
# action must not have time to answer the disturbance.
DELAY_SHARE, RESPONSE_SHARE = 1 / 3, 1 / 20


def first_fit(
    before: np.ndarray,
    inputs: np.ndarray,
    state: np.ndarray,
    is_read: np.ndarray,
    columns: Sequence[int],
    days: np.ndarray,
) -> Fit:
    """At a period that suits the dynamics, since a finer one spends the fit on sensor noise.

    The liveliest stretch of a long log shows those.
    """
    first = max(len(state) - MAX_ROWS, 0)
    starts = range(max(len(state) - FIRST_ROWS, 0), first - 1, -FIRST_ROWS // 2)
    lively = Runs.of(before, max(starts, key=lambda s: state[s : s + FIRST_ROWS].std()), FIRST_ROWS)
    fit = with_inputs(started(lively.likelihood(inputs, state, is_read, 1), []), columns, 1)
    runs, period = Runs.of(before, first), 1
    for _, values, _ in fit.terms:
        longest = DELAY_SHARE * values[DELAY], RESPONSE_SHARE * (values[DELAY] + time_scale(values))
        period = max(int(min(*longest, runs.is_own.sum() / MIN_READINGS)), 1)
    if period > 1 or len(state) > FIRST_ROWS:
        fit = started(runs.likelihood(inputs, state, is_read, period), fit.terms)
    return with_inputs(with_daily_cycle(fit.reweighted(), days), columns, MAX_TERMS)


def last_fit(fit: Fit, inputs: np.ndarray, columns: Sequence[int]) -> Fit:
    """With `inputs` [N, columns] as they come out of the valves."""
    fit = fit.on(inputs=inputs.T[:, fit.likelihood.places]).minimised()
    fit = with_change(fit.reweighted())
    fit = revised(with_noise(with_inputs(fit, columns, MAX_TERMS).reweighted()))
    return balanced(without_instant_lags(fit))


def started(likelihood: Likelihood, terms: list[Term]) -> Fit:
    walk = Fit(likelihood, terms, Arma(np.array([-1.0]), np.array([-0.3])))
    return with_noise(walk.minimised().reweighted())
