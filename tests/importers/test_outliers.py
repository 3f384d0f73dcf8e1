"""Dead codes and spikes leave a log as it is imported, and what the plant really did stays."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import rollcast

ROLES = {"states": ["pv"], "actions": ["op"], "outside": ["feed"], "setpoints": ["sp"]}
ROWS = 600


def loop(seed=0):
    """A PI loop whose setpoint steps between 42 and 57, under a drifting feed."""
    rng = np.random.default_rng(seed)
    sp, feed = rng.uniform(42, 57, 10).repeat(60), 20 + 0.05 * rng.normal(size=ROWS).cumsum()
    x, integral, rows = 50.0, 0.0, []
    for t in range(ROWS):
        pv = x + 0.1 * rng.normal()
        integral += 0.05 * (sp[t] - pv)
        rows.append((pv, op := 40 + 0.5 * (sp[t] - pv) + integral))
        x += 0.1 * (50 + 1.5 * (op - 40) + feed[t] - 20 - x)
    pv, op = np.transpose(rows)
    return {"pv": pv, "op": op, "feed": feed, "sp": sp}


def imported(columns, **data):
    roles = {role: names for role, names in ROLES.items() if names[0] in columns} | data
    return rollcast.import_frame(pl.DataFrame(columns), {"data": roles})


def stored(rollouts):
    (pv, feed), (op,) = rollouts.observation.T, rollouts.action.T
    return {"pv": pv, "op": op, "feed": feed, "sp": rollouts.setpoints["sp"]}


def answer(op, pole=0.9, delay=3, noise=0.05):
    response = lfilter([0] * delay + [1 - pole], [1, -pole], op - op[0])
    return 20 + response + noise * np.random.default_rng(1).normal(size=len(op))


@settings(max_examples=60, deadline=None)
@given(
    st.integers(0, 50),
    st.sampled_from(["pv", "op", "feed", "sp"]),
    st.integers(0, ROWS - 41),
    st.sampled_from([1, 2, 3, 12, 40]),
    st.sampled_from([-9999, -999.25, 32767, -1234.5, 1e6]),
)
def test_no_wild_value_is_stored_in_any_role(seed, name, first, width, value):
    columns, sound = loop(seed), loop(seed)[name]
    columns[name][first : first + width] = value
    rollouts = imported(columns)
    assert [(r.column, r.line, r.rows) for r in rollouts.removed] == [(name, first + 1, width)]
    values, (action,) = stored(rollouts)[name], rollouts.spec.actions
    assert sound.min() - 1e-4 <= values.min() and values.max() <= sound.max() + 1e-4
    assert 0 < action.low < action.high < 100 and len(rollouts) >= ROWS - width - 2


@pytest.mark.parametrize("name", ["pv", "op", "feed", "sp"])
@pytest.mark.parametrize("width", [1, 25])
def test_a_drop_to_zero_that_the_plant_never_felt_is_taken_out(name, width):
    columns = loop()
    columns[name][200 : 200 + width] = 0
    assert stored(imported(columns))[name].min() > 15


def test_a_glitch_of_a_whole_row_does_not_vouch_for_itself():
    columns = loop()
    for values in columns.values():
        values[200] = 0
    rollouts = imported(columns)
    assert len(rollouts) == ROWS - 1
    for name, values in stored(rollouts).items():
        assert values[200] == pytest.approx(loop()[name][200], abs=0.5)


def test_what_was_taken_out_is_told_stored_and_can_be_kept(read, notes, tmp_path):
    values = [round(30 + np.sin(i / 9) + 20 * (i > 300), 3) for i in range(400)]
    assert read(["x", *map(str, values)], states=["x"]).removed == ()
    values[150] = 850
    read(["x", *map(str, values)], states=["x"]).save(tmp_path)
    assert "took 1 reading out of 'x', first a spike of 850 on line 152" in notes.text
    rollouts = rollcast.open_rollouts(tmp_path)
    assert rollouts.removed == (("spike", "x", 850, 1, "a.csv", 152, None),)
    assert rollouts.observation[150, 0] == pytest.approx((values[149] + values[151]) / 2)
    assert read(["x", *map(str, values)], states=["x"], unscreened=["x"]).observation[150] == 850


def test_a_dead_code_is_no_level_and_no_reward_but_may_be_a_penalty():
    mode, reward = np.arange(60) // 5 % 3, np.sin(np.arange(60))
    mode[7], reward[[20, 59]] = -9999, -9999
    columns = {"pv": np.arange(60), "mode": mode, "reward": reward, "done": np.arange(60) == 59}
    rollouts = imported(columns, discrete=["mode"])
    assert rollouts.spec.actions[0].levels == (0, 1, 2)
    assert [(r.column, r.line) for r in rollouts.removed] == [("mode", 8), ("reward", 21)]


def test_a_spike_that_a_slow_tag_holds_for_many_rows_is_found():
    columns = loop()
    columns["feed"] = columns["feed"][::10].repeat(10)
    columns["feed"][200:210] = 25
    assert [(r.column, r.rows) for r in imported(columns).removed] == [("feed", 10)]


def pulses(base, height, rows, width=2):
    values = np.array(np.broadcast_to(base, ROWS), float)
    values[np.add.outer(rows, np.arange(width))] = height
    return values


NOISE = np.random.default_rng(2).normal(size=ROWS)
ACTIONS = {
    "one pulse from rest": pulses(0, 100, [300]),
    "a bump in manual": pulses(40 + 0.1 * NOISE, 100, [300]),
    "doses above a noisy zero": pulses(0.01 * NOISE, 25, [100, 250, 420], 1),
    "a valve shut for a while": pulses(40 + NOISE, 0, [300], 50),
    "a step on the third row": pulses(60, 5, [0]),
    "a pulse to full scale among steps": pulses(50 + 5 * NOISE[::30].repeat(30), 100, [310]),
    "white noise": NOISE,
    "pulse-width modulation at full scale": pulses(0, 65535, [100, 300], 40),
    "a valve at 99.9": pulses(20, 99.9, [300], 30),
}


@pytest.mark.parametrize(("pole", "delay"), [(0, 1), (0.9, 8), (0.98, 1)])
@pytest.mark.parametrize("kind", ACTIONS)
def test_what_an_action_really_did_stays_and_so_does_its_effect(kind, pole, delay):
    rollouts = imported({"op": (op := ACTIONS[kind]), "pv": answer(op, pole, delay)})
    assert rollouts.removed == () and len(rollouts) == ROWS - 1


def test_a_kick_that_dies_away_needs_no_answer():
    columns = loop()
    columns["op"][200:204] += [40, 16, 6, 2]
    assert imported(columns).removed == ()


@pytest.mark.parametrize("name", ["op", "sp"])
def test_a_short_move_within_the_usual_range_needs_no_answer(name):
    columns = loop()
    columns[name][200:202] = columns[name].max()
    assert imported(columns).removed == ()


@pytest.mark.parametrize(
    "pv",
    [
        pulses(359 + 0.1 * NOISE, 0.2, [300], 1),
        np.maximum(9999 - np.abs(np.arange(ROWS) - 300) * 30.0, 0),
        0.01 * NOISE + lfilter([1], [1, -0.7], pulses(0, 1, [300], 1)),
        np.arange(3, ROWS) % 7 + 0.5,
    ],
    ids=["a heading that wraps", "a ramp to 9999", "a shock that dies away", "a fast sawtooth"],
)
def test_a_states_own_shape_stays(pv):
    assert imported({"pv": pv}).removed == ()


def test_sound_loops_lose_nothing():
    assert not any(imported(loop(seed)).removed for seed in range(30))
