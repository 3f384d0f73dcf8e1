import pytest
import torch

from rollcast.nets.optimizer import Muon, orthogonalised


def test_hidden_matrices_follow_torchs_muon_and_the_rest_its_adam(monkeypatch):
    monkeypatch.setattr("rollcast.nets.optimizer.NEWTON_SCHULZ", [(3.4445, -4.775, 2.0315)] * 5)
    rng, rate = torch.Generator().manual_seed(0), 0.01
    hidden, first = torch.randn(2, 16, 16, generator=rng), torch.randn(2, 3, 16, generator=rng)
    start, theirs = hidden.clone(), [part.clone() for part in (*hidden, first)]
    # Its step has a root mean square of 1 / sqrt(16), and its decay is in units of its own rate.
    muon = torch.optim.Muon(theirs[:2], 4 * 0.5 * rate, weight_decay=0.2 / (4 * 0.5))
    adam, ours = torch.optim.Adam(theirs[2:], rate), Muon([hidden, first], rate, step_size=0.5)
    for _ in range(10):
        gradients = [torch.randn(part.shape, generator=rng) for part in (hidden, first)]
        for weight, gradient in zip(theirs, (*gradients[0], gradients[1]), strict=True):
            weight.grad = gradient
        muon.step()
        adam.step()
        ours.follow(gradients)
    moved, expected = hidden - start, torch.stack(theirs[:2]) - start
    assert (moved - expected).norm() < 0.05 * expected.norm()  # torch's iterates in bfloat16
    assert first.numpy() == pytest.approx(theirs[2].numpy(), abs=1e-5)


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
def test_an_oblong_matrix_steps_along_the_polar_factor_of_its_gradient(shape):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    Muon([weight := torch.zeros(shape)], 0.1).follow([gradient])
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    expected = -0.1 * 96**0.5 * left @ right  # whose root mean square is the rate
    assert (weight - expected).norm() < 0.3 * expected.norm()


def test_singular_values_down_to_a_hundredth_of_the_norm_come_near_one():
    small = torch.logspace(-2, 0, 500)
    matrices = torch.stack([small, (1 - small**2).sqrt()], dim=1).diag_embed()
    assert (orthogonalised(matrices)[:, 0, 0] - 1).abs().max() < 0.3


def test_the_kernels_of_a_convolution_follow_adam():
    gradient = torch.randn(8, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    Muon([weight := torch.zeros_like(gradient)], 0.1).follow([gradient])
    torch.testing.assert_close(weight, -0.1 * gradient.sign(), atol=1e-4, rtol=0)


def test_a_members_matrix_steps_along_the_polar_factor_of_each_block_of_rows():
    gradient = torch.randn(2, 96, 96, generator=torch.Generator().manual_seed(0))
    weight = torch.zeros_like(gradient)
    Muon([weight], 1 / 96**0.5).follow([gradient])
    left, _, right = torch.linalg.svd(gradient.view(6, 32, 96), full_matrices=False)
    along = left.mT @ -weight.view(6, 32, 96) @ right.mT
    assert (along - torch.eye(32)).abs().max() < 0.32
