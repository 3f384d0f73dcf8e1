"""The verdict: an interval for the policy's gain, and two gates that say whether to believe it.

One gate asks whether the model is valid, and the other whether the data supports what the policy
does. Every other sentence only explains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rollcast.actors.limits import Limits
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.targets import aimed_targets
from rollcast.data.timeline import Timeline
from rollcast.goals.goal import Goal
from rollcast.models.base import Review, WorldModel
from rollcast.off_policy.excitation import unknown_effects
from rollcast.off_policy.interval import interval
from rollcast.off_policy.performance import Performance
from rollcast.off_policy.rollout import MIN_STEPS, Counterfactual, Replay
from rollcast.off_policy.support import Support, worst_reward
from rollcast.off_policy.validity import missing_dynamics, poor_forecasts

Word = Literal["better", "as good", "worse", "cannot tell"]

KEEPS_INSTALLED = (
    "The log supports nothing better than the PID loops that made it, so the policy is those loops."
)
INSTALLED_AS_GOOD = (
    "The PID loops that made the log are about as good as any controller that was found, so the "
    "policy is those loops."
)
VAGUE_MODEL = "The log shows the plant too vaguely to say whether any controller would do better."
MIN_STRETCHES = 5
MAX_EVENING = 3.0  # on the gain of a quiet stretch, beside that of a typical one
# As shares of the logged cost. Setpoints to come differ from the logged ones, and that alone can
# undo a slight gain.
SLIGHT, AS_GOOD = 0.02, 0.1


@dataclass(frozen=True, eq=False)
class Verdict:
    word: Word
    reasons: list[str]
    counterfactual: Counterfactual | None = None
    gain: tuple[float, float] = (-np.inf, np.inf)
    outside: float = 0.0  # the share of the policy's steps that leave the data
    doubts: Sequence[str] = ()  # those of the reasons that failed a gate
    beyond_the_log: Sequence[str] = ()  # states that the policy takes far from their logged range

    @property
    def is_log_as_good(self) -> bool:
        """Whether both gates are passed, and the policy could win a tenth at most."""
        size = abs(self.counterfactual.logged.returns.mean()) if self.counterfactual else 0
        return not self.doubts and self.gain[1] <= AS_GOOD * size

    @property
    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {"verdict": self.word, "verdict_reasons": " ".join(self.reasons)}
        if compared := self.counterfactual:
            low, high = self.gain
            found["judged"] = {
                "policy_return": compared.policy.returns.mean(),
                "logged_return": compared.logged.returns.mean(),
                **({"gain_low": low, "gain_high": high} if np.isfinite(low) else {}),
                "outside_data": self.outside,
            }
        return found


def judge_policy(
    judge: WorldModel | None,
    actor: NetworkActor,
    goal: Goal,
    rollouts: Rollouts,
    max_steps: int,
    cautions: Sequence[str],
    performance: Performance | None = None,
    tested: WorldModel | None = None,
) -> Verdict:
    """`cautions` are the keys of `policy` that could keep it nearer its data.

    With a `performance`, the policy has been run beside the log already. If the judge has learned
    from the test part, `tested` is the model that has not.
    """
    if not goal.has_reward:
        return _undecided("There is no reward to judge by. Give one under `reward`.")
    if judge is None:
        return _undecided("There is no judge. It needs a model without images, and model.judge.")
    review = judge.review(rollouts)
    is_present = np.arange(len(rollouts)) >= review.first_row
    test = Timeline(rollouts, is_present & (rollouts.split == Split.TEST))
    if not len(test.rows):
        return _undecided("The test part is too short. Record more, or raise data.test_share.")
    if performance:
        compared = performance.policy
    else:
        compared = Replay(judge, goal, test, max_steps).under(actor)
    case = _Case(judge, goal, rollouts.for_delivery(), compared, performance)
    # A model of the plant as it was before a change tells nothing of the judge.
    knows_plant = is_present[rollouts.learnable].sum() >= min(
        len(test.rows), rollouts.learnable.sum()
    )
    tested = tested if tested and knows_plant else judge
    refutations = [*review.invalid, *case.refutations(review, tested, test)]
    gaps = [*review.unsupported, *case.gaps_in_data(max_steps, cautions)]
    passed = "The log does not refute the model, and it shows what each action does."
    if performance and performance.keeps_installed:
        doubts = [*refutations, *gaps] or [VAGUE_MODEL] * performance.is_model_vague
        # The replay shows whether the recovered loops really do what the installed ones did.
        if not doubts and case.is_as_good:
            return Verdict("as good", [INSTALLED_AS_GOOD, passed])
        return Verdict("cannot tell", [KEEPS_INSTALLED, *doubts], doubts=doubts)
    if not np.isfinite(compared.gains).all():
        return _undecided(*refutations, *gaps, "Under the policy, the reward stops being finite.")
    evidence = compared, (case.low, case.high), case.outside_share
    if doubts := [*refutations, *gaps]:
        reasons = [*doubts, *case.figures()]
        return Verdict("cannot tell", reasons, *evidence, doubts, case.beyond_the_log)
    reasons = [*case.conclusion(), *case.figures(), passed]
    word: Word = "as good" if case.word == "cannot tell" and case.is_as_good else case.word
    return Verdict(word, reasons, *evidence, (), case.beyond_the_log)


class _Case:
    """The evidence on one policy."""

    def __init__(
        self,
        judge: WorldModel,
        goal: Goal,
        rollouts: Rollouts,
        compared: Counterfactual,
        performance: Performance | None,
    ) -> None:
        self.judge, self.rollouts = judge, rollouts
        self.compared, self.performance = compared, performance
        self.trained = Timeline(rollouts, rollouts.learnable)
        self.targets = aimed_targets(self.trained)
        self.size = abs(compared.logged.returns.mean())
        self.low, self.high = interval(self._evened(compared.gains))
        counts = compared.policy.is_running | compared.logged.is_running
        support = Support.of(judge, goal, self.trained)
        self.is_outside = support.is_outside(compared.policy) & counts
        self.outside_share = float(self.is_outside.sum() / counts.sum())

    @cached_property
    def word(self) -> Word:
        """By the intervals alone. A gain in the actuators' travel decides nothing by itself."""
        slight = SLIGHT * self.size if self.performance else 0
        gains = self.performance.gains_but_travel if self.performance else self.compared.gains
        low, high = interval(self._evened(gains))
        if self.low > slight and min(low, gains.mean(), self.compared.gains.mean()) > 0:
            return "better"
        return "worse" if self.high < -slight and max(high, gains.mean()) < 0 else "cannot tell"

    @property
    def is_as_good(self) -> bool:
        """Only a controller's cost has a true zero, beside which a difference can be small."""
        return self._is_plain_control and max(-self.low, self.high) <= AS_GOOD * self.size

    @property
    def _is_plain_control(self) -> bool:
        return bool(self.performance and not self.performance.tracking.settings.expression)

    def refutations(self, review: Review, tested: WorldModel, test: Timeline) -> Iterator[str]:
        """The first gate: is the model valid?"""
        if self.performance and self.performance.design:
            yield from self.performance.design.refutations()
        if review.is_validated:
            return
        is_present = np.arange(len(self.rollouts)) >= review.first_row
        rollouts, is_compared = self.rollouts, np.zeros_like(is_present)
        is_compared[self.compared.timeline.rows] = True
        compared = Timeline(rollouts, is_compared)
        yield from poor_forecasts(self.judge, compared, tested, test, self.targets)
        yield from missing_dynamics(self.judge, Timeline(rollouts, is_present & rollouts.learnable))

    def gaps_in_data(self, max_steps: int, cautions: Sequence[str]) -> Iterator[str]:
        """The second gate: does the data support what the policy does?"""
        logged, policy = self.compared.logged, self.compared.policy
        for name in self.performance.unlogged if self.performance else ():
            yield f"The log has no setpoint {name}, so there is no logged error to compare with."
        steps, _, count = logged.reward.shape
        if count < MIN_STRETCHES or steps < min(MIN_STEPS, max_steps):
            yield (
                "The log is too short or too broken up to compare them on. Record more, or "
                "bridge small gaps with data.fill_rows."
            )
        unknown = unknown_effects(self.judge, self.trained, self.targets)
        yield from (unknown[name] for name in self._changed_actions() if name in unknown)
        # A policy exploits a model's errors, so one that loses in spite of them is simply worse.
        if self.word == "better" and not self._gains_at_worst():
            keys = " or ".join(f"policy.{key}" for key in cautions)
            advice = f"Raise {keys}, or narrow its limits." if keys else "Narrow its limits."
            yield f"The policy's advantage rests on steps for which the model has no data. {advice}"
        late = (policy.reward - logged.reward)[steps * 3 // 4 :]
        if self.word != "cannot tell" and late.mean() * self.low < 0:
            yield (
                "The difference turns round late in the stretches, so it may not last. Raise "
                "evaluate.verdict_steps."
            )

    def conclusion(self) -> Iterator[str]:
        """What the intervals mean, once both gates are passed."""
        logger = "controller" if self.performance else "behaviour"
        if self.word == "worse":
            yield f"The logged {logger} does better than this policy, so keep it."
        elif self.word == "better":
            if self.performance and interval(self._evened(self.performance.error_gains))[0] <= 0:
                yield "The advantage is in the limits or in your own reward, not in the tracking."
        elif self.high <= AS_GOOD * self.size:
            how = "about" if self.low >= -AS_GOOD * self.size else "probably at least"
            yield f"The logged {logger} is {how} as good as this policy, so you can keep it."
        elif self.performance and self.low > SLIGHT * self.size:
            yield (
                "The policy moves the actuators less, but it does not clearly control better. To "
                "trade travel for a smaller error, raise reward.speed."
            )
        else:
            yield "The difference between policy and log is within its uncertainty."

    def figures(self) -> Iterator[str]:
        logged, policy = self.compared.logged, self.compared.policy
        steps, members, count = policy.reward.shape
        yield (
            f"Over {count} stretches of up to {steps} steps, the policy's return is "
            f"{policy.returns.mean():.4g} and the log's {logged.returns.mean():.4g}. "
            f"The advantage lies between {self.low:.4g} and {self.high:.4g}, and is positive on "
            f"{(self.compared.gains.mean(axis=1) > 0).sum()} of {members} plausible plants."
        )
        if self.outside_share:
            yield f"The policy leaves the data in {self.outside_share:.0%} of its steps."
        if names := self.beyond_the_log:
            yield (
                f"It takes {', '.join(names)} well beyond the logged range, where only the model "
                "says how the plant behaves."
            )

    def _evened(self, gains: np.ndarray) -> np.ndarray:
        """A controller's stretches count alike. One upset would otherwise decide the interval."""
        if not self._is_plain_control:
            return gains
        logged = np.abs(self.compared.logged.returns)
        costs = np.median(logged + np.abs(self.compared.policy.returns), axis=0)
        weights = 1 / np.maximum(costs, np.median(costs) / MAX_EVENING + 1e-30)
        return gains * weights * self.size / max((weights * logged).mean(), 1e-30)

    def _gains_at_worst(self) -> bool:
        """Whether a gain is left if every step outside the data earns the worst."""
        logged, policy = self.compared.logged, self.compared.policy
        can_terminate = bool(self.rollouts.terminated.any())
        worst = worst_reward(logged.reward[logged.is_running], can_terminate)
        rewards = np.where(self.is_outside, worst, policy.reward)
        return interval(self._evened(rewards.sum(axis=0, dtype=float) - logged.returns))[0] > 0

    def _changed_actions(self) -> list[str]:
        """Those that the policy ever sets otherwise than the log did."""
        logged, policy, spec = self.compared.logged, self.compared.policy, self.judge.spec
        ours, theirs = (run.action @ Limits(spec).decoder.numpy() for run in (policy, logged))
        differs = ~np.isclose(ours, theirs, atol=1e-5) & ~np.isnan(ours + theirs)
        return np.array(spec.action_names)[differs.any(axis=(0, 1, 2))].tolist()

    @cached_property
    def beyond_the_log(self) -> list[str]:
        """States that spend a tenth of the time over a tenth of their logged range beyond it."""
        states, policy = np.array(self.judge.spec.states), self.compared.policy
        logged = self.rollouts.observation[:, : len(states)]
        visited = policy.observation[policy.is_running][:, : len(states)]
        low, high = np.quantile(visited, [0.1, 0.9], axis=0)
        excess = np.maximum(logged.min(axis=0) - low, high - logged.max(axis=0))
        return states[excess > 0.1 * np.ptp(logged, axis=0)].tolist()


def _undecided(*reasons: str) -> Verdict:
    return Verdict("cannot tell", list(reasons), doubts=reasons)
