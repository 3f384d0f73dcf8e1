"""Whether the log refutes the judge."""

from collections.abc import Iterator, Sequence

import numpy as np

from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.models.runs import mean_run
from rollcast.off_policy.excitation import MAX_ROWS, alternate_blocks
from rollcast.plant.diagnostics.residuals import errors_at

HORIZONS, MAX_STARTS = (1, 5, 10, 20), 500
TIE = 1.1  # two forecasts whose errors are within this ratio are as good
PERSISTENCE = "persistence (repeating the last reading)"
MIN_ROWS = 100
MAX_EXPLAINED = 0.5  # of the mean square of a state's errors
NEGLIGIBLE = 0.05  # as a share of the state's change in a step, by their root mean squares


def poor_forecasts(
    judge: WorldModel,
    compared: Timeline,
    tested: WorldModel,
    test: Timeline,
    targets: Sequence[int],
) -> Iterator[str]:
    """It must beat persistence on some state, and on no state may `tested` lose to it on `test`.

    Nothing could forecast the jumps of `targets`, so they do not count.
    """
    states = np.delete(judge.spec.states, targets)
    held_out = np.delete(_error_ratios(tested, test), targets)
    overall = np.delete(_error_ratios(judge, compared), targets)
    if (held_out > TIE).any():
        names = ", ".join(states[held_out > TIE])
        yield f"The model does not beat {PERSISTENCE} on {names}."
    elif not (overall < 1 / TIE).any():
        yield f"The model does not clearly beat {PERSISTENCE}."


def missing_dynamics(judge: WorldModel, trained: Timeline) -> Iterator[str]:
    """An error that follows from the readings is no disturbance, and so cannot be replayed.

    It would change with the policy. A linear model of a nonlinear plant may thus forecast the log
    well and still misjudge a policy.
    """
    from sklearn.ensemble import ExtraTreesRegressor

    starts, states = trained.sample(max(judge.history, 2), MAX_ROWS), np.array(judge.spec.states)
    if len(starts) < MIN_ROWS:
        return
    rollouts, rows = trained.rollouts, trained.rows[starts]
    change = (rollouts.next_observation[rows] - rollouts.observation[rows])[:, : len(states)]
    errors = errors_at(judge, trained, starts, 1)
    size = np.sqrt(np.square(errors).mean(axis=0))
    matters = size > NEGLIGIBLE * np.sqrt(np.square(change).mean(axis=0))
    if not np.isfinite(size).all():
        return
    inputs = np.hstack([trained.windows(starts, 2), trained.actions(starts), change - errors])
    trees = ExtraTreesRegressor(20, min_samples_leaf=3, max_features=20, random_state=0)
    half, explained = alternate_blocks(len(starts)), []
    for state, error in zip(states[matters], errors.T[matters], strict=True):
        left = 0.0
        for fitted in (half, ~half):
            trees.fit(inputs[fitted], error[fitted])
            left += np.square(error[~fitted] - trees.predict(inputs[~fitted])).sum()
        explained += [state] * int(left < (1 - MAX_EXPLAINED) * error @ error)
    if explained:
        yield (
            f"The model lacks some of the dynamics: its errors on {', '.join(explained)} follow "
            "from the readings. Raise model.updates, or try another model.kind."
        )


def _error_ratios(judge: WorldModel, rows: Timeline) -> np.ndarray:
    """[S]: its error over persistence's, as a geometric mean over the horizons."""
    starts = rows.sample(judge.history, MAX_STARTS)
    horizons = [h for h in HORIZONS if h <= rows.after[starts].max() + 1]
    truth, steps = rows.truth(starts, horizons[-1]), np.array(horizons) - 1
    now = rows.rollouts.observation[rows.rows[starts], : truth.shape[-1]]
    forecast = mean_run(judge, rows.plan(starts, judge.history, horizons[-1]))
    is_known = (steps[:, None] <= rows.after[starts])[..., None]
    with np.errstate(all="ignore"):
        own, persistence = (
            np.square((guess - truth)[steps]).mean(axis=1, where=is_known)
            for guess in (np.nan_to_num(forecast, nan=np.inf), now)
        )
        ratios = np.exp(np.log(own / persistence).mean(axis=0) / 2)
    return np.where(persistence.min(axis=0) > 0, ratios, 1.0)
