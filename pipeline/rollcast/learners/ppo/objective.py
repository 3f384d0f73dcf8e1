"""PPO's advantages and losses, as pure functions."""

import torch
from torch import Tensor

from rollcast.maths.returns import lambda_returns


def task_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, ends: Tensor, gamma: float, trace: float
) -> Tensor:
    """Less the value, they are the generalised advantages. A time limit still bootstraps."""
    return lambda_returns(reward, next_value, gamma * (1 - terminated), trace * ~ends)


def bonus_returns(
    bonus: Tensor, value: Tensor, next_value: Tensor, counts: Tensor, gamma: float, trace: float
) -> Tensor:
    """They run on into the next episode, so that ending one costs no curiosity."""
    runs_on = torch.cat([counts[1:], torch.zeros_like(counts[:1])])
    following = value.roll(-1, dims=0).where(runs_on, next_value)
    return lambda_returns(bonus, following, torch.full_like(bonus, gamma), trace * runs_on)


def bounded_bootstrap(reward: Tensor, next_value: Tensor, ends: Tensor, gamma: float) -> Tensor:
    """Where a trajectory is cut, its last value is at most what its largest reward could add to."""
    is_cut = torch.cat([ends[:-1], torch.ones_like(ends[:1])])
    trajectory = is_cut.cumsum(dim=0) - is_cut.long()
    largest = torch.zeros_like(reward).scatter_reduce(0, trajectory, reward.abs(), "amax")
    bound = largest.gather(0, trajectory) / (1 - gamma)
    return next_value.clamp(-bound, bound).where(is_cut, next_value)


def policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def value_loss(
    value: Tensor, old: Tensor, target: Tensor, clip: float | None, weights: Tensor | None = None
) -> Tensor:
    """[B, streams] each -> the mean squared errors, in a weighted sum over the streams."""
    squares = (value - target).square()
    if clip is not None:
        squares = torch.maximum(squares, (value.clamp(old - clip, old + clip) - target).square())
    return (squares if weights is None else weights * squares).sum() / len(squares)
