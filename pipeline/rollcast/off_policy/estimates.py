"""Two estimates of a policy's reward in a step, neither of which touches the environment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.critic import BoundedCritic
from rollcast.actors.network import NetworkActor
from rollcast.data.transitions import Transitions, newest
from rollcast.goals.goal import Goal
from rollcast.learners.experience import Steps
from rollcast.learners.losses import critic_loss, td_target
from rollcast.models.base import WorldModel
from rollcast.nets.optimizer import Adam, annealed
from rollcast.off_policy.rollout import roll_out
from rollcast.off_policy.support import Support

MAX_STEPS, START_EVERY, MAX_STARTS, ROWS_AT_ONCE = 300, 100, 256, 5000
FQE_HIDDEN, FQE_BATCH, FQE_LEARNING_RATE, FQE_TARGET_RATE = [128, 128], 256, 1e-3, 0.1


def start_rows(data: Transitions) -> Tensor:
    """Each episode's first row, and every hundredth after it, so that late failures count too."""
    opens = torch.cat([data.after.new_zeros(1), data.after[:-1]]) == 0
    rows = torch.arange(len(data), device=opens.device)
    starts = rows[(rows - (rows * opens).cummax(dim=0).values) % START_EVERY == 0]
    return starts[:: 1 + (len(starts) - 1) // MAX_STARTS]


class Judged(NamedTuple):
    rewards: np.ndarray  # [members, starts]
    unsure: float  # the share of those rollouts with any step that the data does not support


def judged_rewards(
    judge: WorldModel,
    support: Support,
    actor: NetworkActor,
    goal: Goal,
    data: Transitions,
    worst: float,
) -> Judged:
    """A rollout that leaves the data earns the `worst` from there on."""
    length = min(MAX_STEPS, int(data.after.max()) + 1)
    run = roll_out(judge, actor, goal, data, start_rows(data), length)
    rewards = np.where(support.is_outside(run), worst, run.reward).mean(axis=0, dtype=float)
    return Judged(rewards, float(support.is_exceeded(run).any(axis=0).mean()))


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
    pieces = windows.split(ROWS_AT_ONCE)
    chosen = (actor.in_model(newest(w, observed), actor.carry_within(w), None) for w in pieces)
    return torch.cat([action for action, _ in chosen])
