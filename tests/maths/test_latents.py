import pytest
import torch
from torch import distributions
from torch.testing import assert_close

from rollcast.maths.latents import CategoricalLatent, NormalLatent, UnitNormalLatent, noise_from
from rollcast.nets.device import generator


def categorical(raw):
    shares = 0.99 * raw.view(-1, 2, 3).softmax(-1) + 0.01 / 3
    return distributions.OneHotCategorical(shares)


def normal(raw):
    return distributions.Normal(raw[:, :3], 2 * (raw[:, 3:] / 2).sigmoid() + 0.1)


def unit_normal(raw):
    return distributions.Normal(raw[:, :3].tanh(), 0.9 * (raw[:, 3:] + 2).sigmoid() + 0.1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (CategoricalLatent(2, 3, 0.01), categorical),
        (NormalLatent(3), normal),
        (UnitNormalLatent(3), unit_normal),
    ],
)
def test_each_agrees_with_torchs_distribution(ours, theirs):
    rng = generator(0)
    raw, other = 2 * torch.randn(2, 5, 6, generator=rng)
    expected, drawn = theirs(raw), ours.draw(raw, noise_from(rng))
    assert_close(ours.entropy(raw), expected.entropy().sum(-1))
    assert_close(ours.kl(raw, other), distributions.kl_divergence(expected, theirs(other)).sum(-1))
    assert_close(ours.log_prob(raw, drawn), expected.log_prob(drawn.view_as(expected.mean)).sum(-1))
    assert_close(ours.draw(raw, None), expected.mode.flatten(1).float())
    many = ours.draw(raw.expand(40_000, -1, -1), noise_from(rng))
    assert_close(many.mean(0), expected.mean.flatten(1), atol=0.04, rtol=0)
    assert_close(many.std(0), expected.stddev.flatten(1), atol=0.04, rtol=0)


def test_a_one_hot_draw_has_the_gradient_of_its_probabilities():
    raw = torch.tensor([0.0, 0.0], requires_grad=True)
    drawn = CategoricalLatent(1, 2, 0.0).draw(raw, None)
    assert drawn.tolist() == [1, 0]
    assert torch.autograd.grad(drawn[0], raw)[0].tolist() == [0.25, -0.25]
