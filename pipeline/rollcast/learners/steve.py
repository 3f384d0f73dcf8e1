"""Stochastic ensemble value expansion: horizons count as much as the members agree on them."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.learners.base import Learner
from rollcast.learners.soft import SOFT_STATE, SoftActorCritic, SoftPath
from rollcast.maths.returns import expansions, precision_weights
from rollcast.models.base import WorldModel
from rollcast.nets.cuda_graphs import Readings
from rollcast.progress import Progress


def steve_target(path: SoftPath, alpha: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """y = sum_h w_h mean(G_h), with w_h in proportion to 1 / var(G_h) over the members.

    G_h takes h imagined steps and then the value. Returns y [B] and w [H + 1, B].
    """
    reward = path.steps.reward - alpha * path.log_prob
    discount = gamma * (1 - path.steps.terminated)
    candidates = expansions(reward, path.next_value, discount)
    weights = precision_weights(candidates)
    return (weights * candidates.mean(dim=1)).sum(dim=0), weights


class Steve(Learner):
    kept = SOFT_STATE
    uses_slopes = True

    def build(self) -> None:
        self.own = self.settings.steve
        self.agent = SoftActorCritic(self, self.own)
        self.actor, self.critic, self.temperature, self.optimizers = self.agent.parts

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        data = self.agent.prepare(self, rollouts, model, round)
        self.imagination = self.imagination_in(model, data, self.own.sample, self.agent.best_value)
        self.horizon = self.own.horizon_at(rollouts.env_steps)
        yield from self.agent.train(self, updates, round)

    def update(self, rng: torch.Generator) -> Readings:
        agent, imagination, data = self.agent, self.imagination, self.imagination.data
        rows = data.draw(self.own.batch, rng)
        in_each = rows.expand(imagination.world.model.members, -1)
        path = agent.roll_out(imagination, in_each, self.horizon, real_first=True, rng=rng)
        target, weights = steve_target(path, agent.alpha, self.settings.gamma)
        readings = agent.train_actor(-target.mean(), path.policy_log_prob, rng)
        readings |= agent.train_critic(data.window[rows], data.action[rows], target)
        self.critic.follow(self.own.target_rate)
        shares = {f"weight_{h}": share for h, share in enumerate(weights.mean(dim=1))}
        return readings | path.readings | shares
