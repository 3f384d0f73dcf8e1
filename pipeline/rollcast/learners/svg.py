"""Stochastic value gradients: the actor climbs lambda-returns through the model."""

from collections.abc import Iterator

import torch

from rollcast.data.rollouts import Rollouts
from rollcast.learners.base import Learner
from rollcast.learners.soft import SOFT_STATE, SoftActorCritic, soft_returns
from rollcast.models.base import WorldModel
from rollcast.nets.cuda_graphs import Readings
from rollcast.progress import Progress


class Svg(Learner):
    kept = SOFT_STATE
    uses_slopes = True

    def build(self) -> None:
        self.own = self.settings.svg
        self.agent = SoftActorCritic(self, self.own)
        self.actor, self.critic, self.temperature, self.optimizers = self.agent.parts

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        data = self.agent.prepare(self, rollouts, model, round)
        self.imagination = self.imagination_in(model, data, self.own.sample, self.agent.best_value)
        self.horizon = self.own.horizon_at(rollouts.env_steps)
        if self.own.divide_updates:
            updates = max(updates // self.horizon, min(updates, 1))
        yield from self.agent.train(self, updates, round)

    def update(self, rng: torch.Generator) -> Readings:
        own, agent, rows = self.own, self.agent, self.imagination.data.draw(self.own.starts, rng)
        path = agent.roll_out(self.imagination, rows, self.horizon, own.real_first_step, rng)
        returns, alive = soft_returns(path, agent.alpha, self.settings.gamma, own.trace)
        # Q leaves out the entropy of its own action, which V adds. Else it would count twice.
        target = returns + agent.alpha * path.log_prob
        readings = agent.train_actor(-(alive * returns).mean(), path.policy_log_prob, rng)
        readings |= agent.train_critic(path.steps.window, path.steps.action, target, alive.detach())
        for _ in range(own.critic_updates):
            batch = agent.recorded.draw(own.batch, rng)
            agent.train_critic(batch.window, batch.action, agent.target(batch, rng))
        self.critic.follow(own.target_rate)
        return readings | path.readings
