"""Whether the rest of a log bears out a reading that stands far from its own column."""

import numpy as np

from rollcast.data.stretches import bridged, covered, runs_of, sums_over

Columns = dict[int, np.ndarray]  # readings, with NaN where missing
Masks = dict[int, np.ndarray]  # for a column, its suspect rows

ANSWER_ROWS = 30  # within which a state answers an input
CAUSE_ROWS = 3  # a state that leaps and returns at once has a cause just before
STATE_LAGS = 4
MAX_FITTED_ROWS = 20_000
MIN_F_STATISTIC = 3  # of an input's lags, for its effect to count as known
DECISIVE = 5  # the ratio of two squared errors
# Noise never far outdoes its record, but one of a few large steps may.
BEYOND_NOISE, BEYOND_STEPS = 2, 4
NOISE_PEAK = 7  # times its median size


def not_borne_out(columns: Columns, suspects: Masks, states: list[int], inputs: list[int]) -> Masks:
    """The `suspects` that no state answers and no input explains. Setpoints are neither."""
    effects = {column: mask for column, mask in suspects.items() if column in states}
    causes = {column: mask for column, mask in suspects.items() if column not in states}
    if effects:
        effects = _unexplained(columns, effects, causes, inputs)
    if causes:
        answers = [_mended(columns[column], effects.get(column, False)) for column in states]
        causes = _unanswered(columns, causes, answers)
    return effects | causes


def _unexplained(columns: Columns, suspects: Masks, causes: Masks, inputs: list[int]) -> Masks:
    """A state's suspect is real just after an unusual input, or if a suspect input predicts it."""
    # A logger's glitch spoils a whole row at once, whereas a cause comes before its effect.
    at_once = np.any([*suspects.values()], axis=0)
    glitches = {column: _starting_in(mask, at_once) for column, mask in causes.items()}
    witnesses = {c: _mended(columns[c], glitches.get(c, False)) for c in inputs}
    windows, elsewhere = _windows(suspects, -CAUSE_ROWS, 0)
    is_unusual, found = _surprises([*witnesses.values()], elsewhere), {}
    elsewhere = _windows(suspects | causes, 0, ANSWER_ROWS)[1]
    for column, mask in suspects.items():
        is_real = sums_over(windows[column], is_unusual) > 0
        for cause in causes.keys() & witnesses.keys():
            ways = witnesses[cause], _mended(columns[cause], causes[cause])
            if (errors := _errors(bridged(columns[column]), *ways, elsewhere)) is not None:
                logged, mended = (sums_over(runs_of(mask), each) for each in errors)
                is_real |= logged < mended / DECISIVE
        found[column] = _without(mask, is_real)
    return found


def _unanswered(columns: Columns, suspects: Masks, states: list[np.ndarray]) -> Masks:
    """An input's suspect is real if the states follow it as they follow that input elsewhere.

    The other rows may show little of that, as before a first pulse, so an unusual move counts too.
    """
    windows, elsewhere = _windows(suspects, 0, ANSWER_ROWS)
    is_unusual, found = _surprises(states, elsewhere), {}
    for column, mask in suspects.items():
        is_real = sums_over(windows[column], is_unusual) > 0
        ways = bridged(columns[column]), _mended(columns[column], mask)
        fits = [errors for x in states if (errors := _errors(x, *ways, elsewhere)) is not None]
        if fits:
            logged, mended = (sums_over(windows[column], each) for each in np.sum(fits, axis=0))
            is_real = logged < mended * np.where(is_real, DECISIVE, 1)
        found[column] = _without(mask, is_real)
    return found


def _mended(readings: np.ndarray, mask: np.ndarray | bool) -> np.ndarray:
    return bridged(np.where(mask, np.nan, readings))


def _starting_in(mask: np.ndarray, starts: np.ndarray) -> np.ndarray:
    runs = runs_of(mask)
    return covered(runs[starts[runs[:, 0]]], len(mask))


def _windows(suspects: Masks, before: int, after: int) -> tuple[Masks, np.ndarray]:
    """The rows around each run of suspects, and a mask of those around none."""
    count, margins = len(next(iter(suspects.values()))), np.array([before, after])
    windows = {c: (runs_of(mask) + margins).clip(0, count - 1) for c, mask in suspects.items()}
    return windows, ~covered(np.concatenate([*windows.values()]), count)


def _without(mask: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """Where most pulses are real, the weaker ones are pulses too."""
    return covered(runs_of(mask)[~is_real & (is_real.mean() <= 0.5)], len(mask))


def _surprises(witnesses: list[np.ndarray], elsewhere: np.ndarray) -> np.ndarray:
    """[N]: whether a level, a move or a pulse is far larger than any elsewhere."""
    from scipy.ndimage import median_filter  # slow to import, and a sound log needs none

    found = np.zeros(len(elsewhere), bool)
    for witness in witnesses if elsewhere.any() else ():
        level = witness - (witness[elsewhere].min() + witness[elsewhere].max()) / 2
        moves = [witness - np.append(witness[:lag], witness[:-lag]) for lag in (1, 10)]
        pulses = witness - median_filter(witness, 2 * CAUSE_ROWS + 1, mode="mirror")
        for sizes in map(np.abs, (level, *moves, pulses)):
            usual, most = np.median(sizes[elsewhere]), sizes[elsewhere].max()
            found |= sizes > most * (BEYOND_NOISE if most < NOISE_PEAK * usual else BEYOND_STEPS)
    return found


def _errors(
    state: np.ndarray, logged: np.ndarray, mended: np.ndarray, elsewhere: np.ndarray
) -> np.ndarray | None:
    """[2, N]: an ARX model's squared errors under the logged input, and under the mended one.

    They are in units of its variance. None if the other rows show no effect of the input.
    """
    rows = np.flatnonzero(elsewhere[ANSWER_ROWS:]) + ANSWER_ROWS
    rows = rows[:: len(rows) // MAX_FITTED_ROWS + 1]
    if len(rows) < 4 * ANSWER_ROWS or np.isnan(state[0] + mended[0]):
        return None
    level = mended.mean(dtype=float)
    y, u = state - state.mean(dtype=float), mended - level
    own = np.column_stack([np.ones(len(rows)), y[rows[:, None] - np.arange(1, STATE_LAGS + 1)]])
    both = np.column_stack([own, u[rows[:, None] - np.arange(ANSWER_ROWS + 1)]])
    weights = [np.linalg.lstsq(regressors, y[rows], rcond=1e-6)[0] for regressors in (own, both)]
    alone, together = (np.var(y[rows] - x @ w) for x, w in zip((own, both), weights, strict=True))
    variance = max(together, 1e-10 * y.var())
    if (alone - together) * (len(rows) - both.shape[1]) <= MIN_F_STATISTIC * ANSWER_ROWS * variance:
        return None
    bias, a, b = np.split(weights[1], [1, STATE_LAGS + 1])
    free = np.convolve(y, np.append(1, -a))[: len(y)] - bias
    errors = [free - np.convolve(each, b)[: len(y)] for each in (logged - level, u)]
    return np.square(errors) / variance
