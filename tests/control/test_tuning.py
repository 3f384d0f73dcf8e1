"""The trials against the whole controller, and the recovery of the installed loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollcast.data.timeline import Timeline
from rollcast.plant.control.design import Design
from rollcast.plant.control.law import LawInput
from rollcast.plant.control.linear_laws import MpcGains, PidBatch
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.control.trials import Trials
from rollcast.plant.installed import installed_loop

pytestmark = pytest.mark.xdist_group("control")


@pytest.fixture(scope="module")
def design(tank):
    tracking = Tracking.of(tank.settings().reward, tank.rollouts)
    limited = tracking.spec.with_limits([0, 0], [10, 10])
    return Design(tracking, tank.rollouts, tank.model, limited, ())


def test_the_installed_loops_are_johanssons_and_replay_the_log(tank, design):
    pairs, gains = design.installed_loops
    deviation = design.record.scales.deviation
    assert pairs.tolist() == [[0, 1], [0, 1]]
    assert gains[0] * deviation[2:] / deviation[:2] == pytest.approx(tank.process.gains, rel=0.01)
    assert gains[1] * 5 == pytest.approx(tank.process.integral_times, rel=0.01)
    seen = design.tracking.view(tank.rollouts, rng := np.random.default_rng(0))
    trials = Trials(design, Timeline(seen, seen.learnable), rng)
    trials.scenarios = trials.scenarios[:1]
    costs = trials.costs(PidBatch(design, pairs, gains[None]), 1)
    logged = np.abs(trials.rows[:, :2] - trials.setpoints).mean(axis=0)
    assert costs.errors[0] == pytest.approx(logged, rel=0.08)  # its anti-windup is another


def test_the_trials_gains_give_the_mpcs_own_move(design):
    weights, rng = np.array([0.5, 7.0]), np.random.default_rng(0)
    sizes = {"horizon": design.horizon, "dead_steps": design.dead_steps}
    mpc = MpcLaw(design.problem, design.linear, **sizes, move_weight=weights)
    state, setpoint, applied = (0.1 * rng.normal(size=(1, n)) for n in (design.linear.order, 2, 2))
    now = LawInput(state, np.zeros((1, 2)), np.zeros((1, 1, 0)), setpoint[:, None], applied)
    move = MpcGains(design)(weights) @ np.append(np.hstack([state, setpoint, applied]), 1)
    assert move == pytest.approx(mpc.plan(now, np.zeros((1, 0)))[0, :2], abs=1e-6)


@settings(max_examples=12)
@given(st.floats(0.3, 2), st.floats(8, 60), st.sampled_from([0, 2.0, 5.0]), st.integers(0, 99))
def test_a_pid_is_recovered_through_rounding_and_a_stretch_in_manual(gain, time, derivative, seed):
    rng, level, integral, filtered, rows = np.random.default_rng(seed), 0.0, 0.0, 0.0, []
    for row, setpoint in enumerate(rng.uniform(-3, 3, 12).repeat(100)):
        reading = round(level + 0.03 * rng.normal(), 2)
        rate = (reading - filtered) / (1 + derivative / 8)
        action = integral + gain * (setpoint - reading - derivative * rate)
        action = round(action if not 500 < row < 700 else rng.choice([1.0, 1.1]), 3)
        integral, filtered = integral + gain * (setpoint - reading) / time, filtered + rate
        rows.append((reading, setpoint, rng.normal(), action))
        level += (action - level) / 30
    state, setpoint, *actions = np.transpose(rows)
    found = installed_loop(state, setpoint, np.transpose(actions), np.arange(len(rows)))
    assert found.action == 1 and found.gains == pytest.approx([gain, time, derivative], rel=0.05)


def test_a_pi_is_recovered_from_a_dozen_stored_readings():
    rng = np.random.default_rng(0)
    error = rng.normal(size=3000)
    action = 2.5 * (error + (error.cumsum() - error) / 40)
    actions, rows = np.column_stack([rng.normal(size=3000), action]), np.arange(200, 3000, 240)
    found = installed_loop(-error, 0 * error, actions, rows)
    assert found.action == 1 and found.gains == pytest.approx([2.5, 40, 0], rel=0.05)
    assert not found.is_excited


def test_moves_by_hand_are_no_loop():
    rng = np.random.default_rng(0)
    action = rng.normal(size=200).repeat(5)
    state = (
        np.convolve(action, np.append(0, 0.9 ** np.arange(50)))[:1000] + rng.normal(size=1000) / 9
    )
    assert installed_loop(state, 0 * state, action[:, None], np.arange(1000)) is None
