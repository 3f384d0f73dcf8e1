"""The PID loops that made a log: as typed, or else from how each action follows an error."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from rollcast.plant.log import PlantLog, Record
from rollcast.plant.pid_forms import FILTER, NO_INTEGRAL, law_gains
from rollcast.plant.readings import robust_weights
from rollcast.settings.reward import RewardSettings

MIN_MOVES, MAX_ROWS = 30, 20_000
EXACT, MAX_MISS = 0.03, 0.35  # the law's typical miss, as a share of the typical move
DERIVATIVE_TIMES = (0.3, 100.0)  # in rows
MIN_MANUAL = 0.01  # of the rows
SETPOINT_LAG = 20  # readings, over which a setpoint that was not logged mostly stands still
SLOW_INTEGRAL, MIN_SIGNIFICANCE = 100, 5.0  # in rows, and in the law's typical misses
# For a state of which the log keeps only a few readings.
MIN_READINGS, MAX_READING_MISS, INTEGRAL_TIMES = 6, 0.1, np.geomspace(1.5, 5000, 100)


class InstalledLoop(NamedTuple):
    """As a `Pid` takes it, in the units of the columns that it was found from, and in rows."""

    action: int
    gains: np.ndarray  # the gain, the integral time and the derivative time
    miss: float
    is_excited: bool = True  # its setpoint moved, or the action left the law, as it does in manual
    follows_setpoint: bool = False  # the setpoint moved, and the action integrates the error


def recovered_loops(
    log: PlantLog, record: Record, track: Mapping[str, float | str]
) -> dict[int, InstalledLoop]:
    """By the place in `track`, for each state whose loop the newest rows of `record` show."""
    found, rollouts, newest = {}, log.clean.rollouts, slice(-MAX_ROWS, None)
    values, rows = record.values[newest], record.timeline.rows[newest]
    is_inside = np.minimum(record.timeline.before, record.timeline.after)[newest] > 0
    for place, (name, wanted) in enumerate(track.items()):
        is_named, state = isinstance(wanted, str), rollouts.spec.states.index(name)
        logged = rollouts.setpoints.get(str(wanted)) if is_named else np.full(len(rollouts), wanted)
        if logged is not None and not rollouts.spec.is_discrete:
            mean, deviation = (part[state] for part in record.scales)
            readings = log.readings[state]
            is_known = readings.is_read[newest] | (readings.kind == "sampled")
            if readings.kind == "compressed":  # a gap in the rows looks like a stored reading
                is_known = is_known & is_inside
            given = (logged[rows] - mean) / deviation, values[:, -record.actions :]
            known = np.flatnonzero(is_known)
            found[place] = installed_loop(values[:, state], *given, known, is_logged=is_named)
    return {place: loop for place, loop in found.items() if loop}


def with_typed_loops(
    recovered: Mapping[int, InstalledLoop],
    goal: RewardSettings,
    record: Record,
    effects: np.ndarray,
) -> dict[int, InstalledLoop]:
    """A faceplate's gain has no sign, so the log gives it, or else the `effects` [A, tracked]."""
    spec, deviation, typed = record.timeline.rollouts.spec, record.scales.deviation, {}
    for place, state in enumerate(goal.track):
        if (faceplate := goal.faceplate(state)).action:
            action, own = spec.action_names.index(faceplate.action), recovered.get(place)
            own = own if own and own.action == action else None
            sign = np.sign(own.gains[0] if own else effects[action, place] or faceplate.gain or 1)
            gains = law_gains(faceplate.standard(), spec.period_s or 1.0)
            gains[0] *= sign * deviation[spec.states.index(state)]
            gains[0] /= deviation[action - record.actions]
            typed[place] = InstalledLoop(action, gains, 0.0, not own or own.is_excited)
    taken = {loop.action for loop in typed.values()}
    others = {place: loop for place, loop in recovered.items() if loop.action not in taken}
    return dict(sorted((others | typed).items()))


def installed_loop(
    state: np.ndarray,
    setpoint: np.ndarray,
    actions: np.ndarray,
    rows: np.ndarray,
    is_logged: bool = True,
) -> InstalledLoop | None:
    """`rows` are those in which the state is known. Rows in manual count as outliers.

    Unless the setpoint `is_logged`, the loop may well have had others.
    """
    fitted = partial(_fitted, rows=rows, is_logged=is_logged)
    reading = np.interp(np.arange(len(state)), rows, state[rows])
    error = setpoint - reading
    # The action is a sum of these. It may answer the setpoint more gently than the reading.
    table = np.column_stack([-reading, error.cumsum() - error, setpoint])
    found = [
        fitted(table, action, index)
        for index, action in enumerate(actions.T)
        if np.count_nonzero(np.diff(action[rows])) >= MIN_MOVES
    ]
    best = min(found, key=lambda loop: loop.miss, default=None)
    if MIN_READINGS <= len(rows) < len(state) / 2 and (best is None or best.miss > EXACT):
        inverses = (_inverted(error, setpoint, own, i, rows) for i, own in enumerate(actions.T))
        if (inverse := min(inverses, key=lambda loop: loop.miss)).miss < MAX_READING_MISS:
            return inverse
    if best is None:
        return None
    if best.miss > EXACT:
        index = best.action

        def with_filter(logarithm: float) -> InstalledLoop:
            rate = _filtered_rate(reading, np.exp(logarithm))
            return fitted(np.column_stack([table, -rate]), actions[:, index], index)

        search = {"bounds": np.log(DERIVATIVE_TIMES), "options": {"xatol": 0.02}}
        other = with_filter(
            scipy.optimize.minimize_scalar(lambda x: with_filter(x).miss, **search).x
        )
        best = other if other.miss < best.miss / 1.5 and other.gains[2] > 0.1 else best
    return best if best.miss < MAX_MISS else None


def _fitted(
    table: np.ndarray, action: np.ndarray, index: int, rows: np.ndarray, is_logged: bool
) -> InstalledLoop:
    changes = np.diff(np.column_stack([action, table])[rows], axis=0)
    is_moved = changes[:, 0] != 0
    usual = np.median(np.abs(changes[is_moved, 0]))
    if not is_logged:
        changes[is_moved] = _without_ramps(changes[is_moved], np.diff(rows)[is_moved])
    moves, steps = changes[:, 0], changes[:, 1:]
    weights = robust_weights(steps[is_moved], moves[is_moved])
    gain, integral, _, derivative = np.append(weights, 0)[:4]
    misses = np.abs(moves - steps @ weights)
    typical = np.median(misses[is_moved])
    is_slight = abs(integral) * np.linalg.norm(steps[is_moved, 1]) < MIN_SIGNIFICANCE * typical
    integral = 0 if is_slight and abs(gain) > SLOW_INTEGRAL * abs(integral) else integral
    gain = gain if abs(gain) > abs(integral) else integral or 1e-12
    times = (
        min(gain / integral, NO_INTEGRAL) if gain * integral > 0 else NO_INTEGRAL,
        derivative / gain,
    )
    miss = float(typical / usual)
    is_excited = bool(steps[:, 2].any() or np.mean(misses > usual) > MIN_MANUAL)
    follows = bool(steps[:, 2].any() and times[0] < NO_INTEGRAL)
    return InstalledLoop(index, np.array([gain, *np.maximum(times, 0)]), miss, is_excited, follows)


def _without_ramps(changes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Another setpoint adds a ramp to the integral, which cancels against an earlier change."""
    earlier = np.roll(changes / lengths[:, None], SETPOINT_LAG, axis=0) * lengths[:, None]
    return (changes - earlier) / np.sqrt(2)


def _inverted(
    error: np.ndarray, setpoint: np.ndarray, action: np.ndarray, index: int, rows: np.ndarray
) -> InstalledLoop:
    """The PI whose inverse gives the known errors from the action. It needs none between them."""
    moves, known = np.diff(action, prepend=action[0]), error[rows]
    inverses = [
        scipy.signal.lfilter([1], [1, 1 / time - 1], moves)[rows] for time in INTEGRAL_TIMES
    ]
    shares = np.array([robust_weights(own[:, None], known) for own in inverses])
    misses = np.abs(shares * inverses - known) / (np.abs(known).mean() + 1e-12)
    sizes = np.where(shares[:, 0], np.quantile(misses, 0.75, axis=1), np.inf)
    best = sizes.argmin()
    is_excited = bool(np.ptp(setpoint) or np.mean(misses[best] > 1) > 5 * MIN_MANUAL)
    gains = np.array([1 / (shares[best, 0] or np.inf), INTEGRAL_TIMES[best], 0])
    return InstalledLoop(index, gains, float(sizes[best]), is_excited, bool(np.ptp(setpoint)))


def _filtered_rate(reading: np.ndarray, derivative_time: float) -> np.ndarray:
    share = 1 / (1 + derivative_time / FILTER)
    return scipy.signal.lfilter([share], [1, share - 1], np.diff(reading, prepend=reading[0]))
