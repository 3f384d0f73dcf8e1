"""A policy as every export runs it: it takes the applied action, and never gives a NaN."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.limits import constant
from rollcast.actors.network import NetworkActor
from rollcast.errors import RollcastError
from rollcast.plant.control.controller import Controller

ABSURD = 100.0  # standard deviations from the training rows' mean
CHECKED_STEPS = 60
TOLERANCE = 1e-3  # as a share of each action's range


class InService(torch.nn.Module):
    """A controller guards itself. Any other policy holds its action while a reading is bad."""

    def __init__(self, policy: NetworkActor) -> None:
        super().__init__()
        self.policy, spec = policy.cpu(), policy.spec
        unit = np.array([[0], [1]], np.float32).repeat(len(spec.observed), axis=1)
        mean, above = policy.in_units(unit)
        is_scaled = not np.array_equal([mean, above], unit)
        reach = np.where(is_scaled, ABSURD * (above - mean), np.finfo(np.float32).max)
        self.usual = constant(np.pad(mean, (0, spec.pixels)))
        self.reach = constant(np.pad(reach, (0, spec.pixels), constant_values=255))
        self.low, self.high = map(constant, np.transpose([(a.low, a.high) for a in spec.actions]))

    def forward(
        self, observation: Tensor, carry: Tensor, applied: Tensor, operation: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        policy = self.policy
        if isinstance(policy, Controller):
            carry = policy.told(observation, carry, applied, operation)
            return policy(observation, carry, operation=operation)
        is_good = self.is_good(observation)
        observation, is_read = observation.where(is_good, self.usual), is_good.all(1, keepdim=True)
        if policy.carry_size:
            carry = carry.where(carry.isfinite().all(dim=1, keepdim=True), 0.0)
            is_sane = (2 * applied - self.low - self.high).abs() <= ABSURD * (self.high - self.low)
            carry = policy.told(observation, carry, applied.where(is_sane, torch.nan))
        action, following = policy(observation, carry)
        if (held := policy.last_action(observation, carry)) is not None:
            action = action.where(is_read, held)
        action = action.where(action.isfinite(), self.low).clamp(self.low, self.high)
        action, following = policy.eased(observation, carry, action, following)
        return action, following.where(is_read, carry) if policy.carry_size else carry

    def is_good(self, observation: Tensor) -> Tensor:
        return (observation - self.usual).abs() <= self.reach


class Exported(Protocol):
    def __call__(
        self, observation: np.ndarray, carry: np.ndarray, applied: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]: ...


@torch.no_grad()
def require_agreement(policy: NetworkActor, exported: Exported, runner: str, path: Path) -> None:
    """On several episodes, with bad readings and overridden actions among their steps."""
    ranges = np.array([max(action.high - action.low, 1e-6) for action in policy.spec.actions])
    own, carry = InService(policy), np.zeros((16, policy.carry_size), np.float32)
    for observation, applied in _trying_steps(policy, len(carry)):
        their_action, their_carry = exported(observation, carry, applied)
        given = map(torch.from_numpy, (observation, carry, applied))
        action, carry = (part.numpy() for part in own(*given))
        gap = (np.abs(their_action - action) / ranges).max()
        slack = TOLERANCE * max(ranges.max(), 1)
        if not (gap <= TOLERANCE and np.allclose(their_carry, carry, TOLERANCE, slack)):
            raise RollcastError(
                f"{path} was not written: {runner} disagrees with the policy, by up to {gap:.2%} "
                "of an action's range. Install the versions in constraints.txt."
            )


def _trying_steps(policy: NetworkActor, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The episodes range from wild to nearly still, so that the actions are not all at a limit."""
    rng, actions = np.random.default_rng(0), policy.spec.actions
    count, calm = len(policy.spec.observed), np.geomspace(1, 1e-3, rows, dtype=np.float32)[:, None]
    usual = policy.in_units(np.zeros((1, count), np.float32))
    for _ in range(CHECKED_STEPS):
        observation = policy.plausible_observations(rows, rng).astype(np.float32)
        observation[:, :count] = usual + calm * (observation[:, :count] - usual)
        observation[rng.random(rows) < 0.05, :1] = rng.choice([np.nan, np.inf, -1e30])
        drawn = [
            rng.choice(a.levels, rows) if a.levels else rng.uniform(a.low, a.high, rows)
            for a in actions
        ]
        applied = np.where(rng.random((rows, 1)) < 0.05, np.transpose(drawn), np.nan)
        yield observation, applied.astype(np.float32)
