"""Designs a plant test: steps that show what the actions do, within the user's limits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from rollcast.errors import RollcastError
from rollcast.plant.control.design import MAX_HORIZON, Design

STEPS, MIN_ROWS = 24, 1200  # of each input, and of the whole test
MAX_MATCHED_ROWS = 2400  # the verdict weighs all rows alike, so a test should match a dull log
MIN_HOLD = 40  # on average; a model in doubt may be far too quick
SIGNAL = 15.0  # the least height of a step's effect, in deviations of the noise
OVERSHOOT = 1.5  # the room that a step gets, beside its expected effect
MIN_SHARE = 0.05  # of the wanted steps, below which a test shows nothing
MAX_SHIFT = 0.5  # of an action's mean, in deviations; a test shows the plant where it runs
UPSETS = 0.995  # the share of the log's own upsets that the limits leave room for


class Move(NamedTuple):
    """An input takes turns at two levels."""

    name: str
    low: float
    high: float


class Experiment(NamedTuple):
    moves: list[Move]
    rows: np.ndarray  # [rows, moves]
    is_closed_loop: bool  # it moves setpoints, and not actions
    settles: bool
    hold: int


class StepSizes(NamedTuple):
    """The steps that M inputs would best take, and their effects, in standard units."""

    names: list[str]
    columns: np.ndarray  # [M] of the record, whose units they have
    centre: np.ndarray  # [M]
    half: np.ndarray  # [M]
    ranges: np.ndarray  # [2, M]
    gains: np.ndarray  # [M, S]: of the centres
    peaks: np.ndarray  # [M, S]: the largest effect of steps with a `half` of 1
    upsets: np.ndarray  # [N, S]: what these inputs do not explain of the logged states
    max_shift: float | None = None  # of a centre


def design_experiment(
    design: Design, doubted: Sequence[str], rng: np.random.Generator
) -> Experiment:
    """Setpoints are the safer to move, since their effect does not rest on a model in doubt.

    That takes a logged setpoint for each action. Otherwise the `doubted` actions move, or all.
    """
    spec, logged = design.spec, design.record.timeline.rollouts.setpoints
    track = design.tracking.settings.track
    loops = {str(name): state for state, name in track.items() if name in logged}
    is_closed_loop = len(loops) >= len(spec.actions)
    names = list(loops) if is_closed_loop else list(doubted or spec.action_names)
    # Half the settling time serves both the gain and the dynamics, and a loop settles sooner.
    hold = max(design.horizon // 2, MIN_HOLD)
    length = max(STEPS * hold, MIN_ROWS, min(len(design.record), MAX_MATCHED_ROWS))
    is_high = np.column_stack([_turns(length, hold, rng) for _ in names])
    settles = design.horizon - design.dead_steps < MAX_HORIZON < len(design.responses)
    if is_closed_loop:
        steps = _setpoint_steps(design, loops)
    else:
        steps = _action_steps(design, names, 2 * is_high - 1, settles)
    centre, half = _within_limits(design, steps)
    mean, deviation = (part[steps.columns] for part in design.record.scales)
    moves = list(map(_rounded, names, mean + deviation * centre, deviation * half))
    discrete = {a.name: Move(a.name, a.low, a.high) for a in spec.actions if a.levels}
    moves = [discrete.get(move.name, move) for move in moves]
    rows = np.where(is_high, [move.high for move in moves], [move.low for move in moves])
    return Experiment(moves, rows, is_closed_loop, settles, hold)


def _turns(length: int, hold: int, rng: np.random.Generator) -> np.ndarray:
    turns = np.repeat(np.arange(length), rng.integers(hold // 2, 3 * hold // 2 + 1, length))
    return (turns[:length] + rng.integers(2)) % 2


def _setpoint_steps(design: Design, loops: dict[str, str]) -> StepSizes:
    """Around the last setpoints. One that never moved has no logged range to keep to."""
    record, columns = design.record, np.array([*map(design.spec.states.index, loops.values())])
    mean, deviation = (part[columns] for part in record.scales)
    logged = np.column_stack([record.timeline.rollouts.setpoints[name] for name in loops])
    logged, states = (logged - mean) / deviation, record.values[:, : record.states]
    # A model in doubt overstates the noise, which would make the steps far too large.
    noise = np.minimum(design.noise, np.diff(states, axis=0).std(axis=0) / 2**0.5)[columns]
    half = np.maximum(logged.std(axis=0), SIGNAL * noise / 2)
    room = np.where(np.ptp(logged, axis=0) > noise, 0, SIGNAL * noise)
    ranges = np.stack([logged.min(axis=0) - room, logged.max(axis=0) + room])
    # The other states go where the actions take them, on the way to these setpoints.
    settled = design.responses[: design.horizon][-1]
    gains = np.linalg.pinv(settled[:, columns]) @ settled
    gains[:, columns] = np.eye(len(columns))
    # A state that only lags behind the others is no upset, but one that overshoots is.
    recent = {"size": design.horizon, "axis": 0, "origin": (design.horizon - 1) // 2}
    static = states[:, columns] @ gains
    least = scipy.ndimage.minimum_filter1d(static, **recent)
    most = scipy.ndimage.maximum_filter1d(static, **recent)
    upsets = states - states.clip(least, most)
    upsets[:, columns] = 0
    return StepSizes(list(loops), columns, logged[-1], half, ranges, gains, np.abs(gains), upsets)


def _action_steps(design: Design, names: list[str], signs: np.ndarray, settles: bool) -> StepSizes:
    """Around the log's mean. `signs` [rows, M] tell when each is high."""
    spec, record, linear = design.spec, design.record, design.linear
    moved = [spec.actions[spec.action_names.index(name)] for name in names]
    if still := [action.name for action in moved if action.low == action.high]:
        raise RollcastError(
            f"{still[0]} never moved in the log, so its range is not known. Give it in "
            "policy.action_low and action_high."
        )
    own = np.array([spec.input_columns[name].start - len(spec.observed) for name in names])
    columns, effects = (
        own + record.columns - record.actions,
        design.responses[: design.horizon, own],
    )
    half = SIGNAL / 2 / (np.abs(effects).max(axis=0) / design.noise + 1e-12).max(axis=1)
    # The runs are with no input, with each one's steps alone, and with all as they were logged.
    inputs = np.zeros((max(len(signs), len(record.values)), 2 + len(own), linear.inputs))
    inputs[: len(signs), 1 + np.arange(len(own)), columns - record.states] = signs
    inputs[: len(record.values), -1, columns - record.states] = record.values[:, columns]
    with np.errstate(all="ignore"):
        runs = linear.run(np.zeros((inputs.shape[1], linear.order)), inputs).predicted
        runs = runs[:, 1:] - runs[:, :1]
    peaks = np.abs(runs[: len(signs) if linear.spectral_radius < 1.001 else design.horizon, :-1])
    upsets = record.target - runs[: len(record.values), -1] if settles else record.target
    ranges = design.problem.actions[:2, own]
    centre, half = np.zeros(len(own)), np.maximum(half, 1.0)
    return StepSizes(
        names, columns, centre, half, ranges, effects[-1], peaks.max(axis=0), upsets, MAX_SHIFT
    )


def _within_limits(design: Design, steps: StepSizes) -> tuple[np.ndarray, np.ndarray]:
    """The largest steps that keep every limit, and then the nearest centres: a linear programme.

    Its unknowns are the steps' share, the centres, and their distances from the wanted ones.
    """
    problem, count, (low, high) = design.problem, len(steps.names), steps.ranges
    (side, limit), limited = problem.limits, problem.limited
    half = np.minimum(steps.half, (high - low) / 2)[:, None]
    margins = np.quantile(side * steps.upsets[:, limited], UPSETS, axis=0)
    reach, shift = OVERSHOOT * steps.peaks[:, limited].T @ half, (side * steps.gains[:, limited]).T
    one, none = np.eye(count), np.zeros((count, count))
    constraints = [
        ([reach, shift, 0 * shift], side * limit - np.maximum(margins, problem.back_off)),
        ([half, one, none], high),
        ([half, -one, none], -low),
        ([0 * half, one, -one], steps.centre),
        ([0 * half, -one, -one], -steps.centre),
    ]
    rows, bounds = zip(*constraints, strict=True)
    costs = [-10 * count * (1 + half.max())] + [0] * count + [1] * count
    ends = [(MIN_SHARE, 1)] + [(None, None)] * count + [(0, steps.max_shift)] * count
    found = scipy.optimize.linprog(costs, np.block(list(rows)), np.hstack(bounds), bounds=ends)
    if not found.success:
        limits = ", ".join(map(str, design.tracking.settings.bounds))
        raise RollcastError(
            f"no steps of {', '.join(steps.names)} within their range are sure to keep {limits}, "
            "beside the upsets that the log shows. Widen reward.limits for the test."
        )
    return found.x[1 : 1 + count], found.x[0] * half[:, 0]


def _rounded(name: str, centre: float, half: float) -> Move:
    """Inwards, to numbers that an operator would type."""
    digits = 1 - int(np.floor(np.log10(half))) if half > 0 else 6
    low, high = np.ceil((centre - half) * 10.0**digits), np.floor((centre + half) * 10.0**digits)
    return Move(
        name, *(round(float(level) / 10.0**digits, max(digits, 0)) for level in (low, high))
    )
