"""The simulation, its Jacobian and the linearisation, each against another way to get them."""

import numpy as np
import pytest
import torch
from scipy import signal

from plants import spec_for
from rollcast.models.base import Draw
from rollcast.nets.device import generator
from rollcast.plant.identify.arx import arx_forecast
from rollcast.plant.identify.levenberg import LevenbergMarquardt, Segments
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.parameters import Parameters, forecast
from rollcast.plant.identify.sensitivity import jacobians
from rollcast.plant.identify.subspace import arx_plant
from rollcast.plant.system import Readings

WIDE = np.array([[-50.0, -50.0], [50.0, 50.0], [1e9, 1e9]])


def random_plant(rng, units):
    shapes = (3 + 2 + 1, units), (3 + 2, 3 + 2 + 1 + units), (3, 2), (1, 3)
    return Parameters(*(0.25 * rng.normal(size=shape) for shape in shapes))


def random_model(acts_on="next_row", units=4):
    """Two states, an outside input and an action, which is tapped twice."""
    spec, rng = spec_for(outside=("air",), has_reward=False, acts_on=acts_on), generator(0)
    delays = [(2, 1), (3, 0), (3, 2)]
    model = StateSpaceModel(
        spec, 5, members=3, order=2, units=units, taps=delays, has_nominal=False
    )
    for buffer in model.buffers():
        buffer.normal_(0, 0.25, generator=rng)
    model.encoder[:, -2] = 0  # the action that is yet to be taken
    model.scales[1], model.limits[:] = torch.tensor([2, 3, 0.5, 4]), torch.from_numpy(WIDE)
    return model


@pytest.mark.parametrize("units", [0, 4])
def test_the_jacobian_is_that_of_finite_differences(units):
    rng = np.random.default_rng(0)
    plant, state, inputs = (
        random_plant(rng, units),
        rng.normal(size=(4, 3)),
        rng.normal(size=(9, 4, 2)),
    )
    limits = np.array(
        [[-0.7, -50], [0.5, 50], [9, 0.8]]
    )  # so that some readings only bound the truth
    readings = Readings.of(rng.normal(size=(6, 4, 2)).clip(*limits[:2]), limits)
    readings.lower[3:, 0] = readings.upper[3:, 0] = 0
    ((_, found),) = jacobians(plant, plant.system.run(state, inputs, readings), inputs, readings, 2)

    def predicted(move):
        moved = plant.with_vector(plant.vector + move)
        return moved.system.run(state, inputs, readings).predicted[2:]

    slopes = [(predicted(m) - predicted(-m)) / 2e-6 for m in 1e-6 * np.eye(plant.vector.size)]
    np.testing.assert_allclose(found, np.stack(slopes, axis=-1), atol=1e-4)


def test_a_descent_reaches_hubers_estimate_and_its_prior_holds_it_back():
    # A constant for 99 zeros and one 1,000. Huber's estimate solves 99 c = 4, and the mean is 10.
    plant = Parameters(np.zeros((1, 0)), np.zeros((1, 1)), np.zeros((0, 1)), np.zeros((1, 0)))
    wanted = Readings.of(np.append(np.zeros(99), 1000).reshape(1, 100, 1), 1e3 * WIDE[:, :1])
    unread = Readings(*(part[:0] for part in wanted))
    term = Segments(np.zeros((100, 0)), np.ones((1, 100, 0)), unread, wanted, np.ones((1, 100, 1)))
    for prior_precision, expected in ((0, 4 / 99), (101, 4 / 200)):
        solver = LevenbergMarquardt(plant, prior_precision, 1e-6)
        for _ in range(3):
            solver.step([term], [term.run(solver.plant)])
        assert solver.plant.readout.item() == pytest.approx(expected, rel=1e-3)


def test_an_arx_model_is_the_same_as_a_filter_and_in_state_space():
    # y[t + 1] = 1.2 y[t] - 0.5 y[t - 1] + 2 u[t] - u[t - 1] + 0.3, in a window of 2 rows or of 4.
    weights, u = (
        np.array([[-0.5], [-1], [1.2], [2], [0.3]]),
        np.random.default_rng(0).normal(size=30),
    )
    y = signal.lfilter([0, 2, -1], [1, -1.2, 0.5], u + 0.3)
    rows = np.column_stack([y, u])[5:-1, None]
    for history in (2, 4):
        plant = arx_plant(weights, history, 2)
        for found in (
            arx_forecast(weights, history, rows),
            forecast(plant, history, [(1, 0)], WIDE[:, :1], rows),
        ):
            np.testing.assert_allclose(found.ravel(), y[5 + history :], atol=1e-9)


def test_stepping_in_torch_and_forecasting_in_numpy_agree():
    model, rng = random_model(), np.random.default_rng(0)
    model.limits[1, 0], model.limits[2, 1] = 0.1, 0.3
    shapes = (6, model.spec.window_size(5)), (8, 6, 1), (8, 6, 1)
    plan = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    stepped = super(StateSpaceModel, model).member_runs(*plan)
    np.testing.assert_allclose(model.member_runs(*plan), stepped, atol=1e-4)


def test_observing_a_row_is_reading_a_longer_past():
    model, rows = random_model(), torch.randn(7, 4, generator=generator(1))
    carry = model.start(rows[:5].flatten()[None, :-1])
    for t in (4, 5):
        carry = model.observe(carry, rows[t, None, 3:], rows[t + 1, None, :3])
    prediction = model.step(carry, rows[6, None, 3:], torch.zeros(1, 1), Draw(generator(0)))[1]
    expected = model.forecast(rows[:, [0, 1, 3, 2]].numpy(), [[0, 0]]).mean
    np.testing.assert_allclose(prediction.observation[:, :2], expected, atol=1e-4)


def test_the_bands_of_a_random_walk_grow_with_the_root_of_time():
    model = StateSpaceModel(
        spec_for(states=1, has_reward=False),
        1,
        members=5,
        order=1,
        units=0,
        taps=[(1, 0)],
        has_nominal=False,
    )
    model.readout[:, :, 0], model.gain[:], model.noise[:], model.scales[1] = 1, 1, 0.1, 3
    model.limits[:] = torch.from_numpy(WIDE[:, :1])
    std = model.forecast([[0.0]], np.zeros((100, 1))).std[[0, 24, 99], 0]
    np.testing.assert_allclose(std, [0.3, 1.5, 3], rtol=0.12)


@pytest.mark.parametrize("acts_on", ["next_row", "own_row"])
@pytest.mark.parametrize("by_autograd", [False, True])
def test_a_linearisation_gives_the_effect_of_a_small_pulse(acts_on, by_autograd):
    model, past = random_model(acts_on, units=0 if by_autograd else 4), np.zeros((300, 4))
    if by_autograd:  # the slopes in the window are exact where a model forgets all else
        model.longest_past = 0
        model.readout[:, :2, :2] = model.gain[:] = 0
        model.local_model = super(StateSpaceModel, model).local_model
    else:  # at rest, so that the operating point stays
        model.gain[:] = 0
    system = model.linearize(past)
    assert system.dt == 1
    for column in range(2):
        pulse = np.zeros((12, 2))
        pulse[0, column] = 0.02
        change = model.forecast(past, pulse).mean - model.forecast(past, -pulse).mean
        np.testing.assert_allclose(change / 2, signal.dlsim(system, pulse)[1], atol=2e-5)
        assert np.abs(change).max() > 1e-3
