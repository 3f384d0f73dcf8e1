"""Tests whether the valve of a state's main action sticks."""

from dataclasses import replace

import numpy as np
import scipy

from rollcast.plant.identify.process.likelihood import Fit
from rollcast.plant.identify.process.search import (
    BRIEF_TRIALS,
    errors_without,
    penalised,
    scan,
    shaped,
)
from rollcast.plant.identify.process.transfer import DELAY, LEAK, RATE, SLOW_LEAK, time_scale
from rollcast.plant.valve import Stiction

# A valve that jumps shows only within a few percent of its band and share, so the grid is fine.
BANDS = np.geomspace(0.1, 2.5, 110)  # in the action's standard deviations
SHARES = np.linspace(0, 1, 26)
NEARBY = np.linspace(-1, 1, 21)
REACHES = (0.1, 0.02)  # of each closer look, in the share and in the band's logarithm
MAX_READINGS, MAX_ROWS = 4000, 12_000  # the newest, on which a grid is scored
STICTION_COST = 40.0  # in the deviance; its likelihood is rough, so chance finds much in it


def find_stiction(fit: Fit, index: int) -> tuple[Stiction, Fit]:
    """For that term. The fit comes back as it is if the valve is sound."""
    term = fit.terms[index]
    action = fit.likelihood.inputs[term.column]
    valve, found = (
        Stiction(),
        replace(fit, terms=[*fit.terms[:index], *fit.terms[index + 1 :], term]),
    )
    # The first look may find only the backlash, which then no longer hides the jumps.
    for reach in (None, None, *REACHES):
        bands, shares = BANDS, SHARES
        if reach:
            bands = valve.band * np.exp(reach * NEARBY)
            shares = np.unique((valve.share + reach * NEARBY).clip(0, 1))
        scores = _scores(found, action, bands, shares)
        rows = {int(scores.max(axis=1).argmax())} | (set() if valve.band else {0})
        others = [Stiction(bands[scores[row].argmax()], shares[row]) for row in sorted(rows)]
        tried = [(other, _through(found, other.stems(action))) for other in others]
        valve, found = min((valve, found), *tried, key=lambda pair: penalised(pair[1]))
        if penalised(found) > penalised(fit) - STICTION_COST / 4:
            break
    is_sticky = penalised(found) + STICTION_COST < penalised(fit)
    return (valve, found) if is_sticky else (Stiction(), fit)


def _through(fit: Fit, stems: np.ndarray) -> Fit:
    """With those as the last term's input. Stiction passes for dead time and lag, so both are
    sought anew."""
    last, index = fit.terms[-1], len(fit.terms) - 1
    lags = np.minimum(time_scale(last.values) * np.array([0.3, 1, 3]), stems.shape[1] / 4)
    match = max(scan(fit, errors_without(fit, index), stems, last.column, lags))
    (inputs := fit.likelihood.inputs.copy())[last.column] = stems
    tried = (fit.on(inputs=inputs).with_term(index, s, BRIEF_TRIALS) for s in (last, match.term))
    return shaped(min(tried, key=penalised), index)


def _scores(fit: Fit, action: np.ndarray, bands: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[shares, bands]: the score test of each valve's stem in place of the last term's input."""
    own, (column, values, _) = fit.likelihood, fit.terms[-1]
    places, order = np.unique(own.places, return_index=True)
    is_read = own.weights.ravel() > 0
    rows = np.searchsorted(places, own.times.ravel()[is_read])[-MAX_READINGS:]
    first = max(rows[0], len(places) - MAX_ROWS)
    rows = rows[rows >= first] - first
    action, assumed = (part.ravel()[order[first:]] for part in (action, own.inputs[column]))
    errors, weights = (part.ravel()[is_read][-len(rows) :] for part in (fit.errors, own.weights))
    # The true dead time may be any shorter one.
    shifts = range(int((values[DELAY] + 5) * len(rows) / len(action)) + 2)
    later = np.stack([np.pad(errors, (0, shift))[shift:] for shift in shifts])
    grid = Stiction(*(part.ravel() for part in np.meshgrid(bands, shares)))
    pole, scores = np.exp(-max(values[LEAK], SLOW_LEAK)), []
    for stems in np.split(grid.each_stem(action), len(shares)):
        gaps = scipy.signal.lfilter([np.sign(values[RATE])], [1, -pole], stems - assumed)
        effects = fit.noise.whiten(gaps[:, rows]) * weights
        matches = (effects @ later.T).max(axis=1).clip(0)
        scores.append(matches**2 / (np.square(effects).sum(axis=1) + 1e-9))
    return np.array(scores) / fit.variance
