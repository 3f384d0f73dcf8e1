"""Finds the last states of a wide observation that only follow from the first ones.

Simulators list positions and velocities first, and then inertias, contact forces and the like. A
model spends most of itself on those, and its noise on each carries a rollout off any real state.
"""

import math

import torch
from torch import Tensor

from rollcast.data.transitions import Transitions
from rollcast.nets.mlp import BatchedMlp
from rollcast.nets.optimizer import Adam, annealed

HIDDEN, UPDATES, BATCH, LEARNING_RATE = (128, 128), 1500, 256, 3e-3
BLOCK, FOLDS, MAX_SCORED = 50, 5, 1000  # one block of rows in five validates
MIN_ROWS = 2000
MIN_DERIVED = 16  # fewer, or under half of the states, are not worth the risk
# As shares of a variance: how much worse a read state's change or the termination may be predicted,
# how much worse the reward, and by how much an unread state may be better told by its last value.
MAX_LOSS, MAX_REWARD_LOSS, MAX_OWN = 0.25, 0.1, 0.75
MAX_ROW_ERROR = 4.0  # on an unread state, or one odd episode would make it seem a goal


def count_derived(data: Transitions, states: int, most: int, rng: torch.Generator) -> int:
    """As many of the last states as can be left unread, up to `most`."""
    counts = range(most, max(math.ceil(states / 2), MIN_DERIVED) - 1, -1)
    if not counts:
        return 0
    probe = _Probe(data, states, rng)
    probe.train(rng)
    allowed = torch.tensor([MAX_LOSS] * states + [MAX_OWN] * states + [MAX_REWARD_LOSS, MAX_LOSS])
    limits = probe.best_errors() + allowed
    return next((n for n in counts if (probe.validation_errors(states - n) < limits).all()), 0)


class _Probe:
    """One network that learns to predict from any number of the first states.

    Its targets are each state's change, each state's next value, the reward and the termination.
    """

    def __init__(self, data: Transitions, states: int, rng: torch.Generator) -> None:
        now, then = data.observation[:, :states], data.next_observation[:, :states]
        outcomes = torch.stack([data.reward, data.terminated], dim=1)
        self.states = _standardised(now)
        self.others = _standardised(torch.cat([data.observation[:, states:], data.action], dim=1))
        self.targets = _standardised(torch.cat([then - now, then, outcomes], dim=1))
        rows = torch.arange(len(data))
        is_held_out = rows // BLOCK % FOLDS == 0
        self.training, held_out = rows[~is_held_out], rows[is_held_out]
        self.validation = held_out[:: 1 + len(held_out) // (MAX_SCORED + 1)]
        self.net = BatchedMlp(1, [states + self.others.shape[1], *HIDDEN, self.targets.shape[1]])
        self.net.init_normal(rng)

    def train(self, rng: torch.Generator) -> None:
        optimizer, states = Adam(self.net.parameters(), LEARNING_RATE), self.states.shape[1]
        for done in range(UPDATES):
            rows = self.training[torch.randint(len(self.training), (BATCH,), generator=rng)]
            read = torch.randint(1, states // 2 + 1, (BATCH, 1), generator=rng)
            read[: BATCH // 4] = states
            optimizer.minimise(self.errors(rows, read).sum(dim=1).mean(), annealed(done, UPDATES))

    def errors(self, rows: Tensor, read: Tensor | int) -> Tensor:
        """Squared, with 0 for an unread state's change and for a read one's next value."""
        is_read = torch.arange(self.states.shape[1]) < read
        predicted = self.net.shared(torch.cat([self.states[rows] * is_read, self.others[rows]], 1))
        counts = torch.cat([is_read, ~is_read, is_read.new_ones(*is_read.shape[:-1], 2)], dim=-1)
        return (predicted[0] - self.targets[rows]).square() * counts

    @torch.no_grad()
    def validation_errors(self, read: int) -> Tensor:
        errors = self.errors(self.validation, read)
        errors[:, self.states.shape[1] : -2].clamp_(max=MAX_ROW_ERROR)
        return errors.mean(dim=0)

    def best_errors(self) -> Tensor:
        """With every state read. A next value's is that of a regression on its last value."""
        states = self.states.shape[1]
        best, now, then = self.validation_errors(states), self.states, self.targets[:, states:-2]
        slope = (now * then).mean(dim=0) / now.square().mean(dim=0).clamp(min=1e-9)
        best[states:-2] = (then - slope * now)[self.validation].square().mean(dim=0)
        return best


def _standardised(columns: Tensor) -> Tensor:
    """Clipped, so that a few hard contacts decide nothing."""
    deviation, mean = torch.std_mean(columns := columns.cpu(), dim=0)
    return ((columns - mean) / deviation.clamp(min=1e-12)).clamp(-3, 3)
