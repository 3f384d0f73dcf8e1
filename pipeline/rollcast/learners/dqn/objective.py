"""The targets and losses of Q-learning. Values are [..., columns, levels]."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from rollcast.maths.returns import lambda_returns

SIDE_WEIGHT = 0.1  # of the reward and the termination, beside the next latent state
TEMPERATURE = 0.1  # of the conservative term, in deviations of the targets


def value_of(values: Tensor, chosen: Tensor) -> Tensor:
    """Of whole actions, from the numbers of their levels [..., columns]."""
    return values.gather(-1, chosen[..., None]).mean(dim=(-2, -1))


def best_value(values: Tensor) -> Tensor:
    return values.amax(dim=-1).mean(dim=-1)


def q_targets(
    reward: Tensor,
    next_best: Tensor,
    gap: Tensor,
    discount: Tensor,
    trace: Tensor,
    *,
    widening: float,
    correction: float,
) -> Tensor:
    """Q(lambda) [T, B], less a share of the `gap` by which each action fell short of the best.

    That is advantage learning. At its fixed point the best action keeps its value, and every gap is
    1 / (1 - widening) times as wide, so that errors of the network change fewer choices.

    With a `correction` of 0 the returns are Peng's, which blame an action for the poor ones that
    were recorded after it. At 1 they end before a poor action as Watkins's do, but softly, since a
    small gap is mostly the network's error. Adding the gaps back instead can diverge.
    `trace` is 0 on the last row.
    """
    is_poor = 1 - (-gap / gap.mean().clamp(min=1e-30)).exp()
    trace = trace * (1 - correction * is_poor.roll(-1, 0))
    return lambda_returns(reward, next_best, discount, trace) - widening * gap


def conservative_loss(values: Tensor, chosen: Tensor) -> Tensor:
    """CQL's term: a soft maximum of the values, less that of the recorded action."""
    soft_best = TEMPERATURE * (values / TEMPERATURE).logsumexp(dim=-1)
    return (soft_best.mean(dim=-1) - value_of(values, chosen)).mean()


def model_loss(
    predicted: tuple[Tensor, Tensor, Tensor], latent: Tensor, reward: Tensor, terminated: Tensor
) -> Tensor:
    ending = binary_cross_entropy_with_logits(predicted[2], terminated)
    return mse_loss(predicted[0], latent) + SIDE_WEIGHT * (mse_loss(predicted[1], reward) + ending)
