"""The margins of designed controllers, against what those controllers do in service."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from untidy_plants import draw_plant

import control
import rollcast
from rollcast.evaluation.doubts import instabilities, mistyped_loops
from rollcast.evaluation.pid_sheet import installed_metrics, pid_sheets
from rollcast.evaluation.wording import Units
from rollcast.plant.control.design import Design
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.pid import Pid
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.robustness.analysis import measure_robustness
from rollcast.plant.robustness.feedback import mpc_feedback
from rollcast.plant.robustness.members import members_of

pytestmark = pytest.mark.xdist_group("control")
FREQUENCIES = np.geomspace(1e-3, 3, 7)


def design_of(story, installed=None):
    goal = replace(story.settings().reward, installed=installed or {})
    tracking = Tracking.of(goal, story.rollouts)
    return Design(tracking, story.rollouts, story.model, story.default().spec, ())


def drawn(story, folder, **choices):
    """A process model, and an MPC that is not tuned."""
    plant = draw_plant(3, loops=2, **choices)
    plant.write_log(folder / "log.csv")
    process = type("Drawn", (), {"settings": plant.settings, "setpoint_names": plant.names("sp")})
    own = story(process, folder / "log.csv", {"model.statespace.units": 0, "model.judge": False})
    tracking = Tracking.of(own.settings().reward, own.rollouts)
    design = Design(tracking, own.rollouts, own.model, tracking.spec, ())
    sizes = {"horizon": design.horizon, "dead_steps": design.dead_steps}
    law = MpcLaw(design.problem, design.linear, **sizes, move_weight=1000.0)
    return plant, design, design.controller(law, design.linear, 10)


@pytest.fixture(scope="module")
def unit(story, tmp_path_factory):
    return drawn(story, tmp_path_factory.mktemp("unit"), traits=[])


def test_the_linear_law_gives_the_actions_of_the_mpc_in_service(tank):
    policy, rng = tank.default(), np.random.default_rng(0)
    mean, deviation = policy.problem.scales
    wiggle = np.vstack([np.zeros(2), 0.02 * rng.normal(size=(40, 2))])

    def actions(readings):
        carry, found = None, []
        for reading in mean[:2] + deviation[:2] * readings:
            action, carry = policy.act([*reading, *mean[:2]], carry)
            found.append(action / deviation[2:])
        return np.array(found)

    # The difference leaves out what it does from rest.
    expected = (actions(wiggle) - actions(-wiggle)) / 2
    law = mpc_feedback(policy, np.ones(2, bool))
    found = law.run(np.zeros((1, law.order)), wiggle[:, None]).predicted[:, 0]
    assert abs(expected).max() > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_each_members_response_is_that_of_its_system(tank, unit):
    for design in (design_of(tank), unit[1]):
        members = list(members_of(design, FREQUENCIES))
        assert len(members) == design.model.members
        nominal = design.linear.frequency_response(FREQUENCIES)
        assert members[0].response == pytest.approx(nominal, rel=1e-4)
        for system, response in members[1:]:
            assert response == pytest.approx(system.frequency_response(FREQUENCIES), rel=1e-4)
            assert response != pytest.approx(nominal, rel=1e-4)


def test_an_mpcs_margins_are_python_controls_and_its_members_have_less(unit):
    _, design, policy = unit
    found = measure_robustness(design, {"policy": policy})
    assert all(map(all, found.stability.values()))
    plant = control.ss(*design.model.nominal.matrices[:4], 1)
    law = control.ss(*mpc_feedback(policy, np.ones(2, bool)).matrices[:4], 1)
    around = -law * control.ss(*(k * np.eye(2) for k in (0, 1, 1, 0)), 1) * plant
    dense = np.geomspace(1e-3, np.pi, 1500)
    loop = around.feedback(np.diag([0.0, 1]))[0, 0](np.exp(1j * dense))
    gain, phase, distance, *_ = control.stability_margins(control.frd(loop, dense, smooth=True))
    nominal, worst = next(own[2:4] for own in found.loops if own[:2] == ("op1", "policy"))
    expected = gain, phase, 1 / distance
    assert (nominal.gain, nominal.phase, nominal.peak_sensitivity) == pytest.approx(expected, 0.005)
    assert 0.8 * gain < worst.gain < nominal.gain and worst.delay < nominal.delay
    assert worst.peak_sensitivity > nominal.peak_sensitivity


def test_the_installed_loops_gain_margin_is_where_the_true_plant_begins_to_swing(unit):
    plant, design, _ = unit
    margin = measure_robustness(design, {}).loops[0].nominal.gain
    for factor, swings in ((0.9, False), (1.1, True)):
        stronger = replace(plant, tuning=plant.tuning * [[factor * margin, 1], [1, 1]])
        quiet = replace(stronger, noise=0 * plant.noise, traits=["still setpoints"])
        moves = np.abs(np.diff(quiet.log().action[-500:, 0]))
        assert (moves.mean() > 0.5) == swings


def test_a_typed_loop_takes_the_place_of_the_logged_one_and_may_be_unstable(tank):
    def installed(factor):
        # The tank's PI adds an error to its integral one period of 5 s late.
        gain, seconds = factor * tank.process.gains[0], tank.process.integral_times[0]
        typed = {"gain": gain * (1 - 5 / seconds), "integral": (seconds - 5) / 60}
        typed |= {"action": "v1", "time_unit": "min"}
        return measure_robustness(design_of(tank, {"h1": typed}), {})

    logged = measure_robustness(design_of(tank), {}).loops[0].nominal
    assert [*installed(1).loops[0].nominal] == pytest.approx([*logged], rel=0.01)
    assert installed(-2).loops[0].nominal.gain == pytest.approx(logged.gain / 2, rel=0.01)
    wild = installed(1.1 * logged.gain)
    assert not wild.loops and "installed PID is unstable" in next(instabilities(wild))


@pytest.mark.parametrize("mistake", [{"action": "v2"}, {"integral": 0}, {"time_unit": "min"}, {}])
def test_a_typed_loop_that_the_log_does_not_follow_is_a_doubt(tank, mistake):
    gain, seconds = tank.process.gains[0], tank.process.integral_times[0]
    typed = {"action": "v1", "gain": gain * (1 - 5 / seconds), "integral": seconds - 5}
    sheets = pid_sheets(design_of(tank, {"h1": typed | mistake}), ())
    told = ["The log does not follow the PID settings that were typed for h1."]
    assert [*mistyped_loops(sheets, Units({}, 5))] == told * bool(mistake)


def test_the_sheet_gives_a_loop_as_its_faceplate_would_and_tells_a_wrong_one(unit):
    plant, design, _ = unit
    (gain, _), (rows, _) = plant.tuning
    typed = {"pv1": {"span": 40}, "pv2": {"action": "op2", "gain": 9, "integral": 3, "span": 50}}
    tracking = replace(design.tracking, settings=replace(design.tracking.settings, installed=typed))
    sheets = pid_sheets(Design(tracking, design.log.rollouts, design.model, design.spec, ()), ())
    assert [sheet.is_contradicted for sheet in sheets] == [False, True]
    found = installed_metrics(sheets)["installed_pid"]
    assert found["pv1"]["gain"] == pytest.approx(gain, rel=0.01)
    assert found["pv2"]["gain"] == pytest.approx(18 * np.sign(plant.tuning[0, 1]))
    scaled = [row.sides[0] for row in sheets[0].rows if row.is_scaled]
    expected = [(0.4 * gain, 10 * rows, 0), (0.4 * gain, 0.04 * gain / rows, 0)]
    np.testing.assert_allclose(scaled, expected, rtol=0.01)


def test_a_typed_loop_must_name_an_action(tank):
    with pytest.raises(rollcast.RollcastError, match=r"installed\.h1: 'V1' is no action"):
        tank.policy({"reward.installed": {"h1": {"action": "V1", "gain": 1}}})


def test_a_loop_on_a_laboratory_value_gets_no_margins(story, tmp_path):
    plant, design, policy = drawn(story, tmp_path, traits=["laboratory"])
    found, is_slow = measure_robustness(design, {"policy": policy}), plant.hold > 1
    assert found.slow_states == [*np.array(plant.names("pv"))[is_slow]]
    assert [own.action for own in found.loops] == 2 * [*np.array(plant.names("op"))[~is_slow]]


def test_a_controller_that_is_unstable_on_the_model_is_a_doubt(unit):
    _, design, _ = unit
    pairs, gains = design.installed_loops
    law = Pid(design.problem, design.linear, pairs=pairs, gains=gains * [[50], [1], [1]])
    found = measure_robustness(design, {"pid": design.controller(law, design.linear, 10)})
    assert [*instabilities(found)] == [
        "The retuned PID is unstable on 9 of the 9 plants that the log leaves plausible."
    ]
    assert {own.controller for own in found.loops} == {"installed"}


def test_with_only_slow_sensors_every_loop_is_open(unit):
    _, design, policy = unit
    slow = copy(design)
    slow.spacing = np.array([5, 5])
    found = measure_robustness(slow, {"policy": policy})
    assert not found.loops and found.slow_states == ["pv1", "pv2"]
    assert not [*instabilities(found)]


def test_a_nonlinear_mpc_has_margins_at_both_ends_of_its_range(reactor):
    found = measure_robustness(design_of(reactor), {"policy": reactor.default()})
    assert found.stability == {"installed": [True] * 3, "policy": [True] * 3}
    assert all(1 < own.worst.gain < own.nominal.gain for own in found.loops) and found.loops


def test_the_predictor_alone_forecasts_as_the_whole_model_does(tank, unit):
    for design in (design_of(tank), unit[1]):
        model, record = design.model, design.record
        plan = record.timeline.plan(design.positions[:5], model.history, 10)
        alone = model.predictor().member_runs(*plan)
        np.testing.assert_allclose(alone, model.member_runs(*plan)[:1], rtol=1e-5)
