"""Whether the log shows what each action does.

Under a controller alone, an action follows from the readings. No model can then tell what the
action does from what the readings do, however well it forecasts. It takes random moves, dither,
changes of setpoint or manual moves.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from rollcast.data.faults import Screening
from rollcast.data.splits import BLOCKS
from rollcast.data.targets import aimed_targets
from rollcast.data.timeline import Timeline
from rollcast.maths.moments import mean_and_deviation
from rollcast.models.base import WorldModel
from rollcast.off_policy.information import LEAST_ORDER, effect_doubts, jolts
from rollcast.plant.identify.arx import ArxFamily
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.log import Record

FEWEST_MOVES = 8
MOST_ROWS = 4000
# Rows to look back, fewer for a wide table.
FEWEST_ROWS_BACK, MOST_ROWS_BACK, MOST_INPUTS = 4, 24, 400
BLOCK = 50
# It follows from the present readings if they leave less than this share of its spread.
UNEXPLAINED_SPREAD = 0.1
# It follows from recent readings if they shrink the surprise in its moves to less than this.
UNEXPLAINED_SURPRISE = 0.3
# Readings logged with few digits explain less. Any help counts if the moves are this well known.
SMALL_SURPRISE, SOME_HELP = 0.05, 0.9
ROUNDING = 1e-4
FEWEST_CHANGES = 4  # of a setpoint
MOST_DOUBT = 0.2  # the standard error of a step response, as a share of it


def doubts_on_actions(trained: Timeline, judge: WorldModel | None = None) -> dict[str, str]:
    """For each action whose effect is in doubt, a sentence.

    It is not in doubt if the log pins its effect down, or if it does not follow from the readings.
    """
    rollouts, spec = trained.rollouts, trained.rollouts.spec
    moves = np.diff(rollouts.action[trained.rows], axis=0)[trained.before[1:] > 0] != 0
    counts = dict(zip(spec.action_names, moves.sum(axis=0).tolist(), strict=True))
    doubts = {
        name: f"{name} moved only {count} time(s) in the training part."
        for name, count in counts.items()
        if count < FEWEST_MOVES
    }
    known = [*doubts, *(_identified(trained, judge) if judge else ())]
    return doubts | {
        name: f"{name} never varied on its own enough to show its effect: it follows from the "
        "other columns, as under a controller. `rollcast experiment` writes a plant test for it."
        for name in _controlled(trained, [name for name in counts if name not in known])
    }


def _identified(trained: Timeline, judge: WorldModel) -> list[str]:
    rollouts = trained.rollouts
    setpoints = [*rollouts.setpoints.values(), *rollouts.observation.T[aimed_targets(trained)]]
    changes = sum(np.count_nonzero(np.diff(values[trained.rows])) for values in setpoints)
    has_changes = changes >= FEWEST_CHANGES
    # A network of windows can mistake a nonlinear controller for the plant, where ARX cannot.
    if not (has_changes or isinstance(judge, StateSpaceModel)):
        return []
    clean = Screening(trained).cleaned()
    if len(clean.positions(max(judge.history, LEAST_ORDER))) < 10 * BLOCKS:
        return []
    arx, spec = ArxFamily(Record(clean, max(judge.history, LEAST_ORDER))), judge.spec
    is_known = (effect_doubts(arx) <= MOST_DOUBT) & (has_changes | (jolts(arx) >= FEWEST_MOVES))
    names = [action.name for action in spec.actions if not action.levels]
    return [name for name in names if is_known[spec.input_columns[name].start - len(spec.observed)]]


def _controlled(trained: Timeline, names: list[str]) -> list[str]:
    """Those of the actions that a linear law or decision trees predict from the readings."""
    # By their values, since one column of a one-hot action would give the others away.
    rollouts, trained = trained.rollouts, copy(trained)
    as_numbers = tuple(replace(action, levels=()) for action in rollouts.spec.actions)
    spec = replace(rollouts.spec, actions=as_numbers)
    trained.rollouts = replace(rollouts, spec=spec)
    observed, width = len(spec.observed), len(spec.observed) + len(spec.actions)
    most = np.clip(MOST_INPUTS // width, FEWEST_ROWS_BACK, MOST_ROWS_BACK)
    history = int(np.clip(min(np.median(trained.before), len(trained.rows) / 20), 2, most))
    positions = trained.positions(history)
    rows = np.hstack([trained.windows(positions, history), trained.actions(positions)])
    column = np.arange(rows.shape[1])
    is_present, is_state = column >= len(column) - width, column % width < len(spec.states)
    # Readings echo older actions, so a guess without them must see further back to be a fair rival.
    is_recent = column >= len(column) - max(history // 2, FEWEST_ROWS_BACK) * width
    found = []
    for name in names:
        own = len(column) - width + observed + spec.action_names.index(name)
        moved = rows[:, own] != rows[:, own - width]
        if moved.sum() < 2:
            found.append(name)
            continue
        # Up to half of the sample are moves, however rare they are.
        kinds = (np.flatnonzero(moved), np.flatnonzero(~moved))
        sample = np.sort(np.concatenate([k[:: 1 + 2 * len(k) // MOST_ROWS] for k in kinds]))
        mean, deviation = mean_and_deviation(rows[sample])
        table, moves, others = (rows[sample] - mean) / deviation, moved[sample], column != own
        now, recent, blind = (
            _miss(table[:, others & inputs], table[:, own], moves)
            for inputs in (is_present, is_recent, ~is_state)
        )
        needed = SOME_HELP if ROUNDING < blind < SMALL_SURPRISE else UNEXPLAINED_SURPRISE
        if not (now >= UNEXPLAINED_SPREAD and recent >= needed * blind):
            found.append(name)
    return found


def alternate_blocks(count: int) -> np.ndarray:
    """A mask of half the rows. Neighbouring rows are alike, so they mostly stay together."""
    return np.arange(count) // max(min(BLOCK, count // 8), 1) % 2 == 0


def _miss(inputs: np.ndarray, action: np.ndarray, moves: np.ndarray) -> float:
    """The typical error, at its moves, of the better of two laws fitted to other rows."""
    from sklearn.ensemble import ExtraTreesRegressor

    half = alternate_blocks(len(action))
    inputs = np.hstack([inputs, np.ones((len(action), 1))])
    linear, bent = np.zeros((2, len(action)))
    # A saturated action says nothing of the law's slope.
    is_free = (action > action.min()) & (action < action.max())
    for fitted in (half, ~half):
        used = fitted & is_free if (fitted & is_free).sum() > 2 * inputs.shape[1] else fitted
        law = inputs @ np.linalg.lstsq(inputs[used], action[used])[0]
        linear[~fitted] = law[~fitted].clip(action.min(), action.max())
        features = np.column_stack([inputs, law])
        trees = ExtraTreesRegressor(20, max_features=min(features.shape[1], 20), random_state=0)
        bent[~fitted] = trees.fit(features[fitted], action[fitted]).predict(features[~fitted])
    return min(float(np.median(np.abs(guess - action)[moves])) for guess in (linear, bent))
