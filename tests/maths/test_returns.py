import torch
from hypothesis import given
from hypothesis import strategies as st

from rollcast.maths.returns import expansions, lambda_returns, precision_weights, reach


def test_a_time_limit_bootstraps_and_a_termination_does_not():
    reward, value = torch.tensor([1.0, 1.0, 500.0]), torch.tensor([10.0, 10.0, 500.0])
    # Step 0 is truncated and step 1 terminates, so nothing flows back from a later episode.
    discount, trace = torch.tensor([0.9, 0.0, 0.9]), torch.tensor([0.0, 0.0, 1.0])
    assert lambda_returns(reward, value, discount, trace)[:2].tolist() == [10.0, 1.0]


def test_lambda_returns_by_hand():
    # Backwards: 2 + 20/2 = 12, then 1 + (10/2 + 12/2)/2 = 6.5.
    reward, value = torch.tensor([1.0, 2.0]), torch.tensor([10.0, 20.0])
    assert lambda_returns(reward, value, torch.full((2,), 0.5), 0.5).tolist() == [6.5, 12.0]


@given(st.lists(st.tuples(*[st.floats(0, 1)] * 3), min_size=1, max_size=8), st.floats(0, 1))
def test_the_lambda_return_is_the_geometric_mix_of_n_step_returns(steps, trace):
    reward, value, discount = torch.tensor(steps, dtype=torch.float64).T
    shares = [(1 - trace) * trace**h for h in range(len(steps) - 1)] + [trace ** (len(steps) - 1)]
    mix = expansions(reward, value, discount) @ torch.tensor(shares, dtype=torch.float64)
    torch.testing.assert_close(lambda_returns(reward, value, discount, trace)[0], mix)


def test_expansions_by_hand():
    reward, value = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([10.0, 20.0, 30.0])
    # 1 + 10/2; 1 + 2/2 and then it terminates, so the last adds nothing.
    assert expansions(reward, value, torch.tensor([0.5, 0.0, 0.5])).tolist() == [6.0, 2.0, 2.0]


def test_reach_counts_only_the_steps_before():
    assert reach(torch.tensor([1.0, 0.0, 1.0, 1.0])).tolist() == [1, 1, 0, 0]


def test_steve_weighs_horizons_by_inverse_variance():
    # Means (1, 3) with population variances (1, 3).
    candidates = torch.tensor([[0.0, 2.0], [3 - 3**0.5, 3 + 3**0.5]])[..., None].requires_grad_()
    weights = precision_weights(candidates)
    torch.testing.assert_close((weights * candidates.mean(1)).sum(), torch.tensor(1.5))
    assert not weights.requires_grad
