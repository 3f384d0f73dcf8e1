"""A PID's forms, as it is typed, recovered and shown."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from installed import TOLERANCE, recovery_errors
from untidy_plants import draw_plant

from rollcast import RollcastError
from rollcast.data.spec import Action, Spec
from rollcast.plant.installed import installed_loop
from rollcast.plant.pid_forms import NO_INTEGRAL, PidLoop, law_gains
from rollcast.settings.installed import Faceplate
from rollcast.settings.pairings import check_spaces
from support import settings

S = 1j * np.array([0.001, 0.1, 10])
FORMULAS = {
    "standard": lambda p, i, d: p * (1 + 1 / (i * S) + d * S),
    "series": lambda p, i, d: p * (1 + 1 / (i * S)) * (1 + d * S),
    "parallel": lambda p, i, d: p + i / S + d * S,
}


@given(st.floats(0.01, 100), st.floats(1, 1e4), st.sampled_from([0, 0.01, 0.25, 0.3, 2]))
def test_every_form_is_the_same_controller_and_can_be_typed_back(gain, integral, ratio):
    standard = gain, integral, ratio * integral
    loop = PidLoop.of("y", "u", law_gains(standard, 5.0), 5.0)
    assert loop[2:5] == pytest.approx(standard)
    assert ratio == 0.25 or ("series" in loop.forms) == (ratio < 0.25)
    for form, terms in loop.forms.items():
        assert FORMULAS[form](*terms) == pytest.approx(FORMULAS["standard"](*standard))
        typed = dict(zip(("gain", "integral", "derivative"), terms, strict=True))
        faceplate = Faceplate.of("y", {"action": "u", "form": form} | typed)
        assert faceplate.standard() == pytest.approx(standard)


@pytest.mark.parametrize(
    ("typed", "standard"),
    [
        # 50% of 200 degrees moves the valve by 100%.
        ({"band": 50, "span": 200, "integral": 4, "time_unit": "min"}, (1, 240, 0)),
        ({"gain": 2, "span": 20, "action_span": 10}, (1, np.inf, 0)),
        ({"form": "parallel", "gain": -2, "integral": 0.5, "time_unit": "min"}, (2, 240, 0)),
        ({"form": "parallel", "gain": 2, "integral": 0, "derivative": 6}, (2, np.inf, 3)),
        ({"form": "series", "gain": 2, "integral": 100, "derivative": 25}, (2.5, 125, 20)),
    ],
)
def test_a_faceplate_is_read_in_the_plants_units_and_in_seconds(typed, standard):
    assert Faceplate.of("y", {"action": "u"} | typed).standard() == pytest.approx(standard)


@pytest.mark.parametrize(
    ("installed", "message"),
    [
        ({"x": {"span": 5}}, "installed names 'x'. Name a state of reward.track. Choose from"),
        ({"y": {"span": [0, 200]}}, "the width of the range as one number"),
        ({"y": {"action": "u", "Gain": 1}}, "has no key 'Gain'. Did you mean 'gain'"),
        ({"y": {"action": "u", "gain": 1, "integral": "4 min"}}, "a number with no unit"),
        ({"y": {"action": "u", "gain": 1, "integral": -4}}, "above 0, or 0 for none"),
        ({"y": {"action": "u", "gain": 1, "form": "ideal"}}, "standard or series or parallel"),
        ({"y": {"action": "u", "band": 50}}, "needs a span"),
        ({"y": {"action": "u", "gain": 1, "band": 50, "span": 9}}, "either its gain or its band"),
        ({"y": {"gain": 1}}, "needs its action"),
        ({"y": {"action": "u", "gain": 1}, "z": {"action": "u", "gain": 1}}, "several loops"),
        ({"y": 1.2}, "reward.installed holds 1.2. Give a mapping"),
    ],
)
def test_a_faceplate_that_could_be_misread_is_refused(installed, message):
    with pytest.raises(RollcastError, match=message):
        settings({"reward.track": {"y": 1, "z": 1}, "reward.installed": installed})


@pytest.mark.parametrize("trait", ["deadband", "swinging door", "laboratory", "batches", "manual"])
def test_the_loop_of_an_untidy_log_is_recovered(trait, tmp_path):
    plant = draw_plant(7, loops=1, traits=[trait])
    assert recovery_errors(plant, tmp_path / "log.csv").max() < TOLERANCE


@pytest.mark.parametrize("typed", [{"span": 200}, {"span": 200, "action": "u", "band": 50}])
def test_percent_of_an_action_that_is_not_in_percent_need_its_span(typed):
    def check(high, **more):
        goal = {"reward.track": {"y": 1}, "reward.installed": {"y": typed | more}}
        ranges = {"history": 2, "policy.action_low": [0], "policy.action_high": [high]}
        check_spaces(settings(goal | ranges), Spec(states=("y",), actions=(Action("u", 0, 1),)))

    check(100)
    check(10, action_span=10)
    with pytest.raises(RollcastError, match=r"installed\.y needs an action_span"):
        check(10)


def controlled(setpoints, integral_time, seed):
    """The readings and the rounded actions of a lag under PI control."""
    rng, level, integral, rows = np.random.default_rng(seed), 0.0, 0.0, []
    for setpoint in setpoints:
        reading = level + 0.03 * rng.normal()
        rows.append((reading, round(integral + 0.8 * (setpoint - reading), 3)))
        integral += 0.8 * (setpoint - reading) / integral_time
        level += (rows[-1][1] - level) / 30 + 0.02 * rng.normal()
    return np.transpose(rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spread", [0, 3])
def test_a_loop_is_recovered_though_it_had_other_setpoints_than_the_goal(spread, seed):
    setpoints = spread * np.random.default_rng(seed).uniform(-1, 1, 10).repeat(200)
    state, action = controlled(setpoints, 40, seed)
    found = installed_loop(state, 2 + 0 * state, action[:, None], np.arange(2000), is_logged=False)
    assert found.gains == pytest.approx([0.8, 40, 0], rel=0.05)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("time", [NO_INTEGRAL, 3000])
def test_a_slow_integral_is_told_from_none(time, seed):
    setpoints = np.random.default_rng(seed).uniform(-3, 3, 10).repeat(150)
    state, action = controlled(setpoints, np.inf if time == NO_INTEGRAL else time, seed)
    found = installed_loop(state, setpoints, action[:, None], np.arange(1500))
    assert found.gains[1] == pytest.approx(time, rel=0.1)
