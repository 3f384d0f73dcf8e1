import numpy as np
import pytest
from scipy.linalg import block_diag

from rollcast.maths.reduction import reduced


def response(a, b, c, d):
    points = np.exp(1j * np.geomspace(1e-3, np.pi, 40))[:, None, None]
    return c @ np.linalg.solve(points * np.eye(len(a)) - a, b) + d


@pytest.mark.parametrize("pole", [0.5, 1.0, 1.05], ids=["stable", "integrating", "unstable"])
def test_near_copies_become_one_in_any_units_and_any_basis(pole):
    rng, inputs, outputs = np.random.default_rng(0), np.array([1e-4, 1e3]), np.array([[1e5], [1]])
    a = np.diag([*(np.tile([0.95, 0.8, -0.3], 5) + 1e-5 * rng.normal(size=15)), pole])
    b = np.vstack([np.tile(rng.normal(size=(3, 2)), (5, 1)), [1, 0]]) * inputs
    c = np.hstack([np.tile(rng.normal(size=(2, 3)), 5), [[1], [2]]]) * outputs
    basis = rng.normal(size=(16, 16))
    whole = basis @ a @ np.linalg.inv(basis), basis @ b, c @ np.linalg.inv(basis), np.zeros((2, 2))
    few = reduced(*whole)
    assert np.sort(np.linalg.eigvals(few[0])) == pytest.approx(
        sorted([-0.3, 0.8, 0.95, pole]), 1e-3
    )
    np.testing.assert_allclose(response(*few), response(*whole), rtol=1e-3)


def test_a_weak_state_goes_and_leaves_the_gain_and_the_dead_time():
    a = block_diag(np.eye(6, k=-1), 0.5)
    b, c = np.array([[1.0, 0, 0, 0, 0, 0, 1e-4]]).T, np.array([[0.0, 0, 0, 0, 0, 1, 1]])
    few = reduced(a, b, c, np.zeros((1, 1)))
    assert len(few[0]) == 6
    gain = few[2] @ np.linalg.solve(np.eye(6) - few[0], few[1]) + few[3]
    assert gain.item() == pytest.approx(1 + 2e-4, abs=1e-6)


def test_a_system_that_no_input_moves_has_no_states_left():
    few = reduced(np.eye(2) / 2, np.zeros((2, 1)), np.ones((1, 2)), np.ones((1, 1)))
    assert [part.shape for part in few] == [(0, 0), (0, 1), (1, 0), (1, 1)]
