"""Double-horizon model-based policy optimisation.

Long rollouts supply start states that today's policy would visit, and short ones from there supply
value gradients.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rollcast.actors.base import Actor
from rollcast.actors.gaussian import GaussianActor
from rollcast.data.rollouts import Rollouts
from rollcast.learners.base import Learner
from rollcast.learners.experience import Steps, stack
from rollcast.learners.imagination import Scene, running
from rollcast.learners.soft import SOFT_STATE, SoftActorCritic, rollout_readings
from rollcast.learners.updates import run_updates
from rollcast.maths.returns import reach
from rollcast.models.base import WorldModel
from rollcast.models.ensemble.model import EnsembleModel
from rollcast.nets.clipping import clip_row_gradients
from rollcast.nets.compiler import clamp, compiled
from rollcast.nets.cuda_graphs import Readings
from rollcast.nets.targets import follow_weights, frozen, frozen_copy
from rollcast.progress import Progress
from rollcast.storage.state import State

MARGIN = 0.1  # of the recorded range, on either side
ROUNDING = 0.01  # for a column that has never moved
MIN_NEWEST_SHARE = 0.25  # of the delivered policy's weights, that come from the newest fit


class ShortRollout(NamedTuple):
    steps: Steps  # [H, ...]
    log_prob: Tensor  # [H + 1, ...]
    penalty: Tensor
    end_value: Tensor  # by the mean of the critics
    end_target: Tensor  # by the lowest target critic


class RolloutTerms(NamedTuple):
    """What a rollout tells beside its value."""

    action: Tensor  # the first
    target: Tensor  # for the critics, at the start
    reward: Tensor  # [H, ...]
    log_prob: Tensor  # [H + 1, ...]
    penalty: Tensor


def expansion(steps: Steps, log_prob: Tensor, alpha: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Q(s_0, a_0) = G + w_H Q(s_H, a_H), from `steps` [H, B] and `log_prob` [H + 1, B].

    G = sum_t w_t r_t - sum_{t > 0} w_t alpha log pi_t, where w_t is gamma^t times the chance of
    getting to step t. Returns G and w_H.
    """
    discount = gamma * (1 - steps.terminated)
    weight = reach(discount)
    total = weight * (steps.reward - discount * alpha * log_prob[1:])
    return total.sum(dim=0), weight[-1] * discount[-1]


def trusted_range(recorded: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column. Beyond it a model predicts anything, and a policy would learn to go there."""
    low, high = recorded.aminmax(dim=0)
    margin = MARGIN * (high - low) + ROUNDING * high.abs().clamp(min=1)
    return low - margin, high + margin


class Dhmbpo(Learner):
    """`live` learns and explores. `actor` averages its last fits, of which one may go astray."""

    kept = (*SOFT_STATE, "live")
    forgotten = ("live",)
    uses_slopes = True

    def build(self) -> None:
        self.own = self.settings.dhmbpo
        self.agent = SoftActorCritic(self, self.own, smooth=True)
        self.live, self.critic, self.temperature, self.optimizers = self.agent.parts
        self.actor: GaussianActor = frozen_copy(self.live)

    def explorer(self) -> Actor:
        return self.live.for_acting()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict({"live": state["actor"]} | state)

    def take_policy(self, weights: State) -> None:
        for actor in (self.actor, self.live):
            actor.load_state_dict(weights)

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        data = self.agent.prepare(self, rollouts, model, round)
        self.actor.fit_scaler(data.window, self.agent.unread)
        is_learned = not (self.goal.is_given or self.settings.penalty)  # all that a step pays
        may_skip = is_learned and not self.active_bonus and self.history == 1
        if may_skip and isinstance(model, EnsembleModel) and model.derived:
            data, model = data.with_columns(model.read_columns), model.without_derived()
        self.imagination = self.imagination_in(model, data, self.own.sample, self.agent.best_value)
        self.window_deviation = data.window.std(dim=0, correction=0)
        first = self.imagination.start(data.after.new_zeros(1))
        self.carries_window = first.carry is first.window
        # A goal of the user's may punish states that were never recorded, so those must show.
        is_confined = is_learned and self.carries_window
        self.window_range = trusted_range(data.window) if is_confined else None
        self.reward_range = trusted_range(self.agent.recorded.reward) if is_learned else None
        self.horizon = self.own.horizon_at(rollouts.env_steps)
        loop = self.update, updates, round, self.own.anneal, self.agent.status
        yield from run_updates(self, *loop, feed=self.draw_starts)
        follow_weights(self.actor, self.live, max(MIN_NEWEST_SHARE, 5 / (round + 5)))

    def draw_starts(self, updates: int, rng: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """For each update, the windows and rows [members, B] from which its rollouts start."""
        windows, rows = self.imagine_starts(updates, rng)
        members = self.imagination.world.model.members
        shape = members, math.ceil(self.own.batch / members)
        for _ in range(updates):
            chosen = torch.randint(len(rows), shape, generator=rng, device=rng.device)
            yield windows[chosen], rows[chosen]

    @torch.no_grad()
    def imagine_starts(self, updates: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """About one start for each rollout of the coming updates. Recorded states count too."""
        imagination, length = self.imagination, self.own.start_horizon + 1
        rows = [imagination.data.draw(math.ceil(updates * self.own.batch / length), rng)]
        scene, policy = imagination.start(rows[0]), self.agent.policy(rng)
        path = imagination.roll_out(scene, policy, length, rng, self.clipped)
        while len(rows) < length:
            rows.append(imagination.next(rows[-1]))
        steps = stack(path.steps)
        is_live = running(steps)
        return steps.window[is_live], torch.stack(rows)[is_live]

    def update(self, rng: torch.Generator, window: Tensor, rows: Tensor) -> Readings:
        agent = self.agent
        value, found = self.expand(window, rows, rng)
        readings = agent.train_actor(-value.mean(), found.log_prob[0], rng)
        readings |= agent.train_critic(window, found.action, found.target)
        agent.track(found.reward, found.log_prob[:-1])
        self.critic.follow(self.own.target_rate)
        return readings | rollout_readings(self.horizon, found.penalty)

    def expand(
        self, window: Tensor, rows: Tensor, rng: torch.Generator
    ) -> tuple[Tensor, RolloutTerms]:
        """One short rollout serves both: the actor climbs its value, by the mean of the critics."""
        agent = self.agent
        with frozen(self.critic.live):  # or the compiled step would compute its gradients too
            path = compiled(Dhmbpo.roll_out)(self, window, rows, rng)
        # The bonus stays uncompiled, so that one graph serves while it comes, fades and goes.
        steps = path.steps._replace(reward=agent.reward(path.steps, rng))
        gained, weight = expansion(steps, path.log_prob, agent.alpha, self.settings.gamma)
        value, target = gained + weight * path.end_value, gained + weight * path.end_target
        found = steps.action[0], target, steps.reward, path.log_prob, path.penalty
        terms = RolloutTerms(*(part.detach() for part in found))
        return value - agent.alpha * path.log_prob[0], terms

    def roll_out(self, window: Tensor, rows: Tensor, rng: torch.Generator) -> ShortRollout:
        agent, imagination = self.agent, self.imagination
        scene = Scene(window, imagination.world.model.start(window), rows)
        path = imagination.roll_out(scene, agent.policy(rng), self.horizon, rng, self.clipped)
        actions, log_probs = zip(
            *path.choices, agent.actor.sample(path.end.window, rng), strict=True
        )
        steps, end = stack(path.steps), (path.end.window, actions[-1])
        if self.reward_range is not None:
            steps = steps._replace(reward=clamp(steps.reward, *self.reward_range))
        value = self.critic(*end).mean(dim=0)
        with torch.no_grad():
            target = self.critic(*end, slow=True).amin(dim=0)
        return ShortRollout(
            steps, torch.stack(log_probs), torch.stack(path.penalties), value, target
        )

    def clipped(self, scene: Scene) -> Scene:
        """The states to their range, and the gradients, of which one contact's would drown all."""
        window = clamp(scene.window, *self.window_range) if self.window_range else scene.window
        window = clip_row_gradients(window, self.window_deviation)
        return Scene(window, window if self.carries_window else scene.carry, scene.row)
