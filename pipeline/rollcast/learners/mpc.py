"""A fit hands the planner the newest model, and trains its terminal value if it has one."""

from collections.abc import Iterator
from dataclasses import asdict

from rollcast.actors.base import Actor
from rollcast.actors.network import actor_from
from rollcast.data.rollouts import Rollouts
from rollcast.data.transitions import Transitions
from rollcast.errors import RollcastError
from rollcast.learners.base import Learner
from rollcast.learners.dhmbpo import Dhmbpo
from rollcast.models.base import WorldModel
from rollcast.planning.planner import Planner
from rollcast.progress import Progress
from rollcast.storage.state import State

TRIED_STARTS = 32


def new_planner(
    learner: Learner, model: WorldModel | None, data: Transitions, guide: State | None = None
) -> Planner:
    settings = learner.settings
    if model is None:
        raise RollcastError("the planner needs a model. Fit one first.")
    aim = {key: getattr(settings, key) for key in ("gamma", "penalty", "uncertainty")}
    planner = Planner(
        learner.limited_spec(),
        model=model.description(),
        reward=asdict(learner.goal.settings),
        mpc=asdict(settings.mpc),
        aim=aim | {"reward_scale": learner.reward_scale},
        guide=guide,
        # Plans near a good policy's differ less than the members do, so the luckiest would win.
        averaged=bool(guide) and not settings.mpc.sample,
        history=learner.history,
        max_change=settings.max_change,
    )
    planner.model.load_state_dict(model.state_dict())
    planner.to(learner.device).inputs.fit_inputs(data.window)
    return planner


class Mpc(Learner):
    kept = ("reward_scale", "guide")

    def build(self) -> None:
        """The planner waits for the model."""
        self.guide: Dhmbpo | None = None
        if self.settings.mpc.value:
            given = self.goal, self.spec, self.history, self.seed, self.device
            self.guide, self.uses_slopes = Dhmbpo(self.settings, *given), True

    def explorer(self) -> Actor:
        """A guide collects for itself, since it learns worse from the planner's steps."""
        return self.guide.explorer() if self.guide else super().explorer()

    def state_dict(self) -> State:
        return super().state_dict() | {"planner": self.actor.whole_state()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.actor = actor_from(state["planner"], "the planner").to(self.device)

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        data = self.read(rollouts)[0]
        if guide := self.guide:
            sizes = {"critics": guide.own.critics, "bounded": guide.own.bounded_critic}
            planner = new_planner(self, model, data, sizes | {"actor": guide.actor.config})
            assert planner.guide
            planner.guide.actor, planner.guide.critic = guide.actor, guide.critic
            self.actor = planner
            yield from guide.fit(rollouts, model, updates, round)
            return
        self.actor = planner = new_planner(self, model, data)
        returns = planner.plan(data.window[:: 1 + len(data) // TRIED_STARTS])[1]
        yield self.report({"planned_return": returns.mean().item()}, 1, 1)
