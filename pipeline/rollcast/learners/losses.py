"""Soft actor-critic's losses, as pure functions. Q holds one row for each critic."""

from torch import Tensor


def soft_value(q: Tensor, log_prob: Tensor, alpha: Tensor) -> Tensor:
    """V = min Q - alpha log pi, for an action that the policy drew."""
    return q.amin(dim=0) - alpha * log_prob


def td_target(reward: Tensor, terminated: Tensor, next_value: Tensor, gamma: float) -> Tensor:
    """y = r + gamma (1 - terminated) V'."""
    return reward + gamma * (1 - terminated) * next_value


def critic_loss(q: Tensor, target: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """The sum over critics of mean[w (Q - y)^2] / 2."""
    return (weight * (q - target.detach()).square()).mean() * (len(q) / 2)


def temperature_loss(log_alpha: Tensor, entropy: Tensor, target: float) -> Tensor:
    """log alpha (H - H_target), so that alpha rises while the entropy is too low."""
    return log_alpha * (entropy - target)


def cloning_loss(action: Tensor, recorded: Tensor, half_range: Tensor) -> Tensor:
    """For each row, the mean of ((a - a_recorded) / half the action's range)^2."""
    return ((action - recorded) / half_range).square().mean(dim=-1)
