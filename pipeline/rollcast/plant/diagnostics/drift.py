"""Whether a model holds on a new log as well as it does on the rows that it was fitted to.

Those rows are the baseline because a model cannot miss them by much. Its test part would not do:
a plant that changed there would make the model's failure the norm.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from rollcast.data.timeline import Timeline
from rollcast.models.bands import MAX_STARTS, forecast_errors
from rollcast.models.base import WorldModel
from rollcast.plant.diagnostics.residuals import errors_at, one_step_predictions
from rollcast.plant.log import PlantLog, Scales

MIN_ROWS = 100  # after the first window, and after a change
MAX_ROWS = 10_000
# A model follows the log in stretches. One with an observer first gets a lead-in to settle in.
STRETCH, LEAD_IN = 100, 150
HORIZONS = (1, 20)
THINNING = 5  # long forecasts from neighbouring rows are alike
BLOCK = 25  # rows whose errors are taken to hang together
PIECE = 10 * BLOCK  # rows that give one estimate of the gains
ONSETS = 20  # that are tried
# The chances of a false alarm on a log, each shared among its tests: of a gain that has been
# different all along, of one that changed on the way, and of errors that have grown.
WHOLE_LEVEL, LATER_LEVEL, GROWTH_LEVEL = 0.006, 0.002, 0.002
MIN_GAIN_CHANGE, MIN_ERROR_RATIO = 0.12, 1.5  # however clear, less does not matter
NEGLIGIBLE = 0.005  # an error, in standard deviations of its state
MAX_GAIN_DOUBT = 0.25
TRIMMED = 0.2  # of the blocks, at either end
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
    """A model's errors on a log, and what a larger gain of each input would add to them.

    Both are 0 where the log holds no new reading.
    """

    def __init__(self, model: WorldModel, log: PlantLog, scales: Scales) -> None:
        rows, record, model = log.clean, log.record(model.history, scales), model.predictor()
        anchors, is_own = _stretches(rows, model)
        self.starts = starts = rows.ahead(anchors, is_own.shape[1]).T[is_own]
        plain = record.rows(anchors, is_own.shape[1] + 1)
        factors = np.ones((1 + len(model.spec.input_columns), record.columns))
        for own, columns in zip(factors[1:], model.spec.input_columns.values(), strict=True):
            own[columns] += NUDGE
        given = scales.restore(np.hstack([plain * own for own in factors]))
        found = _finite(scales.standard(one_step_predictions(model, given)))
        found = found.swapaxes(0, 1).reshape(len(factors), *is_own.shape, -1)[:, is_own]

        is_read = np.column_stack([own.is_read for own in log.readings])
        self.is_read = {h: is_read[starts + np.minimum(rows.after[starts], h)] for h in HORIZONS}
        self.is_read[HORIZONS[1]] &= (is_tried := np.arange(len(starts)) % THINNING == 0)[:, None]
        far = np.zeros_like(found[0])
        far[is_tried] = _finite(errors_at(model, rows, starts[is_tried], HORIZONS[1]))
        errors = record.target[starts] - found[0], far / scales.deviation[: record.states]
        self.errors = {h: own * self.is_read[h] for h, own in zip(HORIZONS, errors, strict=True)}
        # A constant comes last, since a gain may change around any level.
        slopes = [*(found[1:] - found[0]) / NUDGE, np.ones_like(found[0])]
        self.slopes = np.stack(slopes, axis=-1) * self.is_read[1][..., None]

    def mean_squares(self, horizon: int, first: int = 0) -> np.ndarray:
        """[S]: of the errors from row `first` on."""
        counts = self.is_read[horizon][first:].sum(axis=0)
        return np.square(self.errors[horizon][first:]).sum(axis=0) / np.maximum(counts, 1)

    def gain_changes(
        self, state: int, first: int = 0, end: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """By least squares on those rows: each relative change, and its standard error."""
        slopes, errors = self.slopes[first:end, state], self.errors[1][first:end, state]
        inverse = np.linalg.inv(slopes.T @ slopes + 1e-9 * np.eye(slopes.shape[1]))
        changes = inverse @ slopes.T @ errors
        left = errors - slopes @ changes
        blocks = np.add.reduceat(slopes * left[:, None], np.arange(0, len(left), BLOCK)) @ inverse
        freedom = self.is_read[1][first:end, state].sum() - len(changes)
        plain = inverse.diagonal() * max(left @ left / freedom, 1e-10) if freedom > 1 else 1e12
        return changes, np.sqrt(np.maximum(np.square(blocks).sum(axis=0), plain))

    def block_levels(self, horizon: int, state: int) -> np.ndarray:
        """The logarithm of each block's mean square error, or NaN if it has no reading."""
        firsts = np.arange(0, max(len(self.starts) - BLOCK, 1), 2 * BLOCK)
        squares = np.add.reduceat(np.square(self.errors[horizon][:, state]), firsts)
        counts = np.add.reduceat(self.is_read[horizon][:, state], firsts, dtype=float)
        return np.log(squares / np.where(counts, counts, np.nan) + NEGLIGIBLE**2)


class Baseline(Evidence):
    """On the rows that the model was fitted to."""

    def __init__(self, model: WorldModel, log: PlantLog, scales: Scales) -> None:
        super().__init__(model, log, scales)
        # A network fits them too well. Its bands, scaled on held-out rows, say by how much.
        self.optimism = np.ones((max(HORIZONS), len(model.spec.states)))
        if not model.is_linear:
            starts = self.starts[:: 1 + len(self.starts) // MAX_STARTS]
            errors, std = forecast_errors(model, log.clean, starts, max(HORIZONS), particles=4)
            found, expected = (np.median(np.abs(_finite(own)), axis=1) for own in (errors, std))
            self.optimism = np.maximum(scipy.special.ndtri(0.75) * expected / (found + 1e-12), 1)

    def overdispersion(self, state: int) -> np.ndarray:
        """How many times more each gain varies from piece to piece than its standard error says.

        No model is exact, so a gain depends a little on how the inputs happened to move. Only
        neighbouring pieces are compared, and by a median, so that a change does not count.
        """
        firsts = range(0, len(self.starts) - PIECE + 1, PIECE)
        if len(firsts) < 4:
            return np.ones(self.slopes.shape[-1])
        changes, errors = np.stack([self.gain_changes(state, f, f + PIECE) for f in firsts], axis=1)
        steps = np.abs(np.diff(changes, axis=0)) / np.hypot(errors[1:], errors[:-1])
        luck = 1 + 1.5 / np.sqrt(len(steps))  # about a standard error of that median
        return np.maximum(np.median(steps, axis=0) / scipy.special.ndtri(0.75) / luck, 1)


def find_changes(model: WorldModel, known: Baseline, new: Evidence) -> list[Change]:
    """For each state, the gains that have changed, or else errors that have grown."""
    onsets = np.unique(np.linspace(0, len(new.starts) - MIN_ROWS, ONSETS).astype(int))
    states, inputs, found = model.spec.states, list(model.spec.input_columns), []
    levels = np.where(onsets, LATER_LEVEL / ONSETS, WHOLE_LEVEL)[:, None]
    of_gains = levels / (2 * len(states) * max(len(inputs), 1))
    of_growths = GROWTH_LEVEL / (len(states) * len(HORIZONS) * ONSETS)
    for index, state in enumerate(states):
        gains = _gains(known, new, index, onsets, of_gains)
        causes: list[tuple[str | None, float, int]] = [(inputs[i], f, row) for i, f, row in gains]
        if not causes:
            causes += [(None, *rest) for rest in _growths(known, new, index, onsets, of_growths)][
                :1
            ]
        for cause, factor, row in causes:
            position, is_from_start = int(new.starts[row]), row < 2 * BLOCK
            found.append(Change(state, cause, factor, position, is_from_start))
    return found


def _gains(
    known: Baseline, new: Evidence, state: int, onsets: np.ndarray, chances: np.ndarray
) -> Iterator[tuple[int, float, int]]:
    before, doubt = known.gain_changes(state)
    changes, errors = np.stack([new.gain_changes(state, first) for first in onsets], axis=1)
    # It must differ both from the model and from the model's own miss on the known rows.
    excess = np.maximum(changes - np.maximum(before, 0), np.minimum(before, 0) - changes)
    clear = -scipy.special.stdtrit((len(new.starts) - onsets[:, None]) / BLOCK, chances)
    is_changed = excess > clear * np.hypot(errors, doubt) * known.overdispersion(state)
    is_changed &= (excess > MIN_GAIN_CHANGE) & (doubt < MAX_GAIN_DOUBT) & (before > -0.5)
    for index in np.flatnonzero(is_changed[:, :-1].any(axis=0)):
        likeliest = (np.abs(changes) / errors * is_changed)[:, index].argmax()
        residuals, effect = new.errors[1][:, state], new.slopes[:, state] @ changes[likeliest]
        first = _onset(residuals**2 - (residuals - effect) ** 2)
        yield int(index), float(1 + new.gain_changes(state, first)[0][index]), first


def _growths(
    known: Baseline, new: Evidence, state: int, onsets: np.ndarray, chance: float
) -> Iterator[tuple[float, int]]:
    """By trimmed means over blocks (Yuen 1974), which no upset in either log can move far."""
    for horizon in HORIZONS:
        before, levels = (each.block_levels(horizon, state) for each in (known, new))
        before, optimism = before[np.isfinite(before)], known.optimism[horizon - 1, state] ** 2
        if len(before) < 2:
            continue
        level = _trimmed_mean(before) + np.log(optimism)
        spread = before.clip(*np.quantile(before, [TRIMMED, 1 - TRIMMED])).std(ddof=1)
        clear = -scipy.special.stdtrit(len(before) - 1, chance) * spread / (1 - 2 * TRIMMED)
        margins = np.zeros(len(onsets))
        for index, first in enumerate(onsets // (2 * BLOCK)):
            if len(own := levels[first:][np.isfinite(levels[first:])]):
                needed = max(
                    2 * np.log(MIN_ERROR_RATIO), clear * (1 / len(own) + 1 / len(before)) ** 0.5
                )
                margins[index] = len(own) * (_trimmed_mean(own) - level - needed)
        if margins.max() > 0:
            usual = np.exp(level)
            ratio = new.mean_squares(horizon, onsets[margins.argmax()])[state] / usual
            gains = np.square(new.errors[horizon][:, state]) / usual * (1 - 1 / ratio)
            first = _onset(gains - np.log(ratio) * new.is_read[horizon][:, state])
            yield float(np.sqrt(new.mean_squares(horizon, first)[state] / usual)), first


def _trimmed_mean(values: np.ndarray) -> float:
    """SciPy's takes a second to import, and a millisecond for each call."""
    cut = int(TRIMMED * len(values))
    return np.sort(values)[cut : len(values) - cut].mean()


def _stretches(rows: Timeline, model: WorldModel) -> tuple[np.ndarray, np.ndarray]:
    """The position [N] at which each begins, and which of its steps [N, steps] are scored."""
    passed, lead = rows.before - (model.history - 1), min(model.longest_past, LEAD_IN)
    firsts = np.flatnonzero((passed >= 0) & (passed % STRETCH == 0))
    firsts = firsts[:: 1 + (passed >= 0).sum() // MAX_ROWS]
    leads = np.minimum(passed[firsts], lead)
    ends = leads + np.minimum(rows.after[firsts] + 1, STRETCH)
    steps = np.arange(ends.max())
    return firsts - leads, (leads[:, None] <= steps) & (steps < ends[:, None])


def _onset(evidence: np.ndarray) -> int:
    """The row from which the log-likelihood ratios of a change have the largest sum."""
    return int(evidence[::-1].cumsum()[::-1][: len(evidence) - BLOCK].argmax())


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=1e6).clip(-1e6, 1e6)
