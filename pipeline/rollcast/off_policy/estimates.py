"""Two estimates of a policy's reward in a step, neither of which touches the environment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.critic import BoundedCritic
from rollcast.actors.network import NetworkActor
from rollcast.data.transitions import Transitions, newest
from rollcast.learners.experience import Steps
from rollcast.learners.imagination import Imagination
from rollcast.learners.losses import critic_loss, td_target
from rollcast.models.base import Draw, WorldModel
from rollcast.nets.optimizer import Adam, annealed

MOST_STEPS, START_EVERY, MOST_STARTS, SAMPLED_ROWS = 300, 100, 256, 5000
# The judge doubts a step if its members disagree twice as much as on 99% of the data, and by over
# this share of a step's usual change.
LEAST_DOUBT = 0.1
# Contacts and other jolts cause brief doubts. A rollout is lost in lasting or huge ones.
RECENT_STEPS, MOST_DOUBTED, HUGE = 20, 10, 10.0
FQE_HIDDEN, FQE_BATCH, FQE_LEARNING_RATE, FQE_TARGET_RATE = [128, 128], 256, 1e-3, 0.1


def start_rows(data: Transitions) -> Tensor:
    """Each episode's first row, and every hundredth after it, so that late failures count too."""
    opens = torch.cat([data.after.new_zeros(1), data.after[:-1]]) == 0
    rows = torch.arange(len(data), device=opens.device)
    starts = rows[(rows - (rows * opens).cummax(dim=0).values) % START_EVERY == 0]
    return starts[:: 1 + (len(starts) - 1) // MOST_STARTS]


class Judged(NamedTuple):
    rewards: np.ndarray  # [members, starts]
    doubted: float  # the share of those rollouts in which the judge doubted any step


@torch.no_grad()
def judged_rewards(
    imagination: Imagination, recorded: Steps, actor: NetworkActor, rng: torch.Generator
) -> Judged:
    """A rollout that is lost earns the worst from there on."""
    judge, data = imagination.world.model, imagination.data
    length = min(MOST_STEPS, int(data.after.max()) + 1)
    steps, alive = imagination.take_over(actor, start_rows(data), length, rng)
    sample = recorded.draw(SAMPLED_ROWS, rng)
    most = max(2 * _doubts(judge, sample, rng).quantile(0.99).item(), LEAST_DOUBT)
    doubts = torch.stack([_doubts(judge, steps.take(step), rng) for step in range(length)]) / most
    doubts = doubts.nan_to_num(torch.inf).where(alive, 0.0)
    worst = sample.reward.quantile(0.01)
    worst = worst.clamp(max=0) if recorded.terminated.any() else worst
    rewards = steps.reward.where(alive, 0.0).where(~is_lost(doubts), worst).mean(dim=0)
    return Judged(rewards.numpy(force=True), (doubts > 1).any(dim=0).float().mean().item())


def is_lost(doubts: Tensor) -> Tensor:
    """[T, ...], from disagreements in units of the most that the judge accepts."""
    so_far = (doubts > 1).cumsum(dim=0)
    earlier = torch.cat([so_far.new_zeros(RECENT_STEPS, *so_far.shape[1:]), so_far])
    is_lasting = so_far - earlier[: len(so_far)] >= MOST_DOUBTED
    return (is_lasting | (doubts > HUGE)).cummax(dim=0).values


def _doubts(judge: WorldModel, steps: Steps, rng: torch.Generator) -> Tensor:
    outside = newest(steps.window, len(judge.spec.observed))[..., len(judge.spec.states) :]
    draw = Draw(rng, uncertainty="disagreement")
    doubts = judge.step(judge.start(steps.window), steps.action, outside, draw)[1].uncertainty
    return torch.zeros_like(steps.reward) if doubts is None else doubts


def fitted_values(
    actors: Sequence[NetworkActor],
    data: Transitions,
    recorded: Steps,
    gamma: float,
    updates: int,
    rng: torch.Generator,
) -> np.ndarray:
    """Fitted Q evaluation, with a critic for each actor: [actors, starts], times 1 - gamma."""
    spec, starts, device = actors[0].spec, start_rows(data), data.window.device
    critic = BoundedCritic(spec, actors[0].config["history"], len(actors), FQE_HIDDEN)
    critic.live.init_uniform(rng)
    critic.to(device).fit_scaler(data.window)
    critic.follow(1.0)
    # What ends is worth 0, whatever the rewards.
    endless = recorded.reward.new_zeros(len(data) * bool(recorded.terminated.any()))
    critic.track(torch.cat([recorded.reward, endless]), gamma)
    following = torch.stack([_actions(actor, recorded.next_window) for actor in actors])
    optimizer = Adam(critic.live.parameters(), FQE_LEARNING_RATE)
    for done in range(updates):
        batch = recorded.take(rows := data.draw(FQE_BATCH, rng))
        with torch.no_grad():
            value = critic.each(batch.next_window, following[:, rows], slow=True)
        target = td_target(batch.reward, batch.terminated, value, gamma)
        loss = critic_loss(critic(batch.window, batch.action), target)
        optimizer.minimise(loss, annealed(done, updates))
        critic.follow(FQE_TARGET_RATE)
    first = torch.stack([_actions(actor, data.window[starts]) for actor in actors])
    return (1 - gamma) * critic.each(data.window[starts], first, slow=True).numpy(force=True)


@torch.no_grad()
def _actions(actor: NetworkActor, windows: Tensor) -> Tensor:
    observed = len(actor.spec.observed)
    pieces = windows.split(SAMPLED_ROWS)
    return torch.cat([actor(newest(w, observed), actor.carry_within(w))[0] for w in pieces])
