"""The state-space type, each part against SciPy or against running it."""

import numpy as np
import pytest
import torch
from scipy import signal
from scipy.linalg import solve_discrete_are

from rollcast.maths.state_space import advance
from rollcast.plant.system import StateSpace


def random_members(units=0, order=3, inputs=2, outputs=2):
    rng, width = np.random.default_rng(0), order + inputs + 1
    shapes = (width, units), (width + units, order + outputs), (outputs, order)
    return StateSpace(*(0.3 * rng.normal(size=(4, *shape)) for shape in shapes))


def test_the_step_on_tensors_is_the_step_on_arrays():
    members, rng = random_members(units=5), np.random.default_rng(1)
    given = rng.normal(size=(4, 6, 3)), rng.normal(size=(4, 6, 2))
    on_tensors = advance(*map(torch.from_numpy, (*members[:2], *given)))
    for found, expected in zip(members.step(*given), on_tensors, strict=True):
        np.testing.assert_allclose(found, expected)


def test_each_members_responses_are_scipys():
    members, frequencies = random_members(), np.array([0.0, 0.3, 3.0])
    steps, gains = members.step_response(20), members.frequency_response(frequencies)
    for index in range(4):
        matrices = members.member(index).matrices[:4]
        expected = np.stack(signal.dstep((*matrices, 1), n=20)[1], axis=1)
        np.testing.assert_allclose(steps[:, index], expected, atol=1e-12)
        numerators, denominator = signal.ss2tf(*matrices, input=1)
        expected = signal.freqz([0, *numerators[0]], denominator, frequencies)[1]
        np.testing.assert_allclose(gains[:, index, 1, 0], expected)


@pytest.mark.parametrize("scale", [1.0, 3.0], ids=["stable", "unstable"])
def test_each_members_kalman_gain_solves_its_riccati_equation(scale):
    members, root = random_members(), np.random.default_rng(1).normal(size=(5, 5))
    members, noise = members._replace(readout=scale * members.readout), root @ root.T
    for index, found in enumerate(members.kalman_gain(noise)):
        a, _, c, _, _ = members.member(index).matrices
        q, s, r = noise[:3, :3], noise[:3, 3:], noise[3:, 3:]
        p = solve_discrete_are(a.T, c.T, q, r, s=s)
        np.testing.assert_allclose(found.T, (a @ p @ c.T + s) @ np.linalg.inv(c @ p @ c.T + r))


def test_input_delays_as_states_are_inputs_that_come_late():
    members, u = random_members(units=5), np.random.default_rng(1).normal(size=(12, 1, 2))
    delayed = members.with_input_delays([(7, 3), (4, 0)], columns=[4, 7])
    late = np.dstack([np.vstack([np.zeros((3, 1)), u[:-3, :, 1]]), u[..., 0]])
    expected = members.run(np.zeros((1, 3)), late).predicted
    np.testing.assert_allclose(delayed.run(np.zeros((1, 6)), u).predicted, expected)


def test_averaged_members_predict_their_mean_in_any_units():
    members, u = random_members(units=5), np.random.default_rng(1).normal(size=(12, 1, 2))
    expected = members.run(np.zeros((1, 3)), u).predicted.mean(axis=1)
    mean = members.averaged().rescaled(np.array([2.0, 3]), np.array([5.0, 7]), np.arange(1.0, 13))
    np.testing.assert_allclose(mean.run(np.zeros((1, 12)), u * [2, 3]).predicted, expected * [5, 7])
