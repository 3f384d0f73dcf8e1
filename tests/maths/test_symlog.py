import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollcast.maths.symlog import symexp, symlog, two_hot, two_hot_loss, two_hot_mean


@pytest.mark.parametrize("value", [-1000, 0, 0.3, 500])
def test_two_hot_round_trips(value):
    weights = two_hot(torch.tensor(value, dtype=torch.float64))
    assert two_hot_mean(weights.log()).item() == pytest.approx(value, abs=1e-9)


@given(st.floats(-1e30, 1e30))
def test_weights_are_two_neighbours_that_sum_to_one(value):
    weights = two_hot(torch.tensor(value, dtype=torch.float64))
    used = weights.nonzero()[:, 0]
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1) and used[-1] - used[0] <= 1
    assert symexp(symlog(torch.tensor(value, dtype=torch.float64))) == pytest.approx(value)


def test_a_quarter_of_the_way_to_the_next_bin_by_hand():
    target = torch.tensor(math.expm1(40 / 254 / 4), dtype=torch.float64)
    assert two_hot(target)[127:129].tolist() == pytest.approx([0.75, 0.25])
    assert two_hot_loss(torch.zeros(255), target, target) == pytest.approx(2 * math.log(255))


def test_symexp_has_a_slope_at_zero():
    zero = torch.zeros((), requires_grad=True)
    assert torch.autograd.grad(symexp(zero), zero)[0] == 1
