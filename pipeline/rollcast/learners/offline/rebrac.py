"""ReBRAC: TD3, with a pull towards the logged action in the actor and in the critics' targets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.learners.base import Learner
from rollcast.learners.losses import cloning_loss, td_target
from rollcast.learners.offline.agent import offline_agent
from rollcast.learners.soft import SOFT_STATE
from rollcast.learners.updates import run_updates
from rollcast.maths.gaussian import noise_like
from rollcast.models.base import WorldModel
from rollcast.nets.cuda_graphs import Readings
from rollcast.nets.targets import follow, frozen_copy
from rollcast.progress import Progress

SMOOTHING, MAX_SMOOTHING, EXPLORATION = 0.2, 0.5, 0.1  # in halves of an action's range
ACTOR_EVERY = 2


def actor_loss(q: Tensor, distance: Tensor, cloning: float) -> Tensor:
    """mean[b |pi - a|^2 - Q / mean |Q|]. The divisor lets one weight suit any scale of reward."""
    return (cloning * distance - q / (q.detach().abs().mean() + 1e-8)).mean()


class Rebrac(Learner):
    kept = (*SOFT_STATE, "slow_actor", "last_actor_loss")

    def build(self) -> None:
        self.own = self.settings.rebrac
        self.agent = offline_agent(self, self.own, EXPLORATION)
        self.actor, self.critic, self.temperature, self.optimizers = self.agent.parts
        self.slow_actor, self.last_actor_loss = frozen_copy(self.agent.actor), torch.zeros(())

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        self.data = self.agent.prepare(self, rollouts, model, round)
        if self.done == 0:  # its scaler may have moved
            follow(self.slow_actor, self.actor, 1.0)
        yield from run_updates(
            self, self.update, updates, round, self.own.anneal, is_capturable=False
        )

    def update(self, rng: torch.Generator) -> Readings:
        own, agent, rows = self.own, self.agent, self.data.draw(self.own.batch, rng)
        batch = agent.recorded.take(rows)
        readings = agent.train_critic(batch.window, batch.action, self.target(rows, rng))
        if self.done % ACTOR_EVERY == 0:
            action = agent.actor.best(batch.window)
            q = self.critic(batch.window, action).amin(dim=0)
            distance = cloning_loss(action, batch.action, self.critic.half_range)
            loss = actor_loss(q, distance, own.actor_cloning)
            self.optimizers["actor"].minimise(loss)
            self.last_actor_loss = loss.detach()
            self.critic.follow(own.target_rate)
            follow(self.slow_actor, self.actor, own.target_rate)
        return readings | {"actor_loss": self.last_actor_loss.to(self.device)}

    @torch.no_grad()
    def target(self, rows: Tensor, rng: torch.Generator) -> Tensor:
        """r + gamma (1 - terminated) (min Q(s', a') - b |a' - the next logged action|^2)."""
        batch, goes_on = self.agent.recorded.take(rows), self.data.after[rows] > 0
        noise = (SMOOTHING * noise_like(batch.action, rng)).clamp(-MAX_SMOOTHING, MAX_SMOOTHING)
        action = self.slow_actor.best(batch.next_window) + noise * self.critic.half_range
        action = self.slow_actor.limits.admit(action, batch.next_window)
        self.critic.track(reward := self.agent.reward(batch, rng), self.settings.gamma)
        value = self.critic(batch.next_window, action, slow=True).amin(dim=0)
        strayed = cloning_loss(action, self.data.action[rows + goes_on], self.critic.half_range)
        value = value - self.own.critic_cloning * goes_on * strayed
        return td_target(reward, batch.terminated, value, self.settings.gamma)
