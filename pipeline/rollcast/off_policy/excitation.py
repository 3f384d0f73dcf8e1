"""Whether the log shows what each action does.

Under a controller alone, an action follows from the readings. No model can then tell what the
action does from what the readings do, however well it forecasts. It takes random moves, dither,
changes of setpoint or manual moves.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from rollcast.data.spec import Spec
from rollcast.data.splits import BLOCKS
from rollcast.data.timeline import Timeline
from rollcast.maths.moments import mean_and_deviation
from rollcast.models.base import WorldModel
from rollcast.off_policy.information import MIN_ORDER, outliers, relative_errors
from rollcast.off_policy.manual import moved_by_hand
from rollcast.plant.identify.arx import MIN_FEEDBACK, ArxFamily
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.log import PlantLog, Record

MIN_MOVES = 8
MAX_ROWS = 4000
# Rows to look back, fewer for a wide table.
MIN_ROWS_BACK, MAX_ROWS_BACK, MAX_INPUTS = 4, 24, 400
BLOCK = 50
# It follows from the present readings if they leave less than this share of its spread.
UNEXPLAINED_SPREAD = 0.1
# It follows from recent readings if they shrink the surprise in its moves to less than this.
UNEXPLAINED_SURPRISE = 0.3
# Readings logged with few digits explain less. Any help counts if the moves are this well known,
# and none is needed if a logged setpoint says that a controller ran.
SMALL_SURPRISE, SOME_HELP = 0.05, 0.9
ROUNDING = 1e-4
MIN_CHANGES = 4  # of a setpoint
MAX_RELATIVE_ERROR = 0.2  # the standard error of a step response, as a share of it
RESPONSE_STEPS = 300
REMEDY = "`rollcast experiment` writes a plant test for it."
SMALL_EFFECT = 0.25  # in the states' deviations, for a step of one deviation


def unknown_effects(judge: WorldModel, trained: Timeline, targets: Sequence[int]) -> dict[str, str]:
    """A sentence for each action whose effect the judge does not know. See `aimed_targets`."""
    rollouts, names = trained.rollouts, trained.rollouts.spec.action_names
    moves = np.diff(rollouts.action[trained.rows], axis=0)[trained.before[1:] > 0] != 0
    unknown = {
        name: f"{name} moved only {count} time(s) in the training part. {REMEDY}"
        for name, count in zip(names, moves.sum(axis=0), strict=True)
        if count < (1 if judge.is_linear else MIN_MOVES)
    }
    if judge.is_linear and not judge.review(rollouts).is_validated:
        agreed = {*unknown, *_agreed(judge, trained)}
        why = "the plausible plants differ on it"
        unknown |= {name: _unexcited(name, why) for name in names if name not in agreed}
    settled = {*unknown, *_moved_from_outside(judge, trained, targets)}
    for name in _controlled(trained, [name for name in names if name not in settled]):
        unknown[name] = _unexcited(name, "it follows from the other columns, as under a controller")
    return unknown | dict(judge.review(rollouts).unknown_effects)


def shows_feedback(judge: WorldModel, trained: Timeline) -> bool:
    """Whether the actions answer the readings, as under a controller."""
    arx = _arx(judge, trained) if judge.spec.actions else None
    return bool(arx and arx.regression.feedback_share() >= MIN_FEEDBACK)


def _unexcited(name: str, why: str) -> str:
    return f"{name} never varied on its own enough to show its effect: {why}. {REMEDY}"


def _agreed(judge: WorldModel, trained: Timeline) -> set[str]:
    """The actions on whose step response the members agree.

    A response counts until it moves a state by a standard deviation, as far as the log's moves do.
    """
    spec, rollouts = judge.spec, trained.rollouts
    start, count = trained.sample(judge.history, 1)[:1], len(spec.actions)
    windows, _, outside = trained.plan(start.repeat(1 + count), judge.history, 1)
    recorded = rollouts.action[trained.rows]
    held = np.tile(rollouts.action[trained.rows[start]], (1 + count, 1))
    for index, action in enumerate(spec.actions):
        others = [level for level in action.levels if level != held[0, index]]
        held[1 + index, index] = others[-1] if others else held[0, index] + recorded[:, index].std()
    steps = spec.encode(held)[None].repeat(RESPONSE_STEPS, axis=0)
    runs = judge.member_runs(windows, steps, outside.repeat(RESPONSE_STEPS, axis=0))
    deviation = mean_and_deviation(rollouts.observation[trained.rows, : len(spec.states)])[1]
    with np.errstate(all="ignore"):
        response, error = judge.estimate((runs[:, :, 1:] - runs[:, :, :1]) / deviation)
        is_large = ~(np.abs(response).max(axis=-1, keepdims=True) < 1)
        counts = is_large.cumsum(axis=0) - is_large == 0
        effect, error = (
            np.sqrt(np.square(part).mean(axis=0, where=counts)).max(axis=-1)
            for part in (response, error)
        )
    is_known = error <= MAX_RELATIVE_ERROR * np.maximum(effect, SMALL_EFFECT)
    return set(np.array(spec.action_names)[is_known].tolist())


def _moved_from_outside(judge: WorldModel, trained: Timeline, targets: Sequence[int]) -> set[str]:
    """The actions that setpoints or manual moves excite, even if a controller ran.

    Without those, a controller's answer to digits that the log lacks passes for excitation, and
    all members agree on a wrong effect. Whether there was enough, only a linear judge can tell.
    """
    rollouts, spec = trained.rollouts, judge.spec
    setpoints = [*rollouts.setpoints.values(), *rollouts.observation.T[list(targets)]]
    changes = sum(np.count_nonzero(np.diff(values[trained.rows])) for values in setpoints)
    is_refitted = isinstance(judge, StateSpaceModel)
    if changes >= (1 if judge.is_linear else MIN_CHANGES):
        # Refits of one model, like networks, also agree on actions that always moved together.
        is_trusted = judge.is_linear and not is_refitted
        return set(spec.action_names) if is_trusted else _pinned_down(_arx(judge, trained))
    found = set()
    if judge.review(rollouts).is_validated:  # its covariance says how much the moves have shown
        by_hand = moved_by_hand(rollouts.action[trained.rows], spec.actions)
        found = set(np.array(spec.action_names)[by_hand].tolist())
    # A network of windows can mistake a nonlinear controller for manual moves.
    if (judge.is_linear or is_refitted) and (arx := _arx(judge, trained)):
        found |= _pinned_down(arx) & _actions_where(outliers(arx) >= MIN_MOVES, spec)
    return found


def _arx(judge: WorldModel, trained: Timeline) -> ArxFamily | None:
    is_trained = np.isin(np.arange(len(trained.rollouts)), trained.rows)
    clean, history = PlantLog(trained.rollouts, is_trained).clean, max(judge.history, MIN_ORDER)
    is_enough = len(clean.positions(history)) >= 10 * BLOCKS
    return ArxFamily(Record(clean, history)) if is_enough else None


def _pinned_down(arx: ArxFamily | None) -> set[str]:
    if arx is None:
        return set()
    spec = arx.record.timeline.rollouts.spec
    return _actions_where(relative_errors(arx) <= MAX_RELATIVE_ERROR, spec)


def _actions_where(holds: np.ndarray, spec: Spec) -> set[str]:
    """From a flag for each encoded action. One with levels has several, and is left out."""
    names = [action.name for action in spec.actions if not action.levels]
    return {name for name in names if holds[spec.input_columns[name].start - len(spec.observed)]}


def _controlled(trained: Timeline, names: list[str]) -> list[str]:
    """Those of the actions that a linear law or decision trees predict from the readings."""
    if not names:
        return []
    # By their values, since one column of a one-hot action would give the others away.
    rollouts, trained = trained.rollouts, copy(trained)
    as_numbers = tuple(replace(action, levels=()) for action in rollouts.spec.actions)
    spec = replace(rollouts.spec, actions=as_numbers)
    trained.rollouts = replace(rollouts, spec=spec)
    observed, width = len(spec.observed), len(spec.observed) + len(spec.actions)
    most = np.clip(MAX_INPUTS // width, MIN_ROWS_BACK, MAX_ROWS_BACK)
    history = int(np.clip(min(np.median(trained.before), len(trained.rows) / 20), 2, most))
    positions = trained.positions(history)
    rows = np.hstack([trained.windows(positions, history), trained.actions(positions)])
    column = np.arange(rows.shape[1])
    is_present, is_state = column >= len(column) - width, column % width < len(spec.states)
    # Readings echo older actions, so a guess without them must see further back to be a fair rival.
    is_recent = column >= len(column) - max(history // 2, MIN_ROWS_BACK) * width
    found = []
    for name in names:
        own = len(column) - width + observed + spec.action_names.index(name)
        moved = rows[:, own] != rows[:, own - width]
        if moved.sum() < 2:
            found.append(name)
            continue
        # Up to half of the sample are moves, however rare they are.
        kinds = (np.flatnonzero(moved), np.flatnonzero(~moved))
        sample = np.sort(np.concatenate([k[:: 1 + 2 * len(k) // MAX_ROWS] for k in kinds]))
        mean, deviation = mean_and_deviation(rows[sample])
        table, moves, others = (rows[sample] - mean) / deviation, moved[sample], column != own
        now, recent, blind = (
            _miss(table[:, others & inputs], table[:, own], moves)
            for inputs in (is_present, is_recent, ~is_state)
        )
        needed = UNEXPLAINED_SURPRISE
        if recent < SMALL_SURPRISE and blind > ROUNDING:
            needed = np.inf if rollouts.setpoints else SOME_HELP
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
