"""For a goal with setpoints or limits: designs a controller, or puts a learned policy into one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rollcast.actors.network import actor_from
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import NothingToDo, RollcastError
from rollcast.goals.goal import Goal
from rollcast.learners.base import Learner
from rollcast.learners.designs import DesignTask
from rollcast.models.base import WorldModel
from rollcast.models.setpoints import with_setpoints
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design
from rollcast.plant.control.policy import PolicyLaw
from rollcast.plant.control.tracking import Tracking
from rollcast.plugins import resolve
from rollcast.progress import Progress
from rollcast.seeds import derive
from rollcast.settings.reward import RewardSettings
from rollcast.storage.state import State

NO_SAFE_DESIGN = (
    "The log does not show what each loop's action does, and the loops that made it cannot stand "
    "in for a design. There is no controller, so keep those loops. `rollcast experiment` writes a "
    "plant test."
)


@dataclass(eq=False, repr=False)
class Tracker(Learner):
    """The goal is weighed by the first data, so that learned values keep their units."""

    reward: RewardSettings = field(kw_only=True)
    learner_for: Callable[[Goal, Spec], Learner] = field(kw_only=True)

    def build(self) -> None:
        self.tracking: Tracking | None = None
        self.learner: Learner | None = None

    def state_dict(self) -> State:
        actor = getattr(self, "actor", None)
        return {
            "deviations": self.tracking and self.tracking.deviations,
            "learner": self.learner and self.learner.state_dict(),
            "controller": actor and actor.whole_state(),
        }

    def load_state_dict(self, state: State) -> None:
        if state["deviations"]:
            self._aim(Tracking(self.reward, self.spec, state["deviations"]))
        if self.learner:
            self.learner.load_state_dict(state["learner"])
        if state["controller"]:
            self.actor = actor_from(state["controller"], "the policy").to(self.device)

    def preview(self, folder: Path) -> None:
        if hasattr(self, "actor"):
            super().preview(folder)

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        if model is None:
            raise RollcastError("reward.track and reward.limits need a model. Fit one first.")
        tracking = self.tracking or self._aim(Tracking.of(self.reward, rollouts))
        settings, model = self.settings, model.to(self.device)
        limited = replace(tracking.spec, actions=self.limited_spec().actions)
        design = Design(tracking, rollouts, model, limited, settings.max_change)
        rng = np.random.default_rng(derive(self.seed, "setpoints", round))
        if not self.learner:
            if design.would_open_a_loop:
                raise NothingToDo(" ".join([*design.refutations(), NO_SAFE_DESIGN]))
            task = DesignTask(design, tracking, rollouts, settings, updates, self.seed, rng)
            self.actor = resolve(settings.facts.law, "policy.kind")(task)
            _require_steering(self.actor, self.reward)
            self._mark_given_ranges(self.actor)
            yield self.report({"horizon": design.horizon}, 1, 1)
            return
        # Only cloning needs the setpoints that the logged actions were meant for.
        seen = tracking.view(rollouts, rng, redraw=settings.needs_reward)
        self.learner.judge = self.judge and with_setpoints(self.judge, seen.spec)
        self.learner.fade_bonus(seen, round)
        yield from self.learner.fit(seen, with_setpoints(model, seen.spec), updates, round)
        law = PolicyLaw(design.problem, design.linear, actor=self.learner.actor.whole_state())
        self.actor = design.controller(law, design.linear, settings.bridge_steps)
        self._mark_given_ranges(self.actor)

    def _mark_given_ranges(self, controller: Controller) -> None:
        """A log that saturates at both ends shows the very range that the user gave."""
        lows = dict(zip(controller.spec.action_names, self.settings.action_low, strict=False))
        given = {k: ends for k, ends in controller.logged_ranges.items() if lows.get(k) is not None}
        self.actor = controller.adjusted(ranges=given) if given else controller

    def _aim(self, tracking: Tracking) -> Tracking:
        self.tracking, self.goal = tracking, tracking.goal
        if not self.settings.facts.law:
            self.learner = self.learner_for(tracking.goal, tracking.spec)
            self.uses_slopes = self.learner.uses_slopes
        return tracking


def _require_steering(controller: Controller, reward: RewardSettings) -> None:
    """A limit on a state that no action steers would be passed over in silence."""
    is_steered = controller.objectives.steering.any(dim=1)
    for limit in reward.bounds:
        if not is_steered[controller.spec.states.index(limit.state)]:
            raise RollcastError(
                f"reward.limits: this policy cannot keep {limit}, since none of its actions steers "
                f"{limit.state}. A PID steers one tracked state with each action, so use "
                "policy.kind mpc for any other. If the log shows no effect on that state, drop the "
                "limit or add a plant test from `rollcast experiment`."
            )
