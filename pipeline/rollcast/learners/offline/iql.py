"""Implicit Q-learning, which values only the logged actions, and copies the better ones."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.learners.base import Learner
from rollcast.learners.losses import td_target
from rollcast.learners.offline.agent import log_deviation, offline_agent
from rollcast.learners.soft import SOFT_STATE
from rollcast.learners.updates import run_updates
from rollcast.models.base import WorldModel
from rollcast.nets.cuda_graphs import Readings
from rollcast.nets.device import generator
from rollcast.progress import Progress

MAX_WEIGHT, MIN_LOG_DEVIATION = 100.0, -5.0


def expectile_loss(advantage: Tensor, expectile: float) -> Tensor:
    """mean[|tau - (u < 0)| u^2], for u = Q - V."""
    return (torch.where(advantage < 0, 1 - expectile, expectile) * advantage.square()).mean()


def weighted_cloning_loss(miss: Tensor, log_std: Tensor, advantage: Tensor, beta: float) -> Tensor:
    """-mean[min(exp(beta u), 100) log pi(a | s)], less a constant. `miss` is [B, A]."""
    surprise = (0.5 * (miss * (-log_std).exp()).square() + log_std).sum(dim=-1)
    return ((beta * advantage.detach()).exp().clamp(max=MAX_WEIGHT) * surprise).mean()


class Iql(Learner):
    kept = (*SOFT_STATE, "value")

    def build(self) -> None:
        self.own = self.settings.iql
        self.agent = offline_agent(self, self.own, deviation=1.0)
        self.actor, self.critic, self.temperature, self.optimizers = self.agent.parts
        # A critic that is always shown the same action is a value function.
        self.value = self.agent.new_critic(self, 1, generator(self.seed, "value"))
        self.optimizers["value"] = self.agent.new_optimizer(self.value.live, self.own.learning_rate)

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        self.value.fit_scaler(self.agent.prepare(self, rollouts, model, round).window)
        yield from run_updates(self, self.update, updates, round, self.own.anneal)

    def update(self, rng: torch.Generator) -> Readings:
        own, agent, actor = self.own, self.agent, self.agent.actor
        batch = agent.recorded.draw(own.batch, rng)
        reward, blank = agent.reward(batch, rng), actor.limits.low.expand_as(batch.action)
        for critic in (self.critic, self.value):
            critic.track(reward, self.settings.gamma)
        with torch.no_grad():
            q = self.critic(batch.window, batch.action, slow=True).amin(dim=0)
            following = self.value(batch.next_window, blank)[0]
        advantage = q - self.value(batch.window, blank)[0]
        value_loss = expectile_loss(advantage, own.expectile)
        self.optimizers["value"].minimise(value_loss, self.optimizers["critic"].schedule)
        target = td_target(reward, batch.terminated, following, self.settings.gamma)
        readings = agent.train_critic(batch.window, batch.action, target)
        miss = (actor.best(batch.window) - batch.action) / self.critic.half_range
        log_std = log_deviation(actor).clamp(min=MIN_LOG_DEVIATION)
        actor_loss = weighted_cloning_loss(miss, log_std, advantage, own.advantage_weight)
        self.optimizers["actor"].minimise(actor_loss)
        self.critic.follow(own.target_rate)
        return readings | {"value_loss": value_loss.detach(), "actor_loss": actor_loss.detach()}
