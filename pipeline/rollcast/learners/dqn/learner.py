"""Fitted Q iteration: a lot of rows gets its targets at once, and then trains in batches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rollcast.actors.base import Actor
from rollcast.actors.greedy import EzGreedy, GreedyActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.sequences import with_pixels
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.learners.base import Learner
from rollcast.learners.dqn import objective
from rollcast.learners.experience import Steps, recorded_steps
from rollcast.learners.updates import start_warm
from rollcast.maths.symlog import symlog
from rollcast.models.base import WorldModel
from rollcast.nets.averages import average
from rollcast.nets.device import generator
from rollcast.nets.layers import init_uniform
from rollcast.nets.optimizer import AdamW
from rollcast.nets.qnetwork import LatentDynamics
from rollcast.nets.targets import follow, frozen_copy
from rollcast.progress import Progress

LOT = 16  # updates that share their targets, and so also the rows of each replayed sequence
MIN_SLOW_RATE = 0.01  # at which the delivered policy follows, after each lot
# Before a LayerNorm, only a weight's direction counts. If it grows, each step turns it less.
DECAY = 0.1
MIN_UNUSUAL = 20  # steps, after which a task has shown what it pays for
SPARSE_SHARE = 1 / 150  # of the steps
BUSY_STEPS = 50_000  # after these, a round's updates fall to a quarter
FIRST_EPSILON, WANDERING_STEPS = 0.2, 5000  # after these, it falls with the square of the steps


class Lot(NamedTuple):
    rows: Tensor  # scaled
    chosen: Tensor
    target: Tensor  # standardised
    next_latent: Tensor
    reward: Tensor  # as the model predicts it
    terminated: Tensor


class Dqn(Learner):
    """`live` learns and explores. `actor` is its moving average, which wavers less."""

    kept = (
        *("actor", "live", "dynamics", "optimizer"),
        *("reward_scale", "bonus", "lots", "env_steps", "is_sparse", "done"),
    )

    def build(self) -> None:
        self.own = own = self.settings.dqn
        window = {"history": self.history, "max_change": list(self.settings.max_change)}
        self.live = live = GreedyActor(self.limited_spec(), width=own.width, **window)
        self.dynamics = LatentDynamics(own.width, *live.grid.shape)
        nets, rng = torch.nn.ModuleList([live, self.dynamics]), generator(self.seed, "policy")
        init_uniform(nets, rng)
        with torch.no_grad():
            self.dynamics.action.normal_(std=len(live.grid) ** -0.5, generator=rng)
            for parameter in live.head.output.parameters():
                parameter.zero_()
        weights = nets.to(self.device).parameters()
        self.optimizer = AdamW(weights, own.learning_rate, clip=1.0, weight_decay=DECAY)
        self.actor = frozen_copy(live)
        self.lots = self.env_steps = 0  # the steps since the task has shown what it pays for
        self.is_sparse = True

    def explorer(self) -> Actor:
        greedy, lasting = self.live.for_acting(), self.own.epsilon
        if not self.live.head.refits:  # all values tie, and the first action would always win
            return EzGreedy(greedy, 1.0)
        falling = FIRST_EPSILON * min(WANDERING_STEPS / (self.env_steps or 1), 1) ** 2
        # A bonus leads far away only in the copies that random actions leave alone.
        lowest = lasting if self.bonus and not self.env_steps else None
        # A random walk in a small world comes back too, so loops count only while rewards are rare.
        return EzGreedy(greedy, max(falling, lasting), lowest, in_loops=0.5 * self.is_sparse)

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        timeline = Timeline(rollouts, rollouts.learnable)
        timeline.require_positions(1)
        if bonus := self.active_bonus:
            self.teach_bonus(bonus, self.visits(bonus, rollouts, model), round)
        start_warm(self, self.live, lambda rng: self._cloning_loss(timeline, rng), round)
        unusual = self.unusual_steps(rollouts)
        shown, self.is_sparse = unusual[:MIN_UNUSUAL], len(unusual) < SPARSE_SHARE * len(rollouts)
        has_paid = len(shown) == MIN_UNUSUAL
        self.env_steps = rollouts.env_steps - int(shown[-1]) if has_paid else 0
        # Until then, the gaps between actions are only noise. CQL's caution leaves them in.
        correction = 0.0 if self.settings.cloning else len(shown) / MIN_UNUSUAL
        if round:  # at the same rate for ever, it would learn the noise of a long run by heart
            updates = math.ceil(updates * max(min(BUSY_STEPS / (self.env_steps or 1), 1), 0.25))
        while self.done < updates:
            rng = generator(self.seed, "policy", round, self.done, device=self.device)
            lot = self._lot(timeline, correction, rng)
            order = torch.randperm(len(lot.rows), generator=rng, device=rng.device).view(LOT, -1)
            batches = zip(*(part[order[: updates - self.done]] for part in lot), strict=True)
            readings = [self._update(Lot(*batch)) for batch in batches]
            self.done, self.lots = self.done + len(readings), self.lots + 1
            follow(self.actor, self.live, max(MIN_SLOW_RATE, 10 / (self.lots + 9)))
            metrics = {"target_value": self.live.head.mean.item(), **average(readings)}
            yield self.report(metrics, self.done, updates)
        self.done = 0

    def _update(self, batch: Lot) -> dict[str, Tensor]:
        latent = self.live.encoder(batch.rows)
        values = self.live.head(latent)
        value_loss = mse_loss(objective.value_of(values, batch.chosen), batch.target)
        predicted = self.dynamics(latent, batch.chosen)
        truth = batch.next_latent, batch.reward, batch.terminated
        model_loss = objective.model_loss(predicted, *truth)
        loss = value_loss + self.own.model_weight * model_loss
        if self.settings.cloning:
            loss = loss + self.settings.cloning * self._conservative_loss(values, batch.chosen)
        self.optimizer.minimise(loss)
        if bonus := self.active_bonus:
            bonus.after_update()
        return {"critic_loss": value_loss.detach(), "model_loss": model_loss.detach()}

    @torch.no_grad()
    def _lot(self, timeline: Timeline, correction: float, rng: torch.Generator) -> Lot:
        live, own = self.live, self.own
        steps, goes_on = self._draw(timeline, LOT, rng)
        rows, chosen = live.scale(steps.window), self._chosen(steps)
        reward = self.fix_reward_scale(steps.reward) * steps.reward
        if bonus := self.active_bonus:
            reward = bonus.relabel(reward, bonus.score(steps.next_window, rng)).reward
        next_latent = torch.cat([live.embed(part) for part in steps.next_window.chunk(LOT)])
        next_values = live.head.restore(live.head(next_latent))
        # Within a run, a row's values are the next values of the row before it.
        values, is_first = next_values.roll(own.batch, 0), ~goes_on.roll(own.batch)
        values[is_first] = live.head.restore(live.head(live.encoder(rows[is_first])))
        best = objective.best_value(live.allowed(values, steps.window))
        next_best = objective.best_value(live.allowed(next_values, steps.next_window))
        gap = (best - objective.value_of(values, chosen)).clamp(min=0)
        discount = self.settings.gamma * (1 - steps.terminated)
        parts = (p.view(LOT, -1) for p in (reward, next_best, gap, discount, own.trace * goes_on))
        target = objective.q_targets(*parts, widening=own.widening, correction=correction)
        target = live.head.standardise(target.flatten())
        shown = symlog(reward / (reward.std().item() or math.inf))
        return Lot(rows, chosen, target, next_latent, shown, steps.terminated)

    @torch.no_grad()
    def _draw(self, timeline: Timeline, length: int, rng: torch.Generator) -> tuple[Steps, Tensor]:
        """Sequences as [length * batch], time first, and whether the next row continues each.

        The timeline is a ring, so the newest rows are drawn as often as any.
        """
        rollouts, count = timeline.rollouts, len(timeline.rows)
        starts = torch.randint(count, (self.own.batch,), generator=rng, device=rng.device)
        positions = (starts.numpy(force=True) + np.arange(length)[:, None]).ravel() % count
        data = Transitions.at(timeline, positions, self.history, self.device)
        steps, goes_on = recorded_steps(data, self.goal), data.after > 0
        goes_on[-len(starts) :] = False
        if rollouts.image is not None and rollouts.next_image is not None:
            now, then = (
                torch.from_numpy(images[data.rows]).flatten(1).to(self.device)
                for images in (rollouts.image, rollouts.next_image)
            )
            window, following = with_pixels(steps.window, now), with_pixels(steps.next_window, then)
            steps = steps._replace(window=window, next_window=following)
        self.live.observe(steps.window[: len(starts)])
        return steps, goes_on

    def _chosen(self, steps: Steps) -> Tensor:
        return self.live.nearest_levels(self.live.limits.decode(steps.action))

    def _conservative_loss(self, values: Tensor, chosen: Tensor) -> Tensor:
        return objective.conservative_loss(values.where(self.live.is_level, -torch.inf), chosen)

    def _cloning_loss(self, timeline: Timeline, rng: torch.Generator) -> Tensor:
        steps = self._draw(timeline, 1, rng)[0]
        values = self.live.head(self.live.embed(steps.window))
        return self._conservative_loss(values, self._chosen(steps))
