"""Whether a model holds on a new log as well as it did on rows that it was not trained on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.plant.diagnostics.residuals import errors_at, mean_run
from rollcast.plant.log import Scales

FEWEST_ROWS = 100  # after the first window, and after a change
MOST_ROWS = 10_000
HORIZONS = (1, 20)
BLOCK = 25  # rows whose errors are taken to hang together
ONSETS = 20  # that are tried
# A change must be both this large and this many standard errors.
LEAST_GAIN_CHANGE, LEAST_ERROR_RATIO, STANDARD_ERRORS = 0.12, 1.5, 3.5
NEGLIGIBLE = 0.005  # an error, in standard deviations of its state
MOST_GAIN_DOUBT = 0.25
NUDGE = 0.1


class Change(NamedTuple):
    """From `position` on, the gain of `input` is `factor` times what it was.

    With no `input`, it is the size of the errors that has grown by that factor.
    """

    state: str
    input: str | None
    factor: float
    position: int
    is_from_start: bool


class Evidence:
    """A model's errors on some rows, and what a larger gain of each input would add to them."""

    def __init__(self, model: WorldModel, rows: Timeline, scales: Scales) -> None:
        spec, starts = model.spec, rows.positions(model.history)
        self.starts = starts = starts[:: 1 + len(starts) // MOST_ROWS]
        deviation = scales.deviation[: len(spec.states)]
        self.errors = {h: _finite(errors_at(model, rows, starts, h) / deviation) for h in HORIZONS}
        windows, actions, outside = rows.plan(starts, model.history, 1)
        past = np.hstack([windows, actions[0]]).reshape(len(starts), model.history, -1)

        def predict(columns: slice) -> np.ndarray:
            nudged = past.copy()
            nudged[..., columns] += NUDGE * (past - scales.mean)[..., columns]
            window, action = np.hsplit(nudged.reshape(len(starts), -1), [windows.shape[1]])
            return _finite(mean_run(model, (window, action[None], outside))[0] / deviation)

        plain = predict(slice(0))
        slopes = [(predict(own) - plain) / NUDGE for own in spec.input_columns.values()]
        # A constant comes last, since a gain may change around any level.
        self.slopes = np.stack([*slopes, np.ones_like(plain)], axis=-1)

    def gain_changes(self, state: int, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """By least squares from row `first` on: each relative change, and its standard error."""
        slopes, errors = self.slopes[first:, state], self.errors[1][first:, state]
        inverse = np.linalg.inv(slopes.T @ slopes + 1e-9 * np.eye(slopes.shape[1]))
        changes = inverse @ slopes.T @ errors
        left = errors - slopes @ changes
        blocks = np.add.reduceat(slopes * left[:, None], np.arange(0, len(left), BLOCK)) @ inverse
        plain = inverse.diagonal() * max(left.var(), 1e-10)
        return changes, np.sqrt(np.maximum(np.square(blocks).sum(axis=0), plain))


def find_changes(model: WorldModel, known: Evidence, new: Evidence) -> list[Change]:
    """For each state, the gains that have changed, or else errors that have grown."""
    onsets = np.unique(np.linspace(0, len(new.starts) - FEWEST_ROWS, ONSETS).astype(int))
    inputs, found = list(model.spec.input_columns), []
    for index, state in enumerate(model.spec.states):
        gains = _gains(known, new, index, onsets)
        causes: list[tuple[str | None, float, int]] = [(inputs[i], f, row) for i, f, row in gains]
        if not causes:
            causes += [(None, *rest) for rest in _growths(known, new, index, onsets)][:1]
        for cause, factor, row in causes:
            position, is_from_start = int(new.starts[row]), row < 2 * BLOCK
            found.append(Change(state, cause, factor, position, is_from_start))
    return found


def _gains(
    known: Evidence, new: Evidence, state: int, onsets: np.ndarray
) -> Iterator[tuple[int, float, int]]:
    before, doubt = known.gain_changes(state)
    changes, errors = np.stack([new.gain_changes(state, first) for first in onsets], axis=1)
    # It must differ both from the model and from the model's own miss on the known rows.
    excess = np.maximum(changes - np.maximum(before, 0), np.minimum(before, 0) - changes)
    scores = np.where(excess > LEAST_GAIN_CHANGE, excess / np.hypot(errors, doubt), 0)
    is_modelled = (doubt < MOST_GAIN_DOUBT) & (before > -0.5)
    for index in np.flatnonzero(is_modelled[:-1] & (scores.max(axis=0) > STANDARD_ERRORS)[:-1]):
        likeliest = (np.abs(changes[:, index]) / errors[:, index] * (scores[:, index] > 0)).argmax()
        residuals, effect = new.errors[1][:, state], new.slopes[:, state] @ changes[likeliest]
        first = _onset(residuals**2 - (residuals - effect) ** 2)
        yield int(index), float(1 + new.gain_changes(state, first)[0][index]), first


def _growths(
    known: Evidence, new: Evidence, state: int, onsets: np.ndarray
) -> Iterator[tuple[float, int]]:
    for horizon in HORIZONS:
        before, squares = (np.square(each.errors[horizon][:, state]) for each in (known, new))
        usual, size = max(before.mean(), NEGLIGIBLE**2), 2 * BLOCK
        blocks = before[: len(before) // size * size].reshape(-1, size).mean(axis=1) / usual
        ratios = np.array([squares[first:].mean() / usual for first in onsets])
        doubt = blocks.std() * np.sqrt(size / (len(squares) - onsets) + 1 / len(blocks))
        margins = ratios - np.maximum(LEAST_ERROR_RATIO**2, 1 + 2 * STANDARD_ERRORS * doubt)
        if margins.max() > 0:
            ratio = ratios[(np.maximum(margins, 0) * (len(squares) - onsets)).argmax()]
            first = _onset(squares / usual * (1 - 1 / ratio) - np.log(ratio))
            yield float(np.sqrt(squares[first:].mean() / usual)), first


def _onset(evidence: np.ndarray) -> int:
    """The row from which the log-likelihood ratios of a change have the largest sum."""
    return int(evidence[::-1].cumsum()[::-1][: len(evidence) - BLOCK].argmax())


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=1e6).clip(-1e6, 1e6)
