"""Model-based policy optimisation: SAC on short rollouts that branch from recorded states."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.learners.base import Learner
from rollcast.learners.experience import Steps, concatenate, stack
from rollcast.learners.imagination import running
from rollcast.learners.soft import SOFT_STATE, SoftActorCritic, rollout_readings, soft_returns
from rollcast.models.base import WorldModel
from rollcast.nets.cuda_graphs import Readings
from rollcast.progress import Progress
from rollcast.storage.state import State


class Mbpo(Learner):
    kept = (*SOFT_STATE, "imagined", "generations", "readings")
    forgotten = ("imagined", "generations", "readings")

    def build(self) -> None:
        self.own = self.settings.mbpo
        self.uses_slopes = self.own.actor_horizon > 0
        self.agent = SoftActorCritic(self, self.own)
        self.actor, self.critic, self.temperature, self.optimizers = self.agent.parts
        self.imagined: Steps | None = None
        self.generations: list[int] = []  # how many rows each kept refresh added, oldest first
        self.readings: Readings = {}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.readings = {name: value.to(self.device) for name, value in self.readings.items()}
        if self.imagined is not None:
            self.imagined = Steps(*(field.to(self.device) for field in self.imagined))

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        data = self.agent.prepare(self, rollouts, model, round)
        self.imagination = self.imagination_in(model, data, self.own.sample, self.agent.best_value)
        self.horizon = self.own.horizon_at(rollouts.env_steps)
        # No CUDA graph, since a refresh changes the size of the buffer.
        yield from self.agent.train(self, updates, round, is_capturable=False)

    def update(self, rng: torch.Generator) -> Readings:
        own = self.own
        if self.imagined is None or self.done % own.refresh_every == 0:
            self.imagined = self._refreshed(rng)
        real = int(own.real_ratio * own.batch)
        parts = [self.agent.recorded.draw(real, rng), self.imagined.draw(own.batch - real, rng)]
        learn_from = self._learn_through_model if own.actor_horizon else self.agent.learn_from
        return learn_from(concatenate(parts), rng) | self.readings

    @torch.no_grad()
    def branch(self, rng: torch.Generator) -> tuple[Steps, Tensor]:
        """The steps of fresh rollouts up to their terminations, and the penalty that each paid."""
        scene = self.imagination.start(self.imagination.data.draw(self.own.starts, rng))
        path = self.imagination.roll_out(scene, self.agent.policy(rng), self.horizon, rng)
        steps = stack(path.steps)
        counts, ends = running(steps), (steps.terminated >= 0.5).float()
        return steps._replace(terminated=ends).take(counts), torch.stack(path.penalties)[counts]

    def _learn_through_model(self, batch: Steps, rng: torch.Generator) -> Readings:
        """As DDPPO's authors do: SAC's critics, and an actor that climbs short rollouts."""
        own, agent, rows = self.own, self.agent, self.imagination.data.draw(self.own.batch, rng)
        readings = agent.train_critic(batch.window, batch.action, agent.target(batch, rng))
        path = agent.roll_out(self.imagination, rows, own.actor_horizon, False, rng)
        returns, _ = soft_returns(path, agent.alpha, self.settings.gamma, trace=1.0)
        readings |= agent.train_actor(-returns[0].mean(), path.policy_log_prob, rng)
        self.critic.follow(own.target_rate)
        return readings

    def _refreshed(self, rng: torch.Generator) -> Steps:
        fresh, penalty = self.branch(rng)
        self.readings = rollout_readings(self.horizon, penalty)
        self.generations = [*self.generations, len(penalty)][-self.own.retain :]
        if self.imagined is None:
            return fresh
        expired = len(self.imagined.reward) - sum(self.generations[:-1])
        return concatenate([self.imagined.take(slice(expired, None)), fresh])
