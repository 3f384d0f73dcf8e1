"""Weighs the evidence. Any one doubt makes the verdict `cannot tell`, unless the loss is plain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rollcast.actors.network import NetworkActor
from rollcast.data.targets import aimed_targets
from rollcast.data.timeline import Timeline
from rollcast.goals.goal import Goal
from rollcast.maths.moments import mean_and_deviation
from rollcast.models.base import WorldModel
from rollcast.off_policy.excitation import doubts_on_actions
from rollcast.off_policy.misfit import doubts_on_errors
from rollcast.off_policy.performance import Performance
from rollcast.off_policy.takeover import FEWEST_STEPS, Takeover, take_over

FEWEST_STRETCHES = 5
MOST_OUTSIDE = 0.25
SLIGHT = 0.02  # of the logged cost
# The model's error over persistence's, on average. Luck alone can bring it a little below 1.
MOST_ERROR_RATIO = 0.9
PERSISTENCE = "persistence (repeating the last reading)"
MOST_INDEXED = 30_000
MOST_ASKED = 3000
# In deviations. A dense log would otherwise make a hair's breadth count as new ground.
LEAST_RADIUS = 0.5


@dataclass(frozen=True, eq=False)
class Verdict:
    word: Literal["better", "worse", "cannot tell"]
    reasons: list[str]
    takeover: Takeover | None = None
    outside: float = 0.0

    @property
    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {"verdict": self.word, "verdict_reasons": " ".join(self.reasons)}
        if takeover := self.takeover:
            low, high = takeover.interval()
            found["judged"] = {
                "policy_return": takeover.policy_reward.sum(axis=0).mean(),
                "logged_return": takeover.logged_reward.sum(axis=0).mean(),
                "gain_low": low,
                "gain_high": high,
                "outside_data": self.outside,
            }
        return found


def judge_policy(
    judge: WorldModel | None,
    actor: NetworkActor,
    goal: Goal,
    trained: Timeline,
    test: Timeline,
    forecasts: Any,
    most_steps: int,
    cautions: Sequence[str],
    performance: Performance | None = None,
) -> Verdict:
    """`cautions` are the keys of `policy` that could keep it nearer its data.

    With a `performance`, the policy has taken over already.
    """
    if not goal.has_reward:
        return _undecided("There is no reward to judge by. Give one under `reward`.")
    if judge is None:
        return _undecided("There is no judge. It needs a model without images, and model.judge.")
    if forecasts is None or not len(test.rows):
        return _undecided("The test part is too short. Record more, or raise data.test_share.")
    takeover = (
        performance.policy if performance else take_over(judge, actor, goal, test, most_steps)
    )
    if not np.isfinite(takeover.policy_reward).all():
        return _undecided("Under the policy, the reward stops being a finite number.")
    readings = takeover.policy_observation[..., : len(judge.spec.observed)]
    visited = np.concatenate([readings, takeover.policy_action], axis=-1)
    outside = share_outside(visited[~np.isnan(visited[..., -1])], trained, test)
    (low, high), (steps, count) = takeover.interval(), takeover.logged_reward.shape
    doubts = list(_doubts_on_model(forecasts, aimed_targets(trained)))
    if count < FEWEST_STRETCHES or steps < min(FEWEST_STEPS, most_steps):
        doubts.append(
            "The test part is too short or too broken up to compare them on. Record more, or "
            "bridge small gaps with data.fill_rows."
        )
    for name in performance.unlogged if performance else ():
        doubts.append(
            f"The log has no setpoint {name}, so there is no logged error to compare with."
        )
    doubts += doubts_on_actions(trained, judge).values()
    # Then no finer doubt about the model could turn it round.
    is_plain = not doubts and high < -(high - low)
    if not is_plain:
        doubts += doubts_on_errors(judge, trained)
    # A policy exploits a model's errors, so one that loses in spite of them is simply worse.
    if outside > MOST_OUTSIDE and high >= 0:
        keys = " or ".join(f"policy.{key}" for key in cautions)
        advice = f"Raise {keys}, or narrow its limits." if keys else "Narrow its limits."
        doubts.append(f"The policy is too often where the model has seen no data. {advice}")
    # Setpoints to come differ from the logged ones, and that alone can undo a slight gain.
    slight = SLIGHT * abs(takeover.logged_reward.sum(axis=0).mean()) if performance else 0
    if low <= slight and high >= -slight:
        doubts.append("The difference between policy and log is within its uncertainty.")
    elif takeover.late_gain() * low < 0 and not is_plain:
        doubts.append("The difference turns round late in the stretches, so it may not last.")
    elif performance and performance.only_trades(low):
        doubts.append(
            "The policy trades error against travel, so that it wins on one and loses on the other."
        )
    facts = [
        f"Over {count} stretches of up to {steps} steps, the policy's return is "
        f"{takeover.policy_reward.sum(axis=0).mean():.4g} and the log's "
        f"{takeover.logged_reward.sum(axis=0).mean():.4g}. "
        f"The gain lies between {low:.4g} and {high:.4g}.",
        f"The policy leaves the data in {outside:.0%} of its steps.",
    ]
    if doubts:
        return Verdict("cannot tell", doubts + facts, takeover, outside)
    facts.append("The model beats persistence, and the log shows what each action does.")
    return Verdict("better" if low > 0 else "worse", facts, takeover, outside)


def share_outside(visited: np.ndarray, trained: Timeline, test: Timeline) -> float:
    """The share of `visited` (observation, action) rows that lie far from every training row.

    Far is further than 99% of the test part's own rows lie.
    """
    from scipy.spatial import cKDTree

    known = _pairs(trained, MOST_INDEXED)
    mean, deviation = mean_and_deviation(known)
    tree = cKDTree((known - mean) / deviation)
    usual = tree.query((_pairs(test, MOST_ASKED) - mean) / deviation)[0]
    asked = np.nan_to_num(visited[:: 1 + len(visited) // MOST_ASKED], nan=1e30)
    distances = tree.query((asked - mean) / deviation)[0]
    return float((distances > max(np.quantile(usual, 0.99), LEAST_RADIUS)).mean())


def _pairs(timeline: Timeline, most: int) -> np.ndarray:
    positions = np.arange(0, len(timeline.rows), 1 + len(timeline.rows) // most)
    return np.hstack([timeline.windows(positions, 1), timeline.actions(positions)])


def _undecided(reason: str) -> Verdict:
    return Verdict("cannot tell", [reason])


def _doubts_on_model(forecasts: Any, targets: list[int]) -> Iterator[str]:
    """Nothing could forecast the jumps of `targets`, so they do not count."""
    steps = np.array(forecasts.horizons) - 1
    model, persistence = (forecasts.rmse(name)[steps] for name in ("model", "persistence"))
    moving = np.setdiff1d(np.flatnonzero(persistence.min(axis=0) > 0), targets)
    ratios = (model[:, moving] / persistence[:, moving]).mean(axis=0)
    beaten = [forecasts.states[column] for column in moving[~(ratios < 1)]]
    if beaten:
        yield f"The model does not beat {PERSISTENCE} on {', '.join(beaten)}."
    elif not len(moving) or ratios.mean() > MOST_ERROR_RATIO:
        yield f"The model does not clearly beat {PERSISTENCE}."
