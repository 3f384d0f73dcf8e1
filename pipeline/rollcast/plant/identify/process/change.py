"""Tests whether the plant changed during the log, at once or little by little.

The plant that the log ends with and the one that it began with share each input, by a weight that
steps or ramps from 0 to 1. All rows then inform the fit, and its parameters are the present ones.
"""

import numpy as np

from rollcast.plant.identify.process.likelihood import (
    FORMER_DELAY,
    FORMER_LEAK,
    FORMER_SHARE,
    SHIFT,
    Fit,
    inverse_gram,
)
from rollcast.plant.identify.process.search import penalised
from rollcast.plant.identify.process.transfer import DELAY

MIN_SHARE = 0.04  # of the readings, on either side of a sudden change
CUTS = 48
# In the deviance, beyond that of the parameters. A sudden change was the best of many.
SUDDEN_COST, SLOW_COST = 16.0, 6.0


def with_change(fit: Fit) -> Fit:
    rows = fit.likelihood.places
    ramp = (rows - rows.min()) / max(np.ptp(rows), 1)
    tried = [(penalised(fit), fit)]
    for index in range(len(fit.terms)):
        onset, sudden = likeliest_onset(fit, index)
        if sudden > SUDDEN_COST / 2:
            found = _changed(fit, index, 1.0 * (rows >= onset))
            tried.append((penalised(found := _with_best_onset(found)) + SUDDEN_COST, found))
            tried.append((penalised(found := _changed(fit, index, ramp)) + SLOW_COST, found))
    best = min(tried, key=lambda pair: pair[0])[1]
    for index, term in enumerate(best.terms if best is not fit else ()):
        if not term.has_changed:
            best = min(best, _changed(best, index, best.likelihood.presence), key=penalised)
    return best


def likeliest_onset(fit: Fit, index: int) -> tuple[float, float]:
    """By the score test for other parameters in that term from a row on: the row, and its score."""
    own = fit.likelihood
    is_read = own.weights.ravel() > 0
    slopes, errors = fit.jacobian[is_read], fit.errors[is_read]
    mine = np.flatnonzero([i == index and p <= DELAY for i, p in fit.parameters])
    cuts = (np.linspace(MIN_SHARE, 1 - MIN_SHARE, CUTS) * len(errors)).astype(int)
    scores = np.add.reduceat(slopes[:, mine] * errors[:, None], cuts)[::-1].cumsum(axis=0)[::-1]
    pieces = np.stack([piece[:, mine].T @ piece for piece in np.split(slopes, cuts)[1:]])
    later = pieces[::-1].cumsum(axis=0)[::-1]
    information = later[..., mine] - later @ inverse_gram(slopes.T @ slopes) @ later.mT
    sizes = (scores[:, None] @ inverse_gram(information) @ scores[..., None]).ravel() / fit.variance
    return own.times.ravel()[is_read][cuts[sizes.argmax()]], float(sizes.max())


def _changed(fit: Fit, index: int, presence: np.ndarray) -> Fit:
    """With another gain before the change, and another dead time or lag if they earn their cost."""
    term = fit.terms[index].freed({FORMER_SHARE: 0, SHIFT: 0})
    best = fit.on(presence=presence).with_term(index, term)
    term = best.terms[index]
    delay = term.values[DELAY]
    starts = ({DELAY: delay * factor, FORMER_DELAY: delay * (1 - factor)} for factor in (0.7, 1.5))
    best = min(best, *(best.with_term(index, term.freed(s)) for s in starts), key=penalised)
    other = best.with_term(index, best.terms[index].freed({FORMER_LEAK: 0}))
    return min(best, other, key=penalised)


def _with_best_onset(fit: Fit) -> Fit:
    """The score test is only a first guess at the row."""
    own, rows = fit.likelihood, fit.likelihood.places
    onset, span = rows[own.presence > 0].min(), np.ptp(rows)
    ends = np.quantile(own.times[own.weights > 0], [MIN_SHARE, 1 - MIN_SHARE])
    for reach in (0.15, 0.02):
        onsets = (onset + reach * span * np.linspace(-1, 1, 15)).clip(*ends)
        tried = {row: fit.on(presence=1.0 * (rows >= row)) for row in onsets}
        onset = min(tried, key=lambda row: tried[row].deviance)
        fit = tried[onset].minimised()
    return fit
