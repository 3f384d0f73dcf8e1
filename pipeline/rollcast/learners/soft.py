"""The actor, critics and temperature that SAC and the learners that imagine each own."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rollcast.actors.critic import BoundedCritic, Critic
from rollcast.actors.gaussian import GaussianActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.transitions import Transitions
from rollcast.errors import RollcastError
from rollcast.learners import losses
from rollcast.learners.base import Learner
from rollcast.learners.experience import Steps, stack
from rollcast.learners.imagination import Imagination, Policy
from rollcast.learners.updates import run_updates, start_warm
from rollcast.maths.returns import lambda_returns, reach
from rollcast.models.base import WorldModel
from rollcast.nets.compiler import compiled
from rollcast.nets.cuda_graphs import Readings
from rollcast.nets.device import generator
from rollcast.nets.optimizer import Adam, adam_or_muon
from rollcast.progress import Metrics, Progress
from rollcast.settings.policy import SacSettings

SOFT_STATE = ("actor", "critic", "temperature", "optimizers", "reward_scale", "bonus", "done")
# With standardised inputs, the usual start leaves every unit nearly linear over the data.
FIRST_LAYER_GAIN = 3.0
# Its steps are as long as Adam's under noisy gradients.
GENTLE_MUON = {"step_size": 0.3, "decay": 0.0}


class SoftPath(NamedTuple):
    """A differentiable rollout, with time first."""

    steps: Steps  # [T, ...]
    log_prob: Tensor  # [T, ...]; 0 for a recorded action
    next_value: Tensor  # [T, ...]
    policy_log_prob: Tensor  # of the policy's own actions alone
    readings: Readings


def soft_returns(
    path: SoftPath, alpha: Tensor, gamma: float, trace: float
) -> tuple[Tensor, Tensor]:
    """G_t = r_t - alpha log pi_t + gamma m_t ((1 - lambda) V_{t+1} + lambda G_{t+1}).

    Returns G, and the chance m_0 ... m_{t-1} that the episode reaches step t; both [T, B].
    """
    goes_on = 1 - path.steps.terminated
    reward = path.steps.reward - alpha * path.log_prob
    return lambda_returns(reward, path.next_value, gamma * goes_on, trace), reach(goes_on)


class SoftActorCritic:
    """Its learner keeps `parts` under the first four names of `SOFT_STATE`.

    `smooth` gives the actor SiLU units, which suit gradients through many steps.
    """

    def __init__(self, learner: Learner, own: SacSettings, smooth: bool = False) -> None:
        self.own, self.settings = own, learner.settings
        if learner.spec.is_discrete:
            raise RollcastError(
                f"policy.kind {self.settings.kind!r} needs continuous actions, as SAC does."
            )
        hidden, history = [own.width] * own.layers, learner.history
        limits = {"history": history, "max_change": self.settings.max_change}
        self.actor = GaussianActor(learner.limited_spec(), hidden=hidden, smooth=smooth, **limits)
        rng = generator(learner.seed, "policy")
        self.gain = 1.0 if smooth else FIRST_LAYER_GAIN
        self.actor.mlp.init_uniform(rng, self.gain)
        self.critic = self.new_critic(learner, own.critics, rng)
        self.temperature = nn.ParameterDict({"log": torch.tensor(math.log(own.temperature))})
        for module in (self.actor, self.temperature):
            module.to(learner.device)
        self.optimizers = {
            "actor": self.new_optimizer(self.actor, own.actor_learning_rate, own.actor_clip),
            "critic": self.new_optimizer(
                self.critic.live, own.critic_learning_rate, own.critic_clip
            ),
            "temperature": Adam(self.temperature.parameters(), own.actor_learning_rate),
        }
        self.parts = self.actor, self.critic, self.temperature, self.optimizers

    def new_critic(self, learner: Learner, count: int, rng: torch.Generator) -> Critic:
        kind = BoundedCritic if self.own.bounded_critic else Critic
        critic = kind(learner.spec, learner.history, count, [self.own.width] * self.own.layers)
        critic.live.init_uniform(rng, self.gain)
        if self.own.bounded_critic:  # it starts in the middle of its range
            for parameter in critic.live.layers[-1]:
                nn.init.zeros_(parameter)
        critic.follow(1.0)
        return critic.to(learner.device)

    def new_optimizer(self, net: nn.Module, rate: float, clip: float | None = None) -> Adam:
        return adam_or_muon(self.own.optimizer, net.parameters(), rate, clip, **GENTLE_MUON)

    def prepare(
        self, learner: Learner, rollouts: Rollouts, model: WorldModel | None, round: int
    ) -> Transitions:
        """Before a fit: take in the recorded steps, and fit the scalers and the bonus to them."""
        data, self.recorded = learner.read(rollouts)
        self.unread = learner.spec.last_states(model.derived if model else 0, learner.history)
        for net in (self.actor, self.critic):
            net.fit_scaler(data.window, self.unread)
        self.alpha = self.temperature["log"].detach().exp()
        self.bonus = learner.active_bonus
        if self.bonus:
            learner.teach_bonus(self.bonus, learner.visits(self.bonus, rollouts, model), round)
        start_warm(learner, self.actor, self._cloning_loss, round)
        return data

    def _cloning_loss(self, rng: torch.Generator) -> Tensor:
        batch = self.recorded.draw(self.own.batch, rng)
        best = self.actor.best(batch.window)
        return losses.cloning_loss(best, batch.action, self.critic.half_range).mean()

    def train(self, learner: Any, updates: int, round: int, **options: Any) -> Iterator[Progress]:
        """Repeat the learner's `update`. The `options` are those of `run_updates`."""
        anneal = self.own.anneal
        return run_updates(learner, learner.update, updates, round, anneal, self.status, **options)

    def status(self) -> Metrics:
        return {"temperature": self.alpha.item()}

    def learn_from(self, batch: Steps, rng: torch.Generator) -> Readings:
        """One update of plain SAC."""
        readings = self.train_critic(batch.window, batch.action, self.target(batch, rng))
        action, log_prob = self.actor.sample(batch.window, rng)
        value = losses.soft_value(self.critic(batch.window, action), log_prob, self.alpha)
        readings |= self.train_actor(-value.mean(), log_prob, rng)
        self.critic.follow(self.own.target_rate)
        return readings

    def roll_out(
        self,
        imagination: Imagination,
        rows: Tensor,
        horizon: int,
        real_first: bool,
        rng: torch.Generator,
    ) -> SoftPath:
        """Follow the policy from the transitions `rows`, or with `real_first` from just after."""
        path = imagination.roll_out(
            imagination.start(rows, real_first), self.policy(rng), horizon, rng
        )
        choices = [*path.choices, self.actor.sample(path.end.window, rng)]
        steps = stack([self.recorded.take(rows), *path.steps] if real_first else path.steps)
        steps = steps._replace(reward=self.reward(steps, rng))
        actions, log_probs = (torch.stack(part) for part in zip(*choices, strict=True))
        arrivals = slice(0 if real_first else 1, None)
        self.track(steps.reward, log_probs[arrivals])
        next_value = self.value(steps.next_window, actions[arrivals], log_probs[arrivals])
        log_prob = log_probs[:-1]
        if real_first:
            log_prob = torch.cat([torch.zeros_like(log_prob[:1]), log_prob])
        readings = rollout_readings(horizon, torch.stack(path.penalties))
        return SoftPath(steps, log_prob, next_value, log_probs[:-1], readings)

    def policy(self, rng: torch.Generator) -> Policy:
        return lambda scene, _: self.actor.sample(scene.window, rng)

    def value(self, window: Tensor, action: Tensor, log_prob: Tensor) -> Tensor:
        """By the target critics."""
        return losses.soft_value(self.critic(window, action, slow=True), log_prob, self.alpha)

    def best_value(self, window: Tensor) -> Tensor:
        """Of the best action, by the target critics, and discounted by one step."""
        values = self.critic(window, self.actor.best(window), slow=True)
        return self.settings.gamma * values.amin(dim=0)

    def track(self, reward: Tensor, log_prob: Tensor) -> None:
        self.critic.track(reward - self.alpha * log_prob, self.settings.gamma)

    def reward(self, steps: Steps, rng: torch.Generator) -> Tensor:
        """With today's bonus. No buffer holds one, since it would go stale."""
        if self.bonus is None:
            return steps.reward
        return self.bonus.relabel(steps.reward, self.bonus.score(steps.next_window, rng)).reward

    @torch.no_grad()
    def target(self, batch: Steps, rng: torch.Generator) -> Tensor:
        action, log_prob = self.actor.sample(batch.next_window, rng)
        self.track(reward := self.reward(batch, rng), log_prob)
        value = self.value(batch.next_window, action, log_prob)
        return losses.td_target(reward, batch.terminated, value, self.settings.gamma)

    def train_critic(
        self, window: Tensor, action: Tensor, target: Tensor, weight: Tensor | float = 1.0
    ) -> Readings:
        given = window.detach(), action.detach(), target.detach(), weight
        loss = compiled(_critic_loss)(self.critic, *given)
        self.optimizers["critic"].minimise(loss)
        return {"critic_loss": loss.detach(), "target_value": target.detach().mean()}

    def train_actor(self, loss: Tensor, log_prob: Tensor, rng: torch.Generator) -> Readings:
        """Adds the cloning term to `loss`, and then trains the temperature."""
        readings, actions = {}, len(self.actor.spec.actions)
        if self.settings.cloning:
            distance = self._cloning_loss(rng)
            loss = loss + self.settings.cloning * distance
            readings["cloning_loss"] = distance.detach()
        self.optimizers["actor"].minimise(loss)
        entropy, log_alpha = -log_prob.detach().mean(), self.temperature["log"]
        if self.own.learn_temperature:
            wanted = self.own.target_entropy * actions
            self.optimizers["temperature"].minimise(
                losses.temperature_loss(log_alpha, entropy, wanted)
            )
            self.alpha.copy_(log_alpha.detach().exp())
        return readings | {"actor_loss": loss.detach(), "entropy": entropy}


def _critic_loss(
    critic: Critic, window: Tensor, action: Tensor, target: Tensor, weight: Tensor | float
) -> Tensor:
    return losses.critic_loss(critic(window, action), target, weight)


def rollout_readings(horizon: int, penalty: Tensor) -> Readings:
    return {"horizon": penalty.new_full((), horizon), "penalty": penalty.mean()}
