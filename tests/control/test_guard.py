"""The guard on drawn plants and faults, in Python and in the compiled C."""

import ctypes
from functools import cache

import numpy as np
import pytest

import rollcast
import units
from rollcast.exporters import c
from rollcast.plant.control.profiles import SensorProfile
from rollcast.plant.control.status import Status
from units import FAULTS, LIMIT, ONSET, SIGNALS, Unit, healthy

pytestmark = pytest.mark.xdist_group("control")

UNITS = {"noisy": Unit(0), "coarse": Unit(1, resolution=0.15), "lab": Unit(0, lab_rows=30)}
MODEL = {"model.statespace.order": 3, "model.statespace.units": 0, "model.updates": 100}


def stepping(step, carry_size):
    carry = None

    def control(shown, applied):
        nonlocal carry
        carry = np.zeros((len(shown), carry_size), np.float32) if carry is None else carry
        action, carry = step(shown, carry, applied)
        return action, carry[:, : 1 + len(SIGNALS)].astype(int)

    return control


def in_python(policy):
    return stepping(lambda *given: policy.act(*given[:2], applied=given[2]), policy.carry_size)


def with_sensors(policy, **changes):
    sensors = SensorProfile(*policy.config["sensors"])._replace(**changes)
    return type(policy)(policy.spec, **policy.config | {"sensors": sensors})


@pytest.fixture(scope="module")
def learned(story, tmp_path_factory):
    @cache
    def learned(name):
        UNITS[name].write_log(path := tmp_path_factory.mktemp(name) / "log.csv")
        # Lab values need a process model, which an order would rule out.
        return story(UNITS[name], path, {"model.judge": False} if name == "lab" else MODEL)

    return learned


@pytest.fixture(scope="module")
def plant(learned):
    return learned("noisy")


@pytest.fixture(scope="module")
def exported(plant, tmp_path_factory):
    """The step of the noisy unit's C code, and its library."""
    folder = tmp_path_factory.mktemp("c")
    c.export_c(plant.default(), folder / "unit.c")
    step = c.compiled((folder / "unit.c").read_text(), "unit", folder)
    return step, ctypes.CDLL(str(folder / "policy.so"))


@pytest.fixture(scope="module")
def with_lab(plant, learned):
    """The noisy unit's model, with the guard that its log of lab values gives."""
    return with_sensors(plant.default(), **learned("lab").default().config["sensors"]._asdict())


@pytest.fixture(scope="module", params=[*UNITS, "in C"])
def outcome(request, learned):
    """For a fault: the last errors of a and b and the last c, the run, and the last statuses."""
    is_c = request.param == "in C"
    plant = learned("noisy" if is_c else request.param)
    control = in_python(
        request.getfixturevalue("with_lab") if request.param == "lab" else plant.default()
    )
    if is_c:
        control = stepping(request.getfixturevalue("exported")[0], plant.default().carry_size)
    trace = plant.process.run(control, FAULTS)

    def outcome(fault):
        run = units.Trace(*(part[:, [f is fault for f in FAULTS]].squeeze() for part in trace))
        errors = run.truth - np.pad(run.setpoint, [(0, 0)] * (run.truth.ndim - 1) + [(0, 1)])
        last = zip(["all", *SIGNALS], run.statuses[-1].ravel(), strict=False)
        return errors[-40:].mean(axis=0), run, {name: str(Status(n)) for name, n in last if n}

    return outcome


def test_healthy_running_is_ok(outcome):
    statuses = outcome(healthy)[1].statuses
    assert statuses[..., 0].size > 3000 and statuses.any(axis=-1).mean() < 0.001


def test_the_other_valves_take_over_from_one_in_manual(outcome):
    errors, _, words = outcome(units.valve_in_manual)
    assert np.abs(errors[:2]).max() < 0.1 and words == {"all": "manual", "u": "manual"}
    errors, run, words = outcome(units.valve_back_from_manual)
    assert np.abs(errors[:2]).max() < 0.1 and not run.statuses[ONSET + 103 :].any()


def test_a_real_upset_is_believed_and_brought_back_within_its_limit(outcome):
    _, run, words = outcome(units.real_upset)
    assert run.truth[ONSET + 60 :, 2].max() < LIMIT and not words
    assert run.statuses[[ONSET, ONSET + 3], 0].tolist() == [Status.BRIDGING, Status.BEYOND_A_LIMIT]


def test_without_one_sensor_the_rest_goes_on(outcome):
    errors, _, words = outcome(units.minor_sensor_lost)
    assert np.abs(errors[:2]).max() < 0.1 and words == {"all": "degraded", "c": "lost"}
    errors, _, words = outcome(units.tracked_sensor_lost)
    assert abs(errors[1]) < 0.1 and (words["all"], words["a"]) == ("degraded", "bad")


def test_a_move_is_finished_in_the_model_before_the_valves_hold(outcome):
    errors, run, words = outcome(units.sensor_lost_in_a_move)
    assert abs(errors[0]) < 0.3 and words["all"] == words["u"] == "holding"
    assert not np.ptp(run.applied[-100:], axis=0).any()


def test_a_frozen_sensor_does_not_wind_the_plant_up(outcome):
    errors, _, words = outcome(units.sensor_frozen)
    assert abs(errors[0]) < 1.5 and abs(errors[1]) < 0.1 and words["a"] == "frozen"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (units.setpoint_reads_zero, {"all": "degraded", "a_sp": "bad"}),
        (units.feed_reads_zero, {"all": "degraded", "feed": "bad"}),
        (units.state_reads_zero, {}),
    ],
)
def test_a_signal_that_drops_to_zero_is_not_obeyed(outcome, fault, words):
    _, run, found = outcome(fault)
    assert np.abs(run.truth[ONSET:, :2]).max() < 0.3 and found == words


def test_a_held_lab_value_tells_the_observer_as_little_as_none(with_lab):
    policy, unit = with_lab, UNITS["lab"]
    row = np.float32([*unit.rest, 100, *unit.rest[:2]])
    carry = policy.act(row, applied=[50] * 3)[1]
    row[1] += 0.5 * unit.size[1]
    held = gap = policy.act(row, carry, applied=[50] * 3)[1]
    for _ in range(20):
        told, held = policy.act(row, held, applied=[50] * 3)
        untold, gap = policy.act(row * [1, np.nan, 1, 1, 1, 1], gap, applied=[50] * 3)
    assert told == pytest.approx(untold) and policy.signal_status(gap)["b"] == "ok"


def test_a_saturated_sensor_is_not_frozen_and_only_bounds_the_truth(plant):
    unit, top = plant.process, np.float32(plant.process.in_units(2, 0.3))

    def saturating(row, plant):
        plant["w"] = 50 + 10 * np.sign(unit.gain[2, 2])
        return {"c": top} if plant["c"] > 0.3 else {}

    policy = with_sensors(plant.default(), ceiling=np.where(np.arange(6) == 2, top, 1e30))
    run = unit.run(in_python(policy), [saturating], 150)
    assert run.truth[-1, 0, 2] > 0.6 and not run.statuses[:, 0, 3].any()
    assert np.abs(run.truth[-20:, 0, :2]).max() < 0.05


def test_an_angle_gives_the_same_actions_on_any_turn(plant):
    unit, period = plant.process, 8 * plant.process.size[0]
    policy = with_sensors(plant.default(), period=period * np.array([1, 0, 0, 0, 1, 0]))
    turns = np.random.default_rng(0).integers(-1, 2, (80, 6)) * policy.config["sensors"].period
    control, offsets = in_python(policy), iter([0, *turns])

    def wrapping(shown, applied):
        return control(np.float32(shown + next(offsets)), applied)

    plain, wrapped = (unit.run(c, [healthy], 80) for c in (in_python(plant.default()), wrapping))
    assert wrapped.applied == pytest.approx(plain.applied, abs=0.05) and not wrapped.statuses.any()


@pytest.mark.parametrize(("kind", "rate"), [("mpc", 0.3), ("mpc", None), ("pid", 0.3)])
def test_a_valve_comes_back_into_its_range_no_faster_than_it_may(plant, kind, rate, hasty_tuning):
    changes = {"policy.kind": kind, "reward.limits": [], "policy.max_change": [rate, None, None]}
    policy = plant.policy(changes | {"policy.action_high": [52, 100, 100]})

    def handed_over(row, plant):
        plant["u"] = 64.0 if row < 20 else np.nan

    valve = plant.process.run(in_python(policy), [handed_over], 140).applied[ONSET + 19 :, 0, 0]
    logged = np.abs(np.diff(plant.rollouts.action[:, 0]))
    moves = -np.diff(valve)[valve[:-1] > 52]
    assert moves.min() > 0 and moves.max() < (rate or np.quantile(logged, 0.95)) + 1e-4
    assert valve[-1] <= 52


def test_a_logged_range_is_kept_and_named_once_it_costs_a_setpoint(plant):
    policy = plant.policy({"policy.action_low": [], "policy.action_high": [], "reward.limits": []})

    def large_load(row, plant):
        plant["b"] += min(row / 10, 4)

    run = plant.process.run(in_python(policy), [large_load, healthy], 220)
    logged = plant.rollouts.action
    assert (logged.min(axis=0) <= run.applied).all() and (run.applied <= logged.max(axis=0)).all()
    assert run.statuses[-1, 0, 0] == run.statuses[-1, 0, -2] == Status.AT_ITS_LOGGED_RANGE
    assert not run.statuses[:, 1].any()
    (low, high), others = policy.logged_ranges["u"], [None, None]
    given = {"policy.action_low": [low, *others], "policy.action_high": [high, *others]}
    assert list(plant.policy(given).logged_ranges) == ["v", "w"]


@pytest.mark.parametrize("trouble", ["lag", "noise", "rounding", "offset"])
def test_an_imperfect_valve_is_not_taken_to_be_in_manual(plant, trouble):
    control, rng, stem = in_python(plant.default()), np.random.default_rng(0), np.full((4, 3), 50.0)

    def through_the_valve(shown, _):
        told = {"noise": stem + rng.normal(0, 0.02, stem.shape), "offset": stem + 0.01}
        chosen, statuses = control(shown, np.float32(told.get(trouble, stem)))
        stem[:] = {"lag": stem + 0.3 * (chosen - stem), "rounding": chosen.round(2)}.get(
            trouble, chosen
        )
        return stem.copy(), statuses

    assert (
        plant.process.run(through_the_valve, [healthy] * 4, 150).statuses.any(axis=-1).mean()
        < 0.005
    )


def test_changes_at_run_time_give_the_actions_of_a_controller_built_with_them(plant, exported):
    unit, policy = plant.process, plant.default()
    limit = f"c <= {unit.in_units(2, -0.5)}"
    built = plant.policy({"reward.limits": [limit], "policy.action_high": [100, 100, 90]})
    moved = policy.adjusted(limits=limit, ranges={"w": (0, 90)})
    step = exported[1].unit_step_with
    step.argtypes = [np.ctypeslib.ndpointer(np.float32, flags="C")] * 5

    def in_c(settings):
        def run(shown, carry, applied):
            action = np.empty_like(applied)
            step(carry, np.float32(settings), shown, applied, action)
            return action, carry

        return stepping(run, policy.carry_size + 1)

    # The limit, the ranges' ends, the setpoints that are off, and the actions in manual.
    settings = [unit.in_units(2, -0.5), 0, np.nan, 0, 100, 100, 90, 0, 0, 0, 0, 0, 0]
    controls = in_python(built), in_python(moved), in_c(settings)
    expected, *found = (unit.run(control, [healthy], 90) for control in controls)
    assert expected.truth[30:, 0, 2].max() < -0.5
    for run in found:
        assert run.applied == pytest.approx(expected.applied, abs=0.02)

    settings[7], settings[-2] = 1, 1
    controls = in_python(moved.adjusted(off="a", manual=["v"])), in_c(settings)
    expected, found = (unit.run(control, [healthy], 70) for control in controls)
    assert (expected.applied[..., 1] == 50).all()
    assert abs(expected.truth[-1, 0, 1] - expected.setpoint[-1, 0, 1]) < 0.2
    assert found.applied == pytest.approx(expected.applied, abs=0.02)
    assert found.statuses[-1, 0, [1, 8]].tolist() == [Status.OFF, Status.MANUAL]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"limits": "a <= 3"}, "no limit that a <= 3 could replace"),
        ({"limits": ["c = 3"]}, "Compare one state with a number"),
        ({"ranges": {"u": (9, 1)}}, "the lower one first"),
        ({"ranges": {"u": 9}}, "Give two numbers"),
        ({"off": ["c"]}, "'c' is none of a, b"),
        ({"manual": "x"}, "'x' is none of u, v, w"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(plant, changes, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        plant.default().adjusted(**changes)


def only_with_v(row, plant):
    plant.update(u=50.0, w=50.0, a_sp=0.0, b_sp=1.0)


def test_a_weight_decides_which_setpoint_gives_way(plant):
    policy = plant.policy({"reward.weights": {"a": 10}, "reward.limits": []})
    runs = (plant.process.run(in_python(p), [only_with_v], 170) for p in (plant.default(), policy))
    plain, weighted = (np.abs(run.truth[-1, 0, 0]) for run in runs)
    assert weighted < 0.3 * plain


@pytest.mark.parametrize("kind", ["mpc", "pid"])
def test_nothing_moves_while_the_states_are_in_their_zones(plant, kind, hasty_tuning):
    zones = dict(zip("ab", 0.6 * plant.process.size, strict=False))
    policy = plant.policy({"policy.kind": kind, "reward.zones": zones, "reward.limits": []})

    def raised(row, plant):
        plant.update(a_sp=0.4, b_sp=1.5 * (row > 20))

    run = plant.process.run(in_python(policy), [raised], 200)
    assert np.abs(run.applied[: ONSET + 20] - 50).max() < (1e-3 if kind == "mpc" else 1)
    assert 0.85 < run.truth[-1, 0, 1] < 1.35 and not run.statuses.any()


@pytest.mark.parametrize("first", [0, 1])
def test_the_limit_with_the_higher_rank_is_the_one_that_is_kept(plant, first):
    """With v alone, b rises only if c moves the way that its limit forbids."""
    unit = plant.process
    side = np.sign(unit.gain[2, 1] * unit.gain[1, 1])
    limits = [f"b >= {unit.in_units(1, 1)}", f"c {'<=' if side > 0 else '>='} {unit.rest[2]}"]
    limits[first] += " rank 1"
    policy = plant.policy({"reward.limits": limits}).adjusted(manual=["u", "w"])
    _, b, c = unit.run(in_python(policy), [only_with_v], 130).truth[-20:, 0].mean(axis=0)
    excesses = [1 - b, side * c]
    assert excesses[first] < 0.02 and excesses[1 - first] > 0.1


def test_an_imitation_has_learned_to_do_without_a_valve(plant):
    taught = {"policy.kind": "imitation", "policy.imitation.teacher": "planner"}
    taught |= {"policy.updates": 200, "policy.imitation.imagined_rounds": 1}
    policy = plant.policy(taught | {"policy.imitation.labels": 800})
    faults = [units.valve_in_manual, units.valve_back_from_manual, units.tracked_sensor_lost]
    run = plant.process.run(in_python(policy), faults, 260)
    assert np.abs(run.truth[-40:, :2, :2]).max() < 0.1
    assert run.statuses[-1, :, 0].tolist() == [Status.MANUAL, Status.OK, Status.DEGRADED]
    assert not np.ptp(run.applied[-100:, 2, 0])


def test_a_pid_is_refused_a_limit_on_a_state_that_it_has_no_action_left_for(reactor, hasty_tuning):
    goal = {"reward.track": {"temperature": 324, "concentration": 0.88}, "policy.kind": "pid"}
    limits = ["temperature <= 330", "concentration <= 0.9"]
    with pytest.raises(rollcast.RollcastError, match="this policy cannot keep"):
        reactor.policy(goal | {"reward.limits": limits})
