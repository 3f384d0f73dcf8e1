"""ARX models: every state from the last rows of all columns and a constant, by least squares.

Weights are [order * columns + 1, states], with the oldest row first and the constant last.
"""

from functools import cache, cached_property

import numpy as np

from rollcast.data.splits import BLOCKS, FOLDS, blocks_without
from rollcast.plant.identify.choice import Scores, choose
from rollcast.plant.log import HORIZONS, Record, flat, score_of
from rollcast.plant.system import observer_form

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
MAX_WEIGHTS = 400  # for each state
ROWS_PER_WEIGHT = 3
MAX_CELLS = 20_000_000  # the fit takes evenly spaced rows beyond this many numbers
RIDGES = (1e-12, *np.logspace(-9, -1, 17))
HUBER = 5.0  # root mean square errors, beyond which an error counts only linearly
REWEIGHTINGS = 3
FEEDBACK_LAGS = 2
MIN_FEEDBACK = 0.02  # of the variance of an action's moves
STABLE = 1.005  # a spectral radius up to which errors hardly grow over a segment
MAX_GROWTH = 3.0  # of an unstable plant's errors, over the steps on which it is scored


class Regression:
    """Each block's sums of products, from which any order is fitted to any of the blocks."""

    def __init__(self, record: Record, order: int) -> None:
        self.record, self.order, self.width = record, order, order * record.columns + 1
        positions, table = regression_table(record, order)
        for _ in range(REWEIGHTINGS):
            table *= _huber_roots(table, self.width)
        pieces = (table[record.block[positions] == block] for block in range(BLOCKS))
        self.grams = np.stack([piece.T @ piece for piece in pieces])

    def fit(self, order: int, blocks: np.ndarray) -> np.ndarray:
        first = self.width - 1 - order * self.record.columns
        return stable_fit(self.grams[blocks].sum(axis=0)[first:, first:], self.record)

    def deviations(self) -> np.ndarray:
        """Of each state's one-step error."""
        gram = self.grams.sum(axis=0)
        squares = residual_squares(gram, ridge_fit(gram, self.record.states, RIDGES[0]))
        return np.sqrt(squares / gram[self.width - 1, self.width - 1])

    def lags_and_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each weight but the constant."""
        rows, columns = np.divmod(np.arange(self.width - 1), self.record.columns)
        return self.order - 1 - rows, columns

    def feedback_share(self) -> float:
        """The most of an action's variance that only the newest readings explain, beyond chance."""
        record, gram, (lags, columns) = self.record, self.grams.sum(axis=0), self.lags_and_columns()
        is_action = (lags == 0) & (columns >= record.columns - record.actions)
        is_news = (lags < FEEDBACK_LAGS) & (columns < record.states)
        full, old = ([*np.flatnonzero(m), len(lags)] for m in (~is_action, ~is_action & ~is_news))
        count, actions = gram[len(lags), len(lags)], np.flatnonzero(is_action).tolist()
        gains = [
            log_misfit(gram, old, action) - log_misfit(gram, full, action) for action in actions
        ]
        return max([0.0, *gains]) - is_news.sum() * np.log(count) / max(count - len(full), 1)


class ArxFamily:
    """The orders that suit a record, each scored on every fold."""

    def __init__(self, record: Record) -> None:
        self.record = record
        most = min(MAX_WEIGHTS, len(record) // ROWS_PER_WEIGHT) // record.columns
        self.orders = [k for k in ORDERS if k <= max(min(most, record.history), 1)]
        self.regression = Regression(record, self.orders[-1])
        self._fit = cache(lambda order, fold: self.regression.fit(order, blocks_without(fold)))

    def fit(self, order: int, fold: int | None = None) -> np.ndarray:
        return self._fit(order, fold)

    @cached_property
    def radius(self) -> float:
        return spectral_radius(self.fit(self.orders[-1]), self.record.columns)

    @property
    def is_stable(self) -> bool:
        return self.radius < STABLE

    @property
    def steps(self) -> int:
        """How far ahead a forecast makes sense. An unstable plant's true model diverges."""
        return max([1, *(h for h in HORIZONS if self.radius <= MAX_GROWTH ** (1 / h))])

    @cached_property
    def uses_simulation_error(self) -> bool:
        """Whether the error of a free run is a sound loss and score, or only the one-step error.

        Under feedback, recorded actions betray the noise that is to come, and a free run rewards a
        model for having learned the controller.
        """
        if self.record.timeline.rollouts.setpoints:
            return False
        return self.is_stable and self.regression.feedback_share() < MIN_FEEDBACK

    @property
    def scored_steps(self) -> int:
        return self.steps if self.uses_simulation_error else 1

    def forecast(self, order: int, fold: int, steps: int) -> np.ndarray:
        """From the fold's scored starts."""
        rows = self.record.rows(self.record.scored_starts(fold, steps), steps, history=order)
        with np.errstate(all="ignore"):
            return arx_forecast(self.fit(order, fold), order, rows)

    @cached_property
    def scores(self) -> dict[int, Scores]:
        """By order."""

        def score(order: int, fold: int) -> np.ndarray:
            forecast = self.forecast(order, fold, self.scored_steps)
            starts = self.record.scored_starts(fold, self.scored_steps)
            return score_of(self.record.errors_of(forecast, starts))

        return {k: {fold: score(k, fold) for fold in range(FOLDS)} for k in self.orders}

    @cached_property
    def best_order(self) -> int:
        """The longest that is as good as any.

        A short ARX model lends the plant's poles to the noise. That biases its slow response,
        which the scored horizons hardly show, so here a short order must earn its place.
        """
        return choose(dict(reversed(self.scores.items())))


def regression_table(record: Record, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions, and for each its last rows, a 1 and the states that follow."""
    positions = record.positions[:: 1 + len(record) * (order * record.columns + 1) // MAX_CELLS]
    rows = flat(record.rows(positions)[-order:])
    return positions, np.hstack([rows, np.ones((len(rows), 1)), record.target[positions]])


def stable_fit(gram: np.ndarray, record: Record, most_radius: float = 1.0) -> np.ndarray:
    """Least squares, unless that is unstable and a ridge finds a stable model that fits as well.

    Under feedback the columns are nearly collinear, and noise alone then places some poles.
    """
    plain = ridge_fit(gram, record.states, RIDGES[0])
    count = max(gram[len(plain) - 1, len(plain) - 1], 1)
    allowed = residual_squares(gram, plain) * np.exp(2 * len(plain) / count)
    for ridge in RIDGES if len(plain) <= 2 * MAX_WEIGHTS else ():
        weights = ridge_fit(gram, record.states, ridge)
        if (residual_squares(gram, weights) > allowed).any():
            break
        if spectral_radius(weights, record.columns) <= most_radius:
            return weights
    return plain


def arx_forecast(
    weights: np.ndarray, history: int, rows: np.ndarray, limits: np.ndarray | None = None
) -> np.ndarray:
    """Rows [history + T - 1, N, columns] -> states [T, N, S], held within `limits` [2, N, S]."""
    order, states = len(weights[:-1]) // rows.shape[-1], weights.shape[1]
    steps, count = len(rows) - history + 1, rows.shape[1]
    filled = np.concatenate([rows[history - order :], rows[-1:]]).swapaxes(0, 1).copy()
    for step in range(steps):
        following = filled[:, step : step + order].reshape(count, -1) @ weights[:-1] + weights[-1]
        filled[:, step + order, :states] = following if limits is None else following.clip(*limits)
    return filled[:, order:, :states].swapaxes(0, 1)


def spectral_radius(weights: np.ndarray, columns: int) -> float:
    return float(observer_form(weights[:-1].reshape(-1, columns, weights.shape[1])).spectral_radius)


def ridge_fit(gram: np.ndarray, targets: int, ridge: float) -> np.ndarray:
    """`gram` is of standardised columns, which end with the `targets`."""
    inputs = gram[:-targets, :-targets]
    size = ridge * max(inputs.diagonal().max(), 1)
    return np.linalg.solve(inputs + size * np.eye(len(inputs)), gram[:-targets, -targets:])


def residual_squares(gram: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Their sum for each target, and never less than the rounding of float32 readings."""
    sides = np.vstack([weights, -np.eye(weights.shape[1])])
    return np.maximum((sides * (gram @ sides)).sum(axis=0), 1e-11 * max(gram.diagonal().max(), 1))


def log_misfit(gram: np.ndarray, inputs: list, target: int) -> float:
    """The logarithm of the squares that those columns leave of the target."""
    part = gram[np.ix_([*inputs, target], [*inputs, target])]
    return float(np.log(residual_squares(part, ridge_fit(part, 1, 1e-10))[0]))


def _huber_roots(table: np.ndarray, width: int) -> np.ndarray:
    """Factors on rows that bring their errors within `HUBER`."""
    weights = ridge_fit(table.T @ table, table.shape[1] - width, RIDGES[0])
    errors = np.abs(table[:, :width] @ weights - table[:, width:])
    sizes = (errors / (np.sqrt(np.mean(errors**2, axis=0)) + 1e-5)).max(axis=1, keepdims=True)
    return np.sqrt(HUBER / np.maximum(sizes, HUBER))
