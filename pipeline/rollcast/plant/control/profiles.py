"""What a log shows of healthy sensors and actuators, for the guards to compare with."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollcast.data.spec import Spec
from rollcast.plant.angles import nearest_turn
from rollcast.plant.log import Record
from rollcast.plant.system import StateSpace

NEVER = 1e30  # a threshold that nothing reaches; exported code has no infinities
JUMP = 5.0  # times a state's largest logged step
MAX_REPEAT_SHARE = 0.3  # of the rows of a sensor whose noise shows in its last digit
MIN_REPEATS, FALSE_ALARMS = 5, 1e-8  # of a frozen sensor, and the chance of as many in a row
# A move that a sensor cannot miss, in steps of its resolution and as a share of its range.
CLEAR_STEPS, CLEAR_SHARE = 4.0, 0.2
REPLAYED_ROWS, REST_MARGIN = 3000, 1.5  # of the log, and a factor on what its rests hid
MIN_MOVES = 50  # that show an actuator's resolution
MAX_RETURN = 0.05  # of an action's logged range, in a step


class SensorProfile(NamedTuple):
    """Each has a value for each reading, in its units. A setpoint's are its state's."""

    low: Any  # the logged range, of a state and its setpoint together
    high: Any
    tolerance: Any  # a difference that noise or rounding could make
    jump: Any  # a step that is suspect even within that range
    interval: Any  # the rows from one sample to the next, for a value that is held between them
    max_repeats: Any  # of a live sensor; `NEVER` for a coarse one, which may rest for ever
    lively_step: Any  # a step that shows the sensor's noise
    max_unexplained: Any  # the observer's summed errors, while a live sensor's reading rests
    floor: Any  # where the sensor saturates
    ceiling: Any
    period: Any  # of an angle, or else 0


class ActuatorProfile(NamedTuple):
    """Each has a value for each action, in its units."""

    logged_ends: Any  # [2, A] of a range that only the log gave, or else `NEVER`
    credible: Any  # [2, A]: an applied value beyond these is a code, and no position
    usual_move: Any
    resolution: Any
    effects: Any  # [S, A]: on each state, beside that of its strongest action
    settling: Any  # in rows


def sensor_profile(
    record: Record,
    ranges: np.ndarray,
    spec: Spec,
    track: Mapping[str, float | str],
    lags: np.ndarray,
    periods: Mapping[str, float] = {},
) -> SensorProfile:
    """`spec` is the policy's. `lags` [S] are the observer's, and `periods` those of any angles."""
    timeline, count = record.timeline, record.states
    values = timeline.rollouts.observation[timeline.rows].astype(float)
    steps = timeline.rollouts.next_observation[timeline.rows] - values
    ends = ranges.clip(-NEVER, NEVER)
    found = {}
    for index, name in enumerate(timeline.rollouts.spec.observed):
        own = _any_signal(values[:, index], steps[:, index], periods.get(name, 0.0))
        if index < count:
            own = _sensor(own, steps[:, index], lags[index], *ends[:, index])
        found[name] = own
    for state, setpoint in track.items():
        if isinstance(setpoint, str):
            own = found[state]
            logged = timeline.rollouts.setpoints.get(setpoint)
            usual = own[:2] if logged is None else np.quantile(logged[timeline.rows], [0.01, 0.99])
            low, high = min(own.low, usual[0]), max(own.high, usual[1])
            found[state] = own._replace(low=low, high=high)
            found[setpoint] = _unscreened(low, high, own.tolerance, own.period)
    return SensorProfile(*np.transpose([found[name] for name in spec.observed]))


def allowing_logged_rests(
    profile: SensorProfile, record: Record, linear: StateSpace, gain: np.ndarray
) -> SensorProfile:
    """A coarse reading also rests while a load undoes a move. The log shows how far that goes."""
    count, rows = record.states, slice(-REPLAYED_ROWS, None)
    is_coarse = ((profile.max_repeats >= NEVER) & (profile.interval == 1))[:count]
    if not is_coarse.any():
        return profile
    state, total, totals = np.zeros((1, linear.order)), np.zeros(count), []
    for row, target in zip(record.values[rows], record.target[rows], strict=True):
        state, predicted = linear.step(state, row[None, count:])
        state = state + (target - predicted) @ gain
        total = (total + target - predicted[0]) * (target == row[:count])
        totals.append(total)
    # The first rows are the observer's own start.
    hidden = np.quantile(np.abs(totals[len(totals) // 10 :]), 0.999, axis=0)
    hidden = np.nan_to_num(hidden) * is_coarse * record.scales.deviation[:count]
    allowed = np.pad(REST_MARGIN * hidden, (0, len(profile.low) - count))
    return profile._replace(max_unexplained=np.maximum(profile.max_unexplained, allowed))


def actuator_profile(record: Record, spec: Spec, responses: np.ndarray) -> ActuatorProfile:
    """`responses` [steps, action_size, S] last until the plant has settled."""
    timeline, columns = record.timeline, []
    rollouts, is_joined = timeline.rollouts, timeline.after[:-1] > 0
    for index, action in enumerate(spec.actions):
        values = rollouts.action[timeline.rows, index].astype(float)
        moves = np.abs(np.diff(values))[is_joined]
        moves, span = moves[moves > 0], action.high - action.low
        is_logged = np.isin([action.low, action.high], rollouts.action[:, index]).all()
        is_logged &= not action.levels
        low, high = min(action.low, values.min()), max(action.high, values.max())
        reach = max((10 if is_logged else 2) * (high - low), abs(low + high) / 2)
        usual = np.quantile(moves, 0.9) if len(moves) else span
        resolution = moves.min() if len(moves) >= MIN_MOVES else 0.0
        resolution *= np.median(moves) <= 4 * resolution if resolution else 0
        usual = max(min(usual, MAX_RETURN * (np.ptp(values) or span)), resolution)
        columns.append(
            [
                *((action.low, action.high) if is_logged else (NEVER, NEVER)),
                *((low + high) / 2 + side * reach for side in (-1, 1)),
                *((NEVER, 0.0) if action.levels else (usual, resolution)),
            ]
        )
    table, effects = np.transpose(columns), np.abs(responses).max(axis=0).T
    places = (spec.input_columns[name] for name in spec.action_names)
    firsts = [place.start - len(spec.observed) for place in places]
    effects = np.maximum.reduceat(effects, firsts, axis=1)
    effects /= effects.max(axis=1, keepdims=True) + 1e-12
    settling = np.full(len(spec.actions), float(len(responses)))
    return ActuatorProfile(table[:2], table[2:4], table[4], table[5], effects, settling)


def observer_lags(linear: StateSpace, gain: np.ndarray, steps: int) -> np.ndarray:
    """[S]: the most that the observer's errors add up to, after a step of 1 in that reading."""
    count = len(gain)
    readings, state = np.eye(1 + count, count, -1), np.zeros((1 + count, linear.order))
    errors = []
    for _ in range(steps):
        state, predicted = linear.step(state, np.zeros((1 + count, linear.inputs)))
        error = readings - predicted
        state = state + error @ gain
        errors.append((error[1:] - error[0]).diagonal())
    return np.abs(np.cumsum(errors, axis=0)).max(axis=0)


def _unscreened(low: float, high: float, tolerance: float, period: float) -> SensorProfile:
    """Of a signal that may step, and may rest for ever."""
    return SensorProfile(low, high, tolerance, NEVER, 1, NEVER, NEVER, NEVER, -NEVER, NEVER, period)


def _any_signal(values: np.ndarray, steps: np.ndarray, period: float) -> SensorProfile:
    low, high = values.min(), values.max()
    room = 0 if high > low else max(abs(high), 1) / 20
    sizes, span = np.abs(nearest_turn(steps, 0, period)), high - low + 2 * room
    noise = max(np.quantile(sizes, 0.9), sizes.min(where=sizes > 0, initial=span))
    return _unscreened(low - room, high + room, np.clip(noise, span / 50, span / 10), period)


def _sensor(
    signal: SensorProfile, steps: np.ndarray, lag: float, floor: float, ceiling: float
) -> SensorProfile:
    changes = np.flatnonzero(steps)
    if len(changes) < 2:
        return signal
    sizes, holds = np.abs(nearest_turn(steps[changes], 0, signal.period)), np.diff(changes)
    resolution, usual = sizes.min(), np.median(sizes)
    # A lab value is held for a fixed time, or steps by any amount. A coarse one does neither.
    is_fine, short = usual >= 3 * resolution, np.quantile(holds, 0.1)
    is_sampled = short >= 2 and (is_fine or np.median(holds) <= 1.25 * short)
    repeats = max(1 - len(changes) / len(steps), 0.01)
    if is_sampled and is_fine:
        max_repeats = 3 * holds.max()
    elif repeats < MAX_REPEAT_SHARE:
        max_repeats = max(np.log(FALSE_ALARMS) / np.log(repeats), 2 * holds.max(), MIN_REPEATS)
    else:
        max_repeats = NEVER
    return signal._replace(
        jump=JUMP * sizes.max(),
        interval=np.quantile(holds, 0.9).round() if is_sampled else 1,
        max_repeats=max_repeats,
        lively_step=max(usual / 10, 1.5 * resolution),
        max_unexplained=lag
        * max(CLEAR_STEPS * resolution, CLEAR_SHARE * (signal.high - signal.low)),
        floor=floor,
        ceiling=ceiling,
    )
