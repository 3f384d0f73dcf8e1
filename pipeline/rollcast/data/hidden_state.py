"""How many rows a data set's dynamics need, where there are delays or unobserved states."""

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.maths.moments import mean_and_deviation

MAX_HISTORY, MAX_DELAY, MAX_INPUTS = 12, 64, 500
MIN_ROWS, MAX_ROWS = 4000, 10_000
FEATURES, RIDGE = 300, 1e-3
# Earlier rows also patch a poor fit of a state that needs none, but never by this much.
MIN_CUT = 0.5
NEGLIGIBLE = 0.1  # of the standard deviation of a state's change
MAX_LOSS = 1.2  # of a shorter history, over the least error
# One row that lowers the error by this share, and by this many times what those before it did.
MIN_DROP, SUDDEN = 0.03, 5.0


def needed_history(timeline: Timeline) -> int:
    """The fewest rows that serve, if earlier rows show a dead time or halve an error, or 1."""
    if len(timeline.rows) < MIN_ROWS:
        return 1
    width = len(timeline.rollouts.spec.observed) + timeline.rollouts.spec.action_size
    most = int(min(MAX_DELAY, np.median(timeline.before) / 2, MAX_INPUTS // width))
    if most < 2:
        return 1
    positions = timeline.positions(most)
    errors = _errors(timeline, positions[:: 1 + len(positions) // MAX_ROWS], most)
    return max(map(_rows_for, errors.T[errors[0] > NEGLIGIBLE]), default=1)


def _rows_for(errors: np.ndarray) -> int:
    """From one state's error at each history."""
    delayed = _delayed_rows(errors)
    errors = errors[: delayed + MAX_HISTORY]
    if not (delayed or errors.min() < MIN_CUT * errors[0]):
        return 1
    is_enough = errors <= max(MAX_LOSS * errors.min(), NEGLIGIBLE / 2)
    return max(1 + int(is_enough.argmax()), delayed)


def _delayed_rows(errors: np.ndarray) -> int:
    """The history that holds a dead time, or 0. Under noise, it may cut the error only a little.

    Rows that average out noise or patch a poor fit help less and less. The row of a dead time helps
    all at once, after others that did not.
    """
    drops = 1 - errors[1:] / errors[:-1].clip(min=NEGLIGIBLE / 2)
    drops[errors[:-1] <= NEGLIGIBLE] = 0
    before = np.maximum(drops[:-2], drops[1:-1])
    found = np.flatnonzero(drops[2:] > np.maximum(MIN_DROP, SUDDEN * before))
    return int(found[-1]) + 4 if len(found) else 0


def _errors(timeline: Timeline, positions: np.ndarray, most: int) -> np.ndarray:
    """[history, states], on unseen rows and in deviations of each state's change.

    The fit is nonlinear in the present row, by random features, and linear in the earlier ones.
    An ARX fit would not do, since it mistakes a nonlinearity for a hidden state.
    """
    rollouts, rows, rng = timeline.rollouts, timeline.rows[positions], np.random.default_rng(0)
    change = rollouts.next_observation[rows] - rollouts.observation[rows]
    change = _standardised(change[:, : len(rollouts.spec.states)])
    table = np.hstack([timeline.windows(positions, most), timeline.actions(positions)])
    present, *earlier = np.hsplit(_standardised(table), most)[::-1]
    width = present.shape[1]
    mixing, shifts = rng.normal(0, width**-0.5, (width, FEATURES)), rng.normal(size=FEATURES)
    inputs = np.hstack([np.tanh(present @ mixing + shifts), present, *earlier])
    is_held, errors = np.arange(len(rows)) % 200 < 50, []
    fitted, held = inputs[~is_held], inputs[is_held]
    gram, moments = fitted.T @ fitted, fitted.T @ change[~is_held]
    for size in FEATURES + width * np.arange(1, most + 1):
        weights = np.linalg.solve(gram[:size, :size] + RIDGE * np.eye(size), moments[:size])
        errors.append((held[:, :size] @ weights - change[is_held]).std(axis=0))
    return np.array(errors)


def _standardised(rows: np.ndarray) -> np.ndarray:
    mean, deviation = mean_and_deviation(rows)
    return (rows.astype(float) - mean) / deviation
