import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from plants import A, B, LinearModel, linear_log, spec_for
from rollcast.data.timeline import Timeline
from rollcast.models.base import Draw
from rollcast.plant.control import observer
from rollcast.plant.control.dynamics import dynamics_of
from rollcast.plant.control.law import LawInput
from rollcast.plant.control.mpc import LIMIT_WEIGHT, MpcLaw
from rollcast.plant.control.pid import paired, relative_gains
from rollcast.plant.control.problem import ControlProblem
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.log import Record, flat
from rollcast.plant.system import StateSpace


def record_of(history):
    log = linear_log(count=200)
    return Record(Timeline(log, log.learnable), history)


def curved_model(record):
    model = StateSpaceModel(
        spec_for(has_reward=False),
        5,
        members=3,
        order=2,
        units=4,
        taps=[(2, 0), (2, 3)],
        has_nominal=False,
    )
    rng = torch.Generator().manual_seed(0)
    for name in ("hidden", "readout", "gain", "encoder"):
        model.get_buffer(name).normal_(std=0.25, generator=rng)
    model.scales.copy_(torch.tensor(np.array(record.scales)))
    model.limits.copy_(torch.tensor([[-1e3], [1e3], [1e3]]))
    return model


def test_the_dense_step_is_the_models_own_with_its_members_and_dead_times():
    record, positions = record_of(5), np.array([20, 50])
    model = curved_model(record)
    dynamics, state = dynamics_of(model, record, positions)
    inputs = np.random.default_rng(0).normal(size=(8, 2, 1))
    window = flat(record.scales.restore(record.rows(positions)))[:, :-1]
    carry, expected = model.start(torch.tensor(window).float()), []
    for action in inputs * record.scales.deviation[2] + record.scales.mean[2]:
        carry, step = model.step(carry, torch.tensor(action).float(), torch.zeros(2, 0), Draw(None))
        expected.append(record.scales.standard(step.observation.numpy()))
    assert dynamics.run(state, inputs).predicted == pytest.approx(np.array(expected), abs=1e-4)


def test_a_load_acts_like_the_action_and_a_bias_like_a_sensors():
    record = record_of(5)
    dynamics, state = dynamics_of(curved_model(record), record, np.array([20]))
    inputs, disturbed = np.zeros((6, 1, 1)), state.copy()
    disturbed[0, -3:] = 0.7, 0.1, -0.2
    expected = dynamics.run(state, inputs + 0.7).predicted + np.array([0.1, -0.2])
    assert dynamics.run(disturbed, inputs).predicted == pytest.approx(expected)


def test_a_linearisation_has_the_slopes_and_the_value_at_its_point():
    record = record_of(5)
    dynamics, state = dynamics_of(curved_model(record), record, np.array([20]))
    linear, nudges = dynamics.linearised(state, np.ones((1, 1))), 1e-4 * np.eye(dynamics.order)
    given = state + nudges, np.ones((1, len(nudges), 1))
    assert np.dstack(linear.run(*given)[:2]) == pytest.approx(
        np.dstack(dynamics.run(*given)[:2]), abs=1e-8
    )


def test_any_other_model_gives_its_own_step_response():
    record = record_of(1)
    dynamics = dynamics_of(LinearModel(spec_for()), record, record.positions)[0]
    expected = np.cumsum([np.linalg.matrix_power(A, k) @ B[:, 0] for k in range(10)], axis=0)
    found = dynamics.step_response(10)[:, 0] * record.scales.deviation[:2]
    assert found / record.scales.deviation[2] == pytest.approx(expected, abs=1e-5)


def first_order(pole=0.8, gain=0.2, noise_gain=0.3):
    """z = [x, load, bias], and y is the next x plus the bias."""
    readout = [[pole, 0, 0, pole], [gain, 1, 0, gain], [0, 0, 1, 1], [gain, 0, 0, gain], [0] * 4]
    return StateSpace(np.zeros((5, 0)), np.array(readout, float), np.array([[noise_gain, 0, 0]]))


@pytest.mark.parametrize("spacing", [1, 4])
def test_the_observers_gain_is_that_of_a_kalman_filter_run_row_by_row(spacing):
    noise, drift, noise_gain = 0.1, 0.05, 0.3 * (spacing == 1)
    plant = first_order(noise_gain=noise_gain)
    found = observer.observer_gain(plant, np.array([noise]), np.array([drift, 0]), spacing)
    f, h = np.array([[0.8, 0.2], [0, 1]]), np.array([[0.8, 0.2]])
    g, r, p = np.array([[noise_gain], [0]]), noise**2, np.zeros((2, 2))
    for row in range(1, 200 * spacing + 1):
        gain = (f @ p @ h.T + g * r) / (h @ p @ h.T + r)
        shown = gain @ (f @ p @ h.T + g * r).T * (row % spacing == 0)
        p = f @ p @ f.T + g @ g.T * r + np.diag([0, drift**2]) - shown
    assert found[0, :2] == pytest.approx(gain[:, 0])


def test_a_held_input_gives_what_a_run_does():
    plant, state = first_order(), np.array([[0.4, -1.0, 0.2]])
    plant.readout[-1] = [0.1, 0, 0, 0.3]
    expected = plant.run(state, np.full((6, 1, 1), 0.7)).predicted[:, 0]
    found = np.tensordot([*state[0], 0.7, 1], plant.held_response(6), 1)
    assert found == pytest.approx(expected)


@given(st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([0.8, 1.0, 1.1]))
def test_the_observer_starts_at_rest_at_the_reading(reading, action, pole):
    plant = first_order(pole)
    state = np.array([[reading, action, 1]]) @ observer.steady_start(plant, 1)
    states, predicted = plant.step(state, np.full((1, 1), action))
    assert states == pytest.approx(state, abs=1e-6) and predicted == pytest.approx(
        reading, abs=1e-6
    )


@pytest.mark.parametrize(("rate", "limit"), [(np.inf, 9.0), (0.2, 9.0), (np.inf, 0.3)])
def test_the_plan_is_the_least_of_the_cost_written_out(rate, limit):
    record = record_of(1)
    plant = dynamics_of(LinearModel(spec_for()), record, record.positions)[0]
    actions, limits = np.array([[-1.0], [1.5], [rate]]), np.array([[1.0], [limit]])
    plain = np.zeros(1), np.zeros(1), np.ones(1), np.zeros(1)
    problem = ControlProblem(
        np.stack(record.scales), np.array([0]), actions, np.array([1]), limits, *plain
    )
    mpc = MpcLaw(problem, plant, horizon=12, dead_steps=0, move_weight=0.05)
    state = np.zeros((1, plant.order))
    now = LawInput(
        state, np.zeros((1, 2)), np.zeros((1, 1, 0)), np.full((1, 1, 1), 1.2), np.array([[0.1]])
    )
    spans = np.diff(mpc.checked, prepend=-1)

    def moves(x):
        return np.diff(x, prepend=0)

    def cost(x):
        y = plant.run(state, (0.1 + x[mpc.block])[:, None, None]).predicted[:, 0]
        excess = (y[mpc.checked, 1] - limit).clip(0)
        penalty = 0.05 * moves(x) ** 2 @ (1 / mpc.lengths) + LIMIT_WEIGHT * spans @ excess**2
        return np.square(y[:, 0] - 1.2).sum() + penalty

    slowed = {"type": "ineq", "fun": lambda x: min(rate, 9) ** 2 * mpc.lengths**2 - moves(x) ** 2}
    options = {"bounds": [(-1.1, 1.4)] * mpc.size, "constraints": slowed, "tol": 1e-12}
    expected = minimize(cost, np.zeros(mpc.size), method="SLSQP", **options).x
    assert mpc.plan(now, np.zeros((1, 0)))[0] == pytest.approx(expected, abs=2e-3)


def test_loops_are_paired_by_their_relative_gains():
    def gains(one, other):
        return np.array([[one, 1 - other], [1 - one, other]]) * [[3.0], [0.2]]

    # Johansson's formula for the quadruple tank.
    assert relative_gains(gains(0.7, 0.6))[0, 0] == pytest.approx(0.7 * 0.6 / (0.7 + 0.6 - 1))
    assert paired(gains(0.7, 0.6)).tolist() == [[0, 1], [0, 1]]
    assert paired(gains(0.43, 0.34)).tolist() == [[0, 1], [1, 0]]
    assert paired(np.array([[0.1, -2.0, 0.3]])).tolist() == [[0], [1]]
