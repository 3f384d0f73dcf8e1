"""A cheap test of whether a linear model's held-out errors hold anything for a network to learn.

As in the test of Lee, White and Granger (1993), the errors are regressed on random hidden units.
The errors of forecasts overlap, so cross-validation takes the place of their F-test.
"""

import numpy as np

from rollcast.data.splits import FOLDS, block_numbers
from rollcast.plant.identify.choice import TIE, standard_error
from rollcast.plant.log import Record

HORIZONS = (1, 5, 20)
MAX_STARTS = 5000
MIXED_UNITS, CHOSEN_UNITS = 300, 30
SLOPES, SHIFTS = (1.0, 1.0, 1.0, 30.0), (-1.5, 0.0, 1.5, 0.0)  # of the units on a single signal
RIDGE = 0.01


def is_nonlinear(record: Record, starts: np.ndarray, forecast: np.ndarray) -> bool:
    """Whether the units lower some state's error by over a tie and a standard error."""
    some = np.argsort(starts)[:: 1 + len(starts) // MAX_STARTS]
    starts, forecast = starts[some], forecast[:, some]
    errors = record.errors_of(forecast, starts)
    for steps in (h for h in HORIZONS if h <= len(errors)):
        known = np.isfinite(errors[steps - 1, :, 0])
        if known.sum() >= 2 * CHOSEN_UNITS:
            signals = _signals(record, starts[known], forecast[:steps, known])
            gains = _gains(signals, errors[steps - 1, known])
            if (gains.mean(axis=0) > TIE + standard_error(gains)).any():
                return True
    return False


def _signals(record: Record, starts: np.ndarray, forecast: np.ndarray) -> np.ndarray:
    """[N, .]: the newest row and its change, and the forecast and its inputs on their way."""
    rows, now = record.rows(starts, len(forecast)), record.history - 1
    forecast = np.nan_to_num(forecast).clip(record.target.min(axis=0), record.target.max(axis=0))
    signals = [rows[now], rows[now] - rows[max(now - 1, 0)], forecast[-1]]
    inputs = rows[..., record.states :]
    if len(forecast) > 1:
        signals += [forecast.mean(axis=0), inputs[now:].mean(axis=0), inputs[-1]]
    else:
        signals += [forecast[0] - rows[now, :, : record.states], inputs.mean(axis=0)]
    return _standardised(np.hstack(signals))


def _gains(signals: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """[folds, S]: how far the units lower the logarithm of what a linear correction leaves."""
    rng, count = np.random.default_rng(0), signals.shape[1]
    mixing = rng.normal(size=(count, MIXED_UNITS)) * (rng.random((count, MIXED_UNITS)) < 3 / count)
    single = np.tanh(signals[..., None] * SLOPES + SHIFTS).reshape(len(signals), -1)
    units = np.hstack([single, np.tanh(signals @ mixing / 2 + rng.normal(size=MIXED_UNITS))])
    linear, both = np.column_stack([signals, np.ones(len(signals))]), np.hstack([errors, units])
    folds, gains = block_numbers(len(signals)) % FOLDS, np.empty((FOLDS, errors.shape[1]))
    for fold in range(FOLDS):
        is_held = folds == fold
        left, curved = np.hsplit(_residuals(linear, both, ~is_held), [errors.shape[1]])
        curved = curved / (curved[~is_held].std(axis=0) + 1e-3)
        likeness = np.abs(left[~is_held].T @ curved[~is_held])
        for state, chosen in enumerate(likeness.argsort()[:, -CHOSEN_UNITS:]):
            pair = left[:, state], _residuals(curved[:, chosen], left[:, state], ~is_held)
            before, after = (np.mean(part[is_held] ** 2) + 1e-12 for part in pair)
            gains[fold, state] = np.log(before / after) / 2
    return gains


def _residuals(inputs: np.ndarray, targets: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    own = inputs[is_fitted]
    gram = own.T @ own + RIDGE * len(own) * np.eye(own.shape[1])
    return targets - inputs @ np.linalg.solve(gram, own.T @ targets[is_fitted])


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)
