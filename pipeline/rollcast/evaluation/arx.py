"""The linear baseline: every state from the last rows of all columns, by least squares."""

import numpy as np

from rollcast.data.timeline import Timeline

ORDER = 8
# The fit takes evenly spaced rows beyond this many numbers.
MOST_CELLS = 20_000_000


def fit_arx(timeline: Timeline) -> np.ndarray | None:
    """Weights [inputs + 1, states], or None when there are fewer rows than weights."""
    rollouts, positions = timeline.rollouts, timeline.positions(ORDER)
    width = rollouts.spec.window_size(ORDER) + rollouts.spec.action_size + 1
    positions = positions[:: 1 + len(positions) * width // MOST_CELLS]
    if len(positions) < width:
        return None
    inputs = _inputs(timeline.windows(positions, ORDER), timeline.actions(positions))
    following = rollouts.next_observation[timeline.rows[positions], : len(rollouts.spec.states)]
    # Else a column in small units would count as rounding error beside one in large units.
    sizes = np.abs(inputs).max(axis=0)
    sizes[sizes == 0] = 1
    return np.linalg.lstsq(inputs / sizes, following.astype(np.float64))[0] / sizes[:, None]


def arx_open_loop(
    weights: np.ndarray, windows: np.ndarray, actions: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """windows [N, F], actions and next outside inputs [T, N, .] -> states [T, N, S]."""
    states = []
    with np.errstate(all="ignore"):  # an unstable fit overflows, and its score is left out
        for action, given in zip(actions, outside, strict=True):
            states.append(_inputs(windows, action) @ weights)
            windows = np.hstack([windows, action, states[-1], given])[:, -windows.shape[1] :]
    return np.stack(states)


def _inputs(windows: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.hstack([windows, actions, np.ones((len(windows), 1))])
