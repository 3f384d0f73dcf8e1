"""DreamerV3's actor and critic, which learn only from dreams."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rollcast.actors.latent import LatentActor
from rollcast.bonuses.base import Bonus, Sources, Visits
from rollcast.data.rollouts import Rollouts
from rollcast.data.sequences import Sequences
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.errors import RollcastError
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.base import Learner
from rollcast.learners.dreamer import objective
from rollcast.learners.imagination import Choice, Dream, Imagination, Scene
from rollcast.learners.updates import run_updates, start_warm
from rollcast.maths.latents import Noise, noise_from
from rollcast.maths.symlog import BINS, two_hot_mean
from rollcast.models.base import WorldModel
from rollcast.models.rssm.model import RssmModel
from rollcast.nets.averages import summary
from rollcast.nets.cuda_graphs import Readings
from rollcast.nets.device import generator
from rollcast.nets.normed import init_weights, normed_mlp
from rollcast.nets.optimizer import Adam
from rollcast.nets.targets import follow, frozen_copy
from rollcast.progress import Progress
from rollcast.storage.state import State

PERCENTILE_RATE = 0.01
MAX_VISITS = 8192
SEQUENCES_AT_ONCE = 64


class Starts:
    """Where dreams begin: the latent states that the model infers for recorded rows."""

    def __init__(self, model: RssmModel, goal: Goal, rollouts: Rollouts, history: int) -> None:
        timeline = Timeline(rollouts, rollouts.learnable)
        timeline.require_positions(1)
        self.model, self.tape = model, Sequences(timeline, model.device)
        data = Transitions.of(timeline, history, model.device, padded=True)
        self.imagination = Imagination(World(model, goal), data)

    @torch.no_grad()
    def draw(self, count: int, length: int, rng: torch.Generator) -> tuple[Scene, Tensor]:
        """`count` rows in a random order, from sequences of `length`, and 0 where one is an end."""
        tape, imagination, parts = self.tape, self.imagination, []
        shape = (math.ceil(count / length),)
        firsts = torch.randint(len(tape), shape, generator=rng, device=rng.device)
        for some in firsts.split(SEQUENCES_AT_ONCE):
            batch = tape.batch(places := tape.places(some.cpu().numpy(), length))
            inputs = batch.row, batch.action, batch.is_first
            state, _ = self.model.core.observe(*inputs, noise_from(rng))
            rows = torch.from_numpy(tape.positions[places]).to(state.device)
            parts.append((state, batch.goes_on, batch.is_first, rows))
        order = torch.randperm(len(firsts) * length, generator=rng, device=rng.device)[:count]
        state, goes_on, is_first, rows = (
            torch.cat(part, dim=1).flatten(0, 1)[order] for part in zip(*parts, strict=True)
        )
        # A run's first row comes before its transition, and every other row after its own.
        window = imagination.data.window[rows].where(
            is_first[:, None], imagination.window_after(rows)
        )
        return Scene(window, state, rows.where(is_first, imagination.next(rows))), goes_on


class Dreamer(Learner):
    kept: tuple[str, ...] = ("sizes", "actor", "critic", "slow_critic", "percentiles")
    kept += ("optimizers", "updates", "bonus", "done")
    forgotten = ("updates",)
    actor: LatentActor
    percentiles: Tensor

    def build(self) -> None:
        """The networks wait for the model, whose sizes this stage's settings do not hold."""
        self.own = self.settings.dreamer
        self.sizes: dict[str, Any] = {}
        self.updates = 0  # in all fits
        if self.spec.is_discrete and self.settings.action_low:
            raise RollcastError("policy.action_low cannot narrow a discrete action. Remove it.")
        automatic = "reinforce" if self.spec.is_discrete else "dynamics"
        self.follows_dynamics = (self.own.gradient or automatic) == "dynamics"

    def load_state_dict(self, state: State) -> None:
        self._make_networks(state["sizes"])
        super().load_state_dict(state)
        self.percentiles = self.percentiles.to(self.device)

    def fit(
        self, rollouts: Rollouts, model: WorldModel | None, updates: int, round: int
    ) -> Iterator[Progress]:
        if not isinstance(model, RssmModel):
            raise RollcastError("policy.kind 'dreamer' needs model.kind rssm. Fit one first.")
        if not self.sizes:
            self._make_networks(model.config["sizes"])
        self.actor.core.load_state_dict(model.core.state_dict())
        self.starts = Starts(model.to(self.device), self.goal, rollouts, self.history)
        if self.bonus:
            self.teach_bonus(self.bonus, self._latent_visits(self.bonus, rollouts, round), round)
        start_warm(self, self.actor.head, self._cloning_loss, round)
        loop = self.update, updates, round, self.own.anneal
        yield from run_updates(self, *loop, feed=self.draw_starts, is_capturable=False)

    def dream(self, scene: Scene, noise: Noise) -> Dream:
        """Each choice is the action, and then the draw before its bound."""

        def policy(scene: Scene, _: Choice) -> Choice:
            drawn = self.actor.choice.draw(self.actor.head(scene.carry.detach()), noise)
            return self.actor.encode(drawn), drawn

        own = self.own
        return self.starts.imagination.dream(
            scene, policy, own.horizon, noise if own.sample else None
        )

    def update(self, rng: torch.Generator, goes_on: Tensor, *start: Tensor) -> Readings:
        own = self.own
        with torch.set_grad_enabled(self.follows_dynamics):
            dream = self.dream(Scene(*start), noise_from(rng))
            value = two_hot_mean(self.critic(dream.state))
            reward = (self.settings.reward_scale or 1.0) * dream.reward
            if self.bonus:
                reward = self.bonus.relabel(reward, self.bonus.score(dream.state[1:], rng)).reward
            returns, weight = objective.returns_and_weights(
                reward, dream.goes_on, value, self.settings.gamma, own.trace
            )
            advantage = (returns - value[:-1]) / self._return_scale(returns.detach())
        drawn, weight = torch.stack([choice[1] for choice in dream.choices]), goes_on * weight
        readings = self._train_actor(dream.state[:-1], drawn, advantage, weight)
        readings |= self._train_critic(dream.state[:-1].detach(), returns.detach(), weight)
        self.updates += 1
        spreads = {"value": value, "return": returns, "advantage": advantage}
        for name, values in (spreads | {"reward": dream.reward, "action": drawn}).items():
            readings |= summary(name, values)
        return readings | {"return_p5": self.percentiles[0], "return_p95": self.percentiles[1]}

    def _cloning_loss(self, rng: torch.Generator) -> Tensor:
        scene, goes_on = self.starts.draw(self.own.starts, self.own.context, rng)
        actor, logged = self.actor, self.starts.imagination.data.action[scene.row]
        logged = logged if self.spec.is_discrete else actor.limits(logged).clamp(-1, 1)
        return -(goes_on * actor.choice.log_prob(actor.head(scene.carry), logged)).mean()

    def draw_starts(self, updates: int, rng: torch.Generator) -> Iterator[tuple[Tensor, ...]]:
        # The model stands still meanwhile, so one large pass serves all of these updates.
        scene, goes_on = self.starts.draw(updates * self.own.starts, self.own.context, rng)
        return zip(*(part.split(self.own.starts) for part in (goes_on, *scene)), strict=True)

    def _latent_visits(self, bonus: Bonus, rollouts: Rollouts, round: int) -> Visits:
        """States of the newest rows, as today's model sees them."""
        model, rng = self.starts.model, generator(self.seed, "visits", round, device=self.device)
        bonus.attach(Sources(self.actor, model, model.core.size, is_latent=True))
        newest = rollouts.newest(bonus.wanted_rows(rollouts.newest_round_size()))
        count = min(len(newest), MAX_VISITS)
        scene, _ = Starts(model, self.goal, newest, self.history).draw(count, self.own.context, rng)
        return Visits(count, count, scene.carry.__getitem__)

    def _return_scale(self, returns: Tensor) -> Tensor | float:
        self.percentiles = self.percentiles.lerp(objective.percentiles(returns), PERCENTILE_RATE)
        # Never below 1, or else a sparse reward's noise would be blown up to drown the entropy.
        return self.percentiles.diff()[0].clamp(min=1) if self.own.scale_returns else 1.0

    def _train_actor(
        self, state: Tensor, drawn: Tensor, advantage: Tensor, weight: Tensor
    ) -> Readings:
        own, choice, core = self.own, self.actor.choice, self.actor.core
        raw = self.actor.head(state.detach())
        gain = advantage if self.follows_dynamics else choice.log_prob(raw, drawn) * advantage
        entropies = [(own.entropy_weight, choice.entropy(raw))]
        if own.state_entropy_weight:
            entropies.append((own.state_entropy_weight, core.latent.entropy(core.prior_of(state))))
        self.optimizers["actor"].minimise(loss := objective.actor_loss(gain, weight, *entropies))
        return {"actor_loss": loss.detach(), "entropy": entropies[0][1].detach().mean()}

    def _train_critic(self, state: Tensor, returns: Tensor, weight: Tensor) -> Readings:
        own, logits = self.own, self.critic(state)
        slow = [two_hot_mean(self.slow_critic(state))] if own.slow_critic else []
        loss = objective.critic_loss(logits, [returns, *slow], weight, own.value_decay)
        self.optimizers["critic"].minimise(loss)
        if own.slow_critic and self.updates % own.slow_every == 0:
            follow(self.slow_critic, self.critic, own.slow_rate)
        return {"critic_loss": loss.detach(), "target_value": returns.mean()}

    def _make_networks(self, sizes: dict[str, Any]) -> None:
        own, rng = self.own, generator(self.seed, "policy")
        self.sizes = sizes
        self.actor = LatentActor(
            self.limited_spec(),
            sizes=sizes,
            width=own.width,
            layers=own.layers,
            unimix=own.unimix,
            samples_state=own.sample_collecting,
        )
        self.critic = normed_mlp(self.actor.core.size, own.width, own.layers, BINS)
        for head in (self.actor.head, self.critic):
            init_weights(head, rng, head)
        self.actor.to(self.device)
        self.slow_critic = frozen_copy(self.critic.to(self.device))
        self.percentiles = torch.zeros(2, device=self.device)
        self.optimizers = {
            "actor": Adam(self.actor.head.parameters(), own.actor_learning_rate, own.clip),
            "critic": Adam(self.critic.parameters(), own.critic_learning_rate, own.clip),
        }
