from copy import copy, deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rollcast
from pretend_gpu import pretend_gpu
from rollcast.off_policy.performance import loops_of
from rollcast.plant.control.tracking import Tracking
from support import TINY, learn, tiny

pytestmark = pytest.mark.xdist_group("control")

NAMES = "h1", "h2", "h1_sp", "h2_sp"
USUAL = dict(zip(NAMES, [12.3, 12.8, 12.3, 12.8], strict=True))


def error(run):
    return np.abs(run.errors).sum()


def settled(policy, steps=30, **more):
    carry = None
    for _ in range(steps):
        action, carry = policy.act(USUAL, carry, **more)
    return action, carry


def test_the_model_never_sees_a_setpoint_and_the_policy_does(tank):
    assert tank.model.spec.observed == ("h1", "h2")
    assert tank.default().spec.observed == NAMES


def test_mpc_beats_the_logged_pi_with_no_more_travel(tank):
    ours, logged = tank.run(tank.default()), tank.run(None)
    assert error(ours) < 0.75 * error(logged) and ours.travel < 1.5 * logged.travel


def test_a_nonlinear_plant_gets_a_nonlinear_mpc_that_beats_its_pi(reactor):
    assert not reactor.default().dynamics.is_linear
    assert error(reactor.run(reactor.default())) < 0.8 * error(reactor.run(None))


@pytest.mark.parametrize("kind", ["mpc", "pid", "nonlinear", "imitation"])
def test_an_unmeasured_disturbance_leaves_no_offset(kind, request):
    plant = request.getfixturevalue("tank" if kind in ("mpc", "pid") else "reactor")
    policy = request.getfixturevalue(kind) if kind in ("pid", "imitation") else plant.default()
    process, size = plant.process, 0.15 if kind in ("mpc", "pid") else 3.0
    setpoints = [process.rest[: len(process.actions)] + 0.5] * 250
    run = plant.run(policy, setpoints, size, is_noisy=False)
    assert np.abs(run.errors[-1]).max() < 0.02 * process.noise[0]


def test_the_imitation_tracks_nearly_as_well_as_its_teacher(reactor, imitation):
    assert error(reactor.run(imitation)) < 1.2 * error(reactor.run(reactor.default()))


@pytest.mark.parametrize("track", [{"h1": "h1_sp", "h2": "h2_sp"}, {"h2": "h2_sp"}])
def test_a_limit_holds_against_a_setpoint_and_a_clogged_outlet(tank, track):
    policy = tank.policy({"reward.track": track, "reward.limits": ["h1 <= 12.6"]})
    run = tank.run(policy, [[14.0, 14.0]] * 300, disturbance=np.linspace(0, -0.1, 300))
    assert (run.truth[:, 0] > 12.6 + 0.1).mean() < 0.01
    assert run.truth[-100:, 1].mean() == pytest.approx(14, abs=0.05)
    assert "h1" not in track or run.truth[-100:, 0].mean() > 12.4


def test_speed_trades_travel_for_error(tank):
    policies = tank.policy({"reward.speed": 0.1}), tank.default()
    calm, usual = (tank.run(policy, [[13.0, 12.0]] * 30, is_noisy=False) for policy in policies)
    assert error(calm) > 1.1 * error(usual) and calm.travel < 0.5 * usual.travel


@pytest.mark.parametrize("kind", ["mpc", "pid"])
def test_the_ranges_and_rates_of_the_actions_hold(tank, kind):
    limits = {"policy.action_low": [2.5, 2.5], "policy.action_high": [3.5, 3.5]}
    policy = tank.policy(limits | {"policy.kind": kind, "policy.max_change": [0.1, None]})
    run = tank.run(policy, [[14.0, 11.0]] * 60 + [[12.3, 12.8]] * 140)
    moves = np.abs(np.diff(run.action, axis=0)).max(axis=0)
    assert run.action.min() == 2.5 and run.action.max() == 3.5
    assert moves[0] == pytest.approx(0.1, abs=1e-5) and moves[1] > 0.3
    assert np.abs(run.errors[-40:]).mean() < 0.05  # so nothing has wound up


def test_an_economic_term_uses_the_freedom_that_the_setpoints_leave(tank):
    goal = {"reward.track": {"h1": "h1_sp"}, "reward.expression": "-0.5 * (v2 - 2) ** 2"}
    run = tank.run(tank.policy(goal), [[12.3, 0]] * 200, is_noisy=False)
    assert run.action[-1, 1] == pytest.approx(2, abs=0.01)
    assert run.truth[-1, 0] == pytest.approx(12.3, abs=0.01)


def test_a_preview_moves_the_plant_before_its_setpoint_does(tank):
    policy = tank.policy({"reward.speed": 0.2})
    _, carry = settled(policy, applied=[3, 3])
    plain = policy.act(USUAL, carry, applied=[3, 3])[0]
    same = policy.act(USUAL, carry, {"h1_sp": [12.3, np.nan, -999]}, applied=[3, 3])[0]
    early = policy.act(USUAL, carry, {"h1_sp": [12.3, 12.3, 13.8]}, applied=[3, 3])[0]
    assert same == pytest.approx(plain) and early[0] > plain[0] + 0.1
    with pytest.raises(rollcast.RollcastError, match="Did you mean 'h1_sp'"):
        policy.act(USUAL, carry, {"h1sp": [13]})


def test_the_reported_gains_are_those_of_a_textbook_pid(tank, pid):
    config = pid.config["law"]["config"] | {"gains": np.array([[2.0, 1.5], [9, 7], [1.5, 0]])}
    policy = type(pid)(pid.spec, **pid.config | {"law": {"kind": "pid", "config": config}})
    run = tank.run(policy, [[12.5, 12.6]] * 30)
    for column, (_, _, gain, reset, rate, lag) in enumerate(loops_of(policy)):
        readings, errors = run.reading[:, column], (run.setpoint - run.reading)[:, column]
        slopes = [0.0]
        for change in np.diff(readings):
            slopes.append((lag * slopes[-1] + change) / (lag + 5))
        expected = gain * (errors + 5 / reset * errors.cumsum() - rate * np.array(slopes))
        assert np.diff(run.action[:, column]) == pytest.approx(np.diff(expected), abs=1e-4)


@pytest.mark.parametrize("kind", ["mpc", "pid"])
def test_a_return_from_manual_is_bumpless(tank, pid, kind):
    policy = pid if kind == "pid" else tank.default()
    assert policy.act(USUAL, applied=[4, 2])[0] == pytest.approx([4, 2], abs=0.01)
    _, carry = settled(policy, 5)
    for _ in range(200):  # the observer must first put these readings down to a load
        action, carry = policy.act(USUAL, carry, applied={"v1": 4, "v2": 2})
    assert action == pytest.approx([4, 2], abs=0.01)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -999, 0, None, "Bad", ...])
def test_bad_readings_are_bridged_and_then_the_action_holds(tank, bad):
    policy = tank.default()
    before, carry = settled(policy)
    readings = {k: v for k, v in (USUAL | {"h1": bad, "h2": bad}).items() if v is not ...}
    actions, words = [], []
    for _ in range(14):
        action, carry = policy.act(readings, carry)
        actions.append(action)
        words.append(policy.status(carry))
    assert words == ["bridging"] * 10 + ["holding"] * 4
    assert np.abs(actions - before).max() < 0.01 and (actions[9] == actions[-1]).all()
    action, carry = policy.act(USUAL, carry)
    assert policy.status(carry) == "ok" and action == pytest.approx(before, abs=0.01)


def test_the_observer_follows_a_setpoint_change_without_its_sensor(tank):
    policy, step = tank.default(), iter(range(99))
    control = tank.process.control_by(policy)

    def blinded(reading, setpoint):
        return control(np.where(20 <= next(step) < 30, np.nan, reading), setpoint)

    setpoints = np.array([[12.3, 12.8]] * 20 + [[13.0, 12.8]] * 10)
    run = tank.process.run(blinded, setpoints, np.random.default_rng(0))
    assert run.truth[-1, 0] == pytest.approx(13, abs=0.15)


def test_a_level_that_drifts_out_of_the_data_is_believed_and_flagged(tank):
    policy, carry = tank.default(), None
    for level in np.arange(12.3, 17, 0.2):
        action, carry = policy.act(USUAL | {"h1": level}, carry)
    assert policy.status(carry) == "outside its data" and action[0] < 1


@settings(max_examples=30)
@given(
    st.lists(
        st.lists(st.floats(width=32) | st.floats(10, 15, width=32), min_size=6, max_size=6),
        max_size=15,
    )
)
def test_nothing_takes_an_action_further_from_its_range_than_it_was(tank, pid, rows):
    for policy in (tank.default(), pid):
        low, high = np.float32([(a.low, a.high) for a in policy.spec.actions]).T
        action, carry = low, None
        for row in rows:
            told = np.where(np.abs(row[4:]) < 100, row[4:], low)
            least, most = np.min([low, told, action], axis=0), np.max([high, told, action], axis=0)
            action, carry = policy.act(row[:4], carry, applied=row[4:])
            assert ((least <= action) & (action <= most)).all() and np.isfinite(carry).all()


def test_a_misspelt_reading_is_an_error_at_the_start(tank):
    with pytest.raises(rollcast.RollcastError, match="lacks the column 'h2_sp'"):
        tank.default().act({"h1": 12, "h2": 12, "h1_sp": 12, "h2sp": 12})


def test_a_stored_controller_acts_as_it_did(tank, reactor, pid, imitation, tmp_path):
    for plant, policy in ((tank, tank.default()), (tank, pid), (reactor, imitation)):
        policy.save(tmp_path)
        runs = [
            plant.run(p, plant.process.setpoints(9, np.random.default_rng(0)))
            for p in (policy, rollcast.load_policy(tmp_path))
        ]
        assert (runs[0].action == runs[1].action).all()


def test_the_sampling_planner_tracks_without_chatter(tank):
    setpoints = [[13.0, 12.5]] * 70
    ours, logged = (
        tank.run(p, setpoints) for p in (tank.policy({"policy.mpc.method": "cem"}), None)
    )
    assert error(ours) < 2 * error(logged) and ours.travel < logged.travel


def test_a_learned_policy_follows_setpoints_that_it_was_never_logged_at(tank):
    goal = {
        "reward.track": {"h1": "wanted", "h2": 12.8},
        "policy.kind": "svg",
        "policy.updates": 150,
    }
    policy, levels = tank.policy(goal), []
    for wanted in (11.5, 13.2):
        carry = None

        def control(reading, _, wanted=wanted):
            nonlocal carry
            action, carry = policy.act([*reading, wanted], carry)
            return action

        levels.append(
            tank.process.run(control, np.zeros((80, 2)), np.random.default_rng(0)).truth[-1]
        )
    assert np.ravel(levels) == pytest.approx([11.5, 12.8, 13.2, 12.8], abs=0.4)


def test_the_goal_is_the_cost_written_out(tank):
    goal = {
        "reward.limits": ["12 <= h2 <= 13"],
        "reward.expression": "-0.1 * v1",
        "reward.speed": 2,
    }
    tracking = Tracking.of(tank.settings(goal).reward, tank.rollouts)
    seen, size = tracking.view(tank.rollouts, np.random.default_rng(0)), tracking.deviations
    window = np.hstack([seen.observation[:-1], seen.action[:-1], seen.observation[1:]])
    action, after = seen.action[1:], seen.next_observation[1:]
    expected = -0.1 * action[:, 0] - np.abs(after[:, :2] - window[:, -2:]) @ [
        1 / size["h1"],
        1 / size["h2"],
    ]
    expected -= 0.01 * np.abs(np.diff(seen.action, axis=0)) @ [1 / size["v1"], 1 / size["v2"]]
    expected -= 10 * (np.abs(after[:, 1] - 12.5) - 0.5).clip(0) / size["h2"]
    found = tracking.goal.reward(*map(torch.from_numpy, (window, action, after)), None)
    assert found.numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["mpc", "pid", "svg"])
def test_a_fixed_setpoint_works_in_online_rounds(kind, tmp_path, hasty_tuning):
    goal = {
        "reward.track": {"obs_2": 0},
        "history": 2,
        "model.kind": "ensemble",
        "online.rounds": 1,
    }
    chosen = tiny(goal | {"policy.kind": kind, "policy.mpc.method": "qp"})
    loop = learn(chosen, tmp_path)
    found = rollcast.evaluate(
        chosen, loop.buffer.rollouts, loop.trainer.model(), loop.learner.actor
    )
    assert found.metrics["env_steps"] == TINY["collect.steps"] + TINY["online.steps_per_round"]
    assert found.metrics["given_return_mean"] < 0


@pytest.mark.parametrize("kind", ["mpc", "pid", "svg"])
def test_no_controller_or_verdict_mixes_devices(kind, tank, hasty_tuning):
    changes = {"policy.kind": kind, "compute.device": "cuda", "evaluate.verdict_steps": 20}
    changes |= {"policy.updates": 2} if kind == "svg" else {}
    with pretend_gpu():
        own = copy(tank)
        own.fit = deepcopy(tank.fit)
        own.model = own.fit.model()
        assert own.evaluate(own.policy(changes), changes).verdict.word
