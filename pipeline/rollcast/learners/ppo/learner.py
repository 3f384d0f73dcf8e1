"""One update per rollout: of each online round, or imagined in a model."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.ppo import PpoActor
from rollcast.bonuses.base import Relabelled
from rollcast.data.rollouts import Rollouts
from rollcast.data.sequences import with_pixels
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.learners.base import Learner
from rollcast.learners.ppo import objective
from rollcast.learners.ppo.cloning import cloning_loss
from rollcast.learners.ppo.networks import Networks
from rollcast.learners.ppo.rollout import Recorder, Rollout, imagined_rollout
from rollcast.learners.updates import start_warm
from rollcast.maths.distributions import Categorical
from rollcast.models.base import WorldModel
from rollcast.nets.averages import average
from rollcast.nets.device import generator
from rollcast.nets.optimizer import Adam
from rollcast.nets.scaler import Scaler
from rollcast.nets.trunk import draw_noise
from rollcast.progress import Metrics, Progress
from rollcast.seeds import derive

ROWS_AT_ONCE = 2048
MIN_RATE_FACTOR = 0.02
KL_MARGIN = 1.5


class Minibatch(NamedTuple):
    """What the minibatches are cut from. Values and targets are in the heads' own units."""

    window: Tensor
    pixels: Tensor
    drawn: Tensor
    log_prob: Tensor
    advantage: Tensor
    value: Tensor
    target: Tensor

    def take(self, rows: Tensor | slice) -> "Minibatch":
        return Minibatch(*(field[rows] for field in self))


class Ppo(Learner):
    kept = ("nets", "optimizer", "targets", "memory", "reward_scale", "bonus", "updates", "done")
    forgotten = ("memory", "updates")
    actor: PpoActor

    def build(self) -> None:
        self.own = own = self.settings.ppo
        self.actor = PpoActor(
            self.limited_spec(),
            history=self.history,
            max_change=self.settings.max_change,
            trunk={k: getattr(own, k) for k in ("hidden", "activation", "noisy", "memory")},
            distribution=own.distribution,
        )
        self.streams = 2 if self.bonus and self.bonus.mode == "new" else 1
        self.stream_weights: Tensor | None = None
        if self.bonus and self.streams == 2:
            weights = [self.bonus.settings.task_value_weight, 1.0]
            self.stream_weights = torch.tensor(weights, device=self.device)
        self.nets = Networks(self.actor, own.shared, self.streams)
        self.nets.init_weights(generator(self.seed, "policy"))
        draw_noise(self.nets, generator(self.seed, "weight noise", 0))
        self.nets.to(self.device)
        self.optimizer = Adam(self.nets.parameters(), own.learning_rate, own.gradient_clip)
        self.targets = Scaler(self.streams).to(self.device)  # decodes the values
        self.memory = torch.zeros(1, self.nets.memory_size)  # where the last rollout ended
        self.updates = 0  # in all fits
        self.fresh: Rollouts | None = None

    def explorer(self) -> Recorder:
        self.recorder = Recorder(self.actor)
        return self.recorder

    def receive(self, fresh: Rollouts) -> None:
        self.fresh = fresh

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        if self.settings.warm_start and not round:
            self._note_scales(rollouts)
            data = Transitions.learnable(rollouts, self.history, self.device)
            start_warm(self, self.actor, partial(cloning_loss, self.actor, data), round)
        if model is not None:
            yield from self._fit_in_model(rollouts, model, updates, round)
            return
        fresh, self.fresh = self.fresh, None
        if fresh is None:  # the first pass's rows are another policy's, and only set the scales
            self._note_scales(rollouts)
        visits = self.visits(self.bonus, rollouts, None) if self.bonus else None
        if self.bonus and visits:
            self.bonus.see(visits)
        if fresh is not None:
            rollout = self.recorder.rollout(fresh, self.goal, self.reward_scale or 1.0)
            metrics = self.update(rollout)
            if self.own.standardise:
                self.actor.inputs.observe(rollout.steps.window)
            if self.bonus and visits:
                self.bonus.fit(visits, round)
            yield self.report(metrics, 1, 1)

    def update(self, rollout: Rollout) -> Metrics:
        own, rng = self.own, generator(self.seed, "policy", self.updates)
        memory = self.memory.to(self.device).expand(rollout.ends.shape[1], -1)
        prepared, metrics = self.prepare(rollout, memory, rng)
        passed = self.updates / own.anneal_updates if own.anneal_updates else 0.0
        rate_factor, readings, skipped = max(1 - passed, MIN_RATE_FACTOR), [], 0
        for _ in range(own.epochs):
            for batch, raw, value in self._minibatches(prepared, rollout, memory, rng):
                loss, reading = self.loss(batch, raw, value)
                readings.append(reading)
                if own.target_kl and reading["kl"] > KL_MARGIN * own.target_kl:
                    skipped += 1
                    continue
                self.optimizer.minimise(loss, rate_factor)
                if self.bonus:
                    self.bonus.after_update()
        self.updates += 1
        if own.noisy:
            draw_noise(self.nets, generator(self.seed, "weight noise", self.updates))
        return average(readings) | metrics | {"skipped_share": skipped / len(readings)}

    def loss(
        self, batch: Minibatch, raw: Tensor, value: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        own = self.own
        log_prob, entropies = self.actor.choices.assess(raw, batch.drawn)
        log_ratio, entropy = log_prob - batch.log_prob, entropies.mean()
        of_policy = objective.policy_loss(log_ratio, batch.advantage, own.clip)
        values = value, batch.value, batch.target
        of_value = objective.value_loss(*values, own.value_clip, self.stream_weights)
        loss = of_policy.add(of_value, alpha=own.value_weight)
        if own.entropy_weight:
            loss = loss.sub(entropy, alpha=own.entropy_weight)
        return loss, {
            "policy_loss": of_policy.detach(),
            "value_loss": of_value.detach(),
            "entropy": entropy.detach(),
            "kl": -log_ratio.detach().mean(),
        }

    @torch.no_grad()
    def prepare(
        self, rollout: Rollout, memory: Tensor, rng: torch.Generator
    ) -> tuple[Minibatch, Metrics]:
        """Everything that is computed once, with the policy that made the rollout."""
        actor, counts, parts = self.actor, rollout.counts, []
        for times in _stretches(counts.shape, ROWS_AT_ONCE):
            rows, next_rows = rollout.rows(times), rollout.next_rows(times)
            raw, value, memories = self.nets(actor.scale(rows), memory, rollout.is_first[times])
            next_value = self.nets.values_after(actor.scale(next_rows), memories)
            novelty = self.bonus.score(next_rows, rng) if self.bonus else value[..., 0]
            memory = memories[-1] if self.nets.memory_size else memory
            parts.append((raw, value, next_value, novelty.where(counts[times], 0.0)))
        self.memory = memory.clone()
        raw, value, next_value, novelty = (torch.cat(part) for part in zip(*parts, strict=True))
        value, next_value = self.targets.restore(value), self.targets.restore(next_value)

        reward = rollout.steps.reward
        if self.own.reward_clip:
            reward = reward.clamp(-self.own.reward_clip, self.own.reward_clip)
        rewards = self.bonus.relabel(reward, novelty) if self.bonus else Relabelled(reward)
        target = self._returns(rollout, rewards, value, next_value, self.own.trace)
        advantage = self._advantage(target - value, counts)
        if self.own.value_target == "return":
            target = self._returns(rollout, rewards, value, next_value, 1.0)
        if self.own.normalise_values:
            self._follow_targets(target[counts])

        log_prob = actor.choices.assess(raw, rollout.drawn)[0]
        metrics = {"target_value": target[counts][:, 0].mean().item()}
        if isinstance(first := actor.choices.parts[0], Categorical):
            top = raw[counts][:, : first.raw_size].softmax(dim=-1).amax(dim=-1)
            metrics["top_probability"] = top.mean().item()
        given = rollout.steps.window, rollout.pixels, rollout.drawn, log_prob, advantage
        return Minibatch(*given, self.targets(value), self.targets(target)), metrics

    def _returns(
        self, rollout: Rollout, rewards: Relabelled, value: Tensor, next_value: Tensor, trace: float
    ) -> Tensor:
        """[T, N, streams]."""
        gamma, following, ends = self.settings.gamma, next_value[..., 0], rollout.ends
        if self.own.clip_bootstrap:
            following = objective.bounded_bootstrap(rewards.reward, following, ends, gamma)
        terminated = rollout.steps.terminated
        found = [objective.task_returns(rewards.reward, following, terminated, ends, gamma, trace)]
        if self.bonus and rewards.bonus is not None:
            given = rewards.bonus, value[..., 1], next_value[..., 1], rollout.counts
            found.append(objective.bonus_returns(*given, self.bonus.settings.gamma, trace))
        return torch.stack(found, dim=-1)

    def _advantage(self, by_stream: Tensor, counts: Tensor) -> Tensor:
        advantage, wanted = by_stream[..., 0], self.own.standardise_advantages
        if self.bonus and self.streams == 2:
            advantage = self.bonus.settings.task_weight * advantage
            advantage = advantage + self.bonus.weight * by_stream[..., 1]
        if wanted or (wanted is None and self.streams == 1):
            deviation, mean = torch.std_mean(advantage[counts], correction=0)
            advantage = (advantage - mean) / (deviation + 1e-8)
        return advantage

    def _follow_targets(self, target: Tensor) -> None:
        """The same statistics encode these targets and decode the next rollout's values."""
        deviation, mean = torch.std_mean(target, dim=0, correction=0)
        share = 1 - self.own.value_smoothing if self.updates else 1.0
        self.targets.mean.lerp_(mean, share)
        self.targets.deviation.lerp_(deviation + 1e-6, share)

    def _minibatches(
        self, prepared: Minibatch, rollout: Rollout, memory: Tensor, rng: torch.Generator
    ) -> Iterator[tuple[Minibatch, Tensor, Tensor]]:
        """One pass: each minibatch, with the policy's raw outputs and the values by now."""
        scale, counts = self.actor.scale, rollout.counts
        if not self.nets.memory_size:
            flat = Minibatch(*(field.flatten(0, 1) for field in prepared))
            rows = counts.flatten().nonzero()[:, 0]
            shuffled = flat.take(rows[torch.randperm(len(rows), generator=rng)])
            pieces = max(round(len(rows) / self.own.batch), 1)  # so that none is a scrap
            for fields in zip(*(field.tensor_split(pieces) for field in shuffled), strict=True):
                batch = Minibatch(*fields)
                scaled = scale(with_pixels(batch.window, batch.pixels))
                raw, value, _ = self.nets(scaled, memory, counts)
                yield batch, raw, value
            return
        for times in _stretches(counts.shape, self.own.batch):
            scaled = scale(rollout.rows(times))
            raw, value, memories = self.nets(scaled, memory, rollout.is_first[times])
            memory, counted = memories[-1].detach(), counts[times]
            if counted.any():
                yield prepared.take(times).take(counted), raw[counted], value[counted]

    def _note_scales(self, rollouts: Rollouts) -> None:
        if self.own.standardise and not self.actor.inputs.count:
            timeline = Timeline(rollouts, rollouts.learnable)
            windows = timeline.windows(timeline.positions(), self.history)
            self.actor.inputs.observe(torch.from_numpy(windows).to(self.device))

    def _fit_in_model(
        self, rollouts: Rollouts, model: WorldModel, updates: int, round: int
    ) -> Iterator[Progress]:
        own, data = self.own, self.read(rollouts)[0]
        self._note_scales(rollouts)
        imagination = self.imagination_in(model, data, own.sample)
        if self.bonus:
            self.teach_bonus(self.bonus, self.visits(self.bonus, rollouts, model), round)
        while self.done < updates:
            rng = generator(self.seed, "imagination", self.updates, device=self.device)
            choices = np.random.default_rng(derive(self.seed, "choices", self.updates))
            starts = data.draw(own.starts, rng)
            rollout = imagined_rollout(self.actor, imagination, starts, own.horizon, rng, choices)
            metrics = self.update(rollout)
            self.done += 1
            yield self.report(metrics, self.done, updates)
        self.done = 0


def _stretches(shape: torch.Size, rows: int) -> Iterator[slice]:
    """Slices of time that each hold about `rows` rows of [T, N]."""
    length = max(rows // shape[1], 1)
    return (slice(first, first + length) for first in range(0, shape[0], length))
