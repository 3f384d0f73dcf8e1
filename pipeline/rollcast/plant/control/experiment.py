"""Designs a plant test: steps that show what the actions do, within the user's limits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollcast.plant.control.design import LONGEST_HORIZON, Design

STEPS, FEWEST_ROWS = 24, 1200  # of each input, and of the whole test
MOST_MATCHED_ROWS = 2400  # the verdict weighs all rows alike, so a test should match a dull log
SHORTEST_HOLD = 40  # on average; a model in doubt may be far too quick
SIGNAL = 15.0  # the least height of a step's effect, in deviations of the noise
OVERSHOOT = 1.5  # the room that a step gets, beside its expected effect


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


def design_experiment(
    design: Design, doubted: Sequence[str], rng: np.random.Generator
) -> Experiment:
    """Setpoints are the safer to move, since their effect does not rest on a model in doubt.

    That takes a logged setpoint for each action. Otherwise the `doubted` actions move, or all.
    """
    spec, logged = design.spec, design.record.timeline.rollouts.setpoints
    loops = {
        name: state for state, name in design.tracking.settings.track.items() if name in logged
    }
    is_closed_loop = len(loops) >= len(spec.actions)
    if is_closed_loop:
        moves = [_setpoint_move(design, str(name), state) for name, state in loops.items()]
    else:
        moves = _action_moves(design, doubted or spec.action_names)
    # Half the settling time serves both the gain and the dynamics, and a loop settles sooner.
    hold = max(design.horizon // 2, SHORTEST_HOLD)
    length = max(STEPS * hold, FEWEST_ROWS, min(len(design.record), MOST_MATCHED_ROWS))
    columns = []
    for move in moves:
        turns = np.repeat(np.arange(length), rng.integers(hold // 2, 3 * hold // 2 + 1, length))
        columns.append(np.array(move[1:])[(turns[:length] + rng.integers(2)) % 2])
    settles = design.horizon < LONGEST_HORIZON and len(design.responses) > LONGEST_HORIZON
    return Experiment(moves, np.column_stack(columns), is_closed_loop, settles, hold)


def _setpoint_move(design: Design, name: str, state: str) -> Move:
    """Around the last setpoint, or as near it as the limits allow."""
    record, index = design.record, design.spec.states.index(state)
    mean, deviation = (part[index] for part in record.scales)
    logged = (record.timeline.rollouts.setpoints[name] - mean) / deviation
    least, most = design.problem.admissible_setpoints()[:, list(design.tracked).index(index)]
    # A model in doubt overstates the noise, which would make the steps far too large.
    noise = min(design.noise[index], np.diff(record.values[:, index]).std() / 2**0.5)
    half = min(max(logged.std(), SIGNAL * noise / 2), (most - least) / 2 / OVERSHOOT)
    centre = np.clip(logged[-1], least + OVERSHOOT * half, most - OVERSHOOT * half)
    return _move(name, mean + deviation * centre, deviation * half)


def _action_moves(design: Design, names: Sequence[str]) -> list[Move]:
    """Around the log's mean. Together, their effects in the model leave the limits some room."""
    spec, record, (side, limit) = design.spec, design.record, design.problem.limits
    moved = [action for action in spec.actions if action.name in names]
    columns = [spec.input_columns[a.name].start - len(spec.observed) for a in moved]
    effects = np.abs(design.responses[: design.horizon, columns]).max(axis=0) + 1e-12
    half = np.maximum(SIGNAL / 2 / (effects / design.noise).max(axis=1), 1.0)
    reach = OVERSHOOT * (half @ effects)[design.problem.limited]
    # Where the log's mean is beyond a limit already, the steps stay as small as is of any use.
    half *= np.clip((side * limit / reach).min(initial=1.0), 0.1, 1.0)
    mean, deviation = (part[-record.actions :][columns] for part in record.scales)
    found = []
    for action, centre, size in zip(moved, mean, half * deviation, strict=True):
        size = min(size, (action.high - action.low) / 2)
        move = _move(action.name, np.clip(centre, action.low + size, action.high - size), size)
        found.append(Move(action.name, action.low, action.high) if action.levels else move)
    return found


def _move(name: str, centre: float, half: float) -> Move:
    """Rounded inwards, to numbers that an operator would type."""
    digits = 1 - int(np.floor(np.log10(half))) if half > 0 else 6
    low, high = np.ceil((centre - half) * 10.0**digits), np.floor((centre + half) * 10.0**digits)
    return Move(
        name, *(round(float(level) / 10.0**digits, max(digits, 0)) for level in (low, high))
    )
