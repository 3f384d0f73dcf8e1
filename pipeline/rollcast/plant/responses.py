"""Any model's step responses, and the gain, dead time and settling time that each shows.

They come from running the model. A linear system has its own, in `StateSpace.step_response`.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import scipy

from rollcast.data.spec import Spec
from rollcast.models.base import WorldModel
from rollcast.plant.log import ERROR_LIMIT, Record, flat

STEPS = (250, 1000, 4000)  # a test runs on until its second half is still
STILL = 1e-3
SETTLED = 0.02  # of the response's end
RISING_STEPS = 40  # in which the dead time of a response that never settles is looked for
MIN_OWN_SHARE = 0.005  # of the variance of an input's moves, that the others' must leave
CONFIDENCE = 0.95
DEGREES_OF_FREEDOM = 4  # five folds, or five members


class StepTests(NamedTuple):
    """For each input that moved, a lower and a higher setting of all inputs, in standard units."""

    names: list[str]
    rows: np.ndarray  # [2, inputs, columns]
    sizes: np.ndarray  # [inputs], in the input's own units

    @classmethod
    def of(cls, record: Record, spec: Spec) -> "StepTests":
        """Across one standard deviation around the mean, or from the first level to the last."""
        names, rows, sizes, scales = [], [], [], record.scales
        discrete = {action.name: action.levels for action in spec.actions}
        for name, own in spec.input_columns.items():
            levels, pair = discrete.get(name), np.zeros((2, record.columns))
            if np.ptp(record.values[:, own], axis=0).any():
                first_and_last = np.eye(own.stop - own.start)[[0, -1]]
                hot = (first_and_last - scales.mean[own]) / scales.deviation[own]
                pair[:, own] = hot if levels else [[-0.5], [0.5]]
                names.append(name)
                rows.append(pair)
                sizes.append(levels[-1] - levels[0] if levels else scales.deviation[own][0])
        return cls(names, np.reshape(rows, (-1, 2, record.columns)).swapaxes(0, 1), np.array(sizes))


class Estimate(NamedTuple):
    """A value and its 95% interval. Whatever cannot be told is NaN."""

    value: float
    low: float
    high: float


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


class Response(NamedTuple):
    """Times are in rows. A response that does not settle has neither gain nor settling time."""

    state: str
    input: str
    gain: Estimate = UNKNOWN
    dead_time: Estimate = UNKNOWN
    settling_time: Estimate = UNKNOWN
    sign: int = 0
    curve: np.ndarray = np.zeros(1)  # [steps + 1] for a unit of the input, NaN once it runs away
    margin: np.ndarray = np.zeros(1)  # half the width of the curve's 95% interval
    time_constant: Estimate = UNKNOWN  # the sum of the lags, or the rise after the dead time
    ramp_rate: Estimate = UNKNOWN  # in a row, if it may integrate
    gap: str = ""  # why the log tells nothing of this input


@runtime_checkable
class KnowsResponses(Protocol):
    """A model whose parameters are its gains and times."""

    def responses(self) -> list[Response]: ...


def measure_responses(
    model: WorldModel, record: Record, lengths: Sequence[int] = STEPS
) -> list[Response]:
    """For each state and input. Those of an input that the log does not excite say only why."""
    found = model.responses() if isinstance(model, KnowsResponses) else _run(model, record, lengths)
    known, gaps = {(r.state, r.input): r for r in found}, unexcited_inputs(record, model.spec)
    return [
        Response(*pair, gap=gaps[pair[1]]) if pair[1] in gaps else known[pair]
        for pair in product(model.spec.states, model.spec.input_columns)
    ]


def unexcited_inputs(record: Record, spec: Spec) -> dict[str, str]:
    """Those that never moved, or only together with others, so that no fit could part them."""
    names = list(spec.input_columns)
    levels = record.values[:, [own.stop - 1 for own in spec.input_columns.values()]]
    is_moved = np.array(
        [np.ptp(record.values[:, own], axis=0).any() for own in spec.input_columns.values()]
    )
    found = {
        name: "it never moved" for name, moved in zip(names, is_moved, strict=True) if not moved
    }
    moves = np.diff(levels, axis=0)[record.timeline.before[1:] > 0]
    gram = (moves.T @ moves) / np.outer(*[np.linalg.norm(moves, axis=0) + 1e-30] * 2)
    precision = np.linalg.inv(gram + MIN_OWN_SHARE / 1000 * np.eye(len(names)))
    for index in np.flatnonzero((precision.diagonal() > 1 / MIN_OWN_SHARE) & moves.any(axis=0)):
        is_tied = np.abs(precision[index]) > precision[index, index] / 10
        others = [name for name in np.array(names)[is_tied] if name != names[index]]
        found[names[index]] = f"it only moved together with {' and '.join(others)}"
    return found


def _run(model: WorldModel, record: Record, lengths: Sequence[int]) -> list[Response]:
    """From the most ordinary window of the record, with the other inputs at their means."""
    spec, tests = model.spec, StepTests.of(record, model.spec)
    if not tests.names:
        return []
    for steps in lengths:
        curves = _step_curves(model, record, tests, steps)
        moved = np.ptp(curves[:, steps // 2 :], axis=1)
        if (moved <= STILL * np.abs(curves).max(axis=1)).all() or steps > 4 * len(record):
            break
    found, quantile = [], scipy.special.stdtrit(DEGREES_OF_FREEDOM, (1 + CONFIDENCE) / 2)
    for state, name in enumerate(spec.states):
        for index, cause in enumerate(tests.names):
            members = curves[:, :, index, state]
            centre, spread = model.estimate(members)
            values = _features(centre)
            errors = model.estimate(np.array([_features(curve) for curve in members]))[1]
            halves = quantile * errors + [0, 0.5, 0.5, 0.5]  # a time is known to half a row at best
            lows = np.maximum(values - halves, [-np.inf, 0, 0, 0])
            gain, dead, settling, lag = map(Estimate, values, lows, values + halves)
            sign = int(np.sign(np.append(0, centre[np.isfinite(centre)])[-1]))
            found.append(
                Response(name, cause, gain, dead, settling, sign, centre, quantile * spread, lag)
            )
    return found


def settling_time(curve: np.ndarray) -> int:
    """The first index from which it stays within 2% of its end, or of its peak if it ends at 0."""
    end, peak = np.abs(curve[-1]), np.abs(curve).max()
    band = SETTLED * (end if end > SETTLED * peak else peak)
    return int(np.flatnonzero(~(np.abs(curve - curve[-1]) <= band)).max(initial=-1)) + 1


def _step_curves(model: WorldModel, record: Record, tests: StepTests, steps: int) -> np.ndarray:
    """[members, steps + 1, inputs, states] per unit of input. They turn NaN once they run away."""
    spec, scales, count = model.spec, record.scales, len(tests.names)
    windows = record.rows(record.positions[:: 1 + len(record) // 2000])
    usual = scales.restore(windows[:, np.square(windows).sum(axis=(0, 2)).argmin(), None])
    held = scales.restore(tests.rows.reshape(2 * count, -1)).astype(np.float32)
    usual = usual.repeat(2 * count, axis=1).astype(np.float32)
    outside = slice(len(spec.states), len(spec.observed))
    usual[-1, :, outside] = held[:, outside]
    rows = np.broadcast_to(held, (steps, *held.shape)).copy()
    window = flat(usual)[:, : spec.window_size(record.history)]
    runs = model.member_runs(window, rows[..., outside.stop :], rows[..., outside]).astype(float)
    is_lost = ~(np.abs(scales.standard(runs)) < 0.9 * ERROR_LIMIT)
    runs[np.maximum.accumulate(is_lost, axis=1)] = np.nan
    curves = (runs[:, :, count:] - runs[:, :, :count]) / tests.sizes[:, None]
    return np.pad(curves, [(0, 0), (1, 0), (0, 0), (0, 0)])


def _features(curve: np.ndarray) -> np.ndarray:
    """The gain, the dead time, the settling time and the time constant of one step response."""
    sizes = np.abs(curve)
    settling = settling_time(curve)
    if settling > 0.75 * len(curve):
        return np.array([np.nan, _dead_time(np.nan_to_num(sizes[:RISING_STEPS])), np.nan, np.nan])
    dead = _dead_time(sizes)
    return np.array([curve[-1], dead, settling, np.maximum(_rise_time(curve) - dead, 0)])


def _rise_time(curve: np.ndarray) -> float:
    """Until it has gone 63% of its way, as a lag has after one time constant."""
    if not abs(curve[-1]) > SETTLED * np.abs(curve).max():
        return np.nan
    rising = np.maximum.accumulate(curve / curve[-1])
    return float(np.interp(1 - 1 / np.e, rising, np.arange(len(curve))))


def _dead_time(sizes: np.ndarray) -> float:
    """Where the line through 5% and 10% of the peak, on the way up to half of it, meets zero."""
    if not sizes.max() > 0:
        return np.nan
    rising = sizes[: np.argmax(sizes >= sizes.max() / 2) + 1] / sizes.max()
    times = []
    for level in (0.05, 0.1):
        last = np.flatnonzero(rising < level)[-1]
        times.append(last + (level - rising[last]) / (rising[last + 1] - rising[last]))
    return max(2 * times[0] - times[1], 0.0)
