"""Whether the judge's errors are disturbances, as the takeover assumes, or dynamics that it lacks.

An error that follows from the readings would change with the policy, so it cannot be replayed. A
linear model of a nonlinear plant may forecast the log well and still misjudge a policy.
"""

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.off_policy.excitation import MOST_ROWS, alternate_blocks
from rollcast.plant.diagnostics.residuals import errors_at

FEWEST_ROWS = 100
MOST_EXPLAINED = 0.5  # of the mean square of a state's errors
NEGLIGIBLE = 0.05  # as a share of the state's change in a step, by their root mean squares


def doubts_on_errors(judge: WorldModel, trained: Timeline) -> list[str]:
    from sklearn.ensemble import ExtraTreesRegressor

    starts, states = trained.positions(max(judge.history, 2)), np.array(judge.spec.states)
    starts = starts[:: 1 + len(starts) // MOST_ROWS]
    if len(starts) < FEWEST_ROWS:
        return []
    rollouts, rows = trained.rollouts, trained.rows[starts]
    change = (rollouts.next_observation[rows] - rollouts.observation[rows])[:, : len(states)]
    errors = errors_at(judge, trained, starts, 1)
    size = np.sqrt(np.square(errors).mean(axis=0))
    matters = size > NEGLIGIBLE * np.sqrt(np.square(change).mean(axis=0))
    if not (matters.any() and np.isfinite(size).all()):
        return []
    inputs = np.hstack([trained.windows(starts, 2), trained.actions(starts), change - errors])
    trees = ExtraTreesRegressor(20, min_samples_leaf=3, max_features=20, random_state=0)
    half, explained = alternate_blocks(len(starts)), []
    for state, error in zip(states[matters], errors.T[matters], strict=True):
        left = 0.0
        for fitted in (half, ~half):
            trees.fit(inputs[fitted], error[fitted])
            left += np.square(error[~fitted] - trees.predict(inputs[~fitted])).sum()
        explained += [state] * int(left < (1 - MOST_EXPLAINED) * error @ error)
    if not explained:
        return []
    return [
        f"The model lacks some of the dynamics: its errors on {', '.join(explained)} follow from "
        "the readings. Raise model.updates, or try another model.kind."
    ]
