"""Signals on clocks of their own, joined on one grid."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollcast

ROLES = {"states": ["x"], "actions": ["u"]}


def long(**signals):
    """Each signal is a mapping from times to values."""
    rows = (f"{t},{tag},{v}" for tag, values in signals.items() for t, v in values.items())
    return ["t,tag,value", *rows]


def ramp(times):
    return {t: t for t in times}


def actions(rollouts):
    """By the state that each was taken in."""
    return dict(
        zip(rollouts.observation[:, 0].tolist(), rollouts.action[:, 0].tolist(), strict=True)
    )


def changes(entity, values):
    midnight = datetime(2025, 1, 14)
    times = (midnight + timedelta(seconds=second) for second in values)
    return [f"{entity},{v},{t:%FT%T.%f}Z" for t, v in zip(times, values.values(), strict=True)]


@pytest.mark.parametrize("data", [{}, {"period_s": 300}, {"resample_s": 300}])
def test_home_assistant_values_stand_until_they_change(read, notes, data):
    room = {0: 19.5, 170.8: 19.6, 301.5: 19.7, 480: 19.8, 700: "unavailable", 1250: 20, 1400: 21}
    air = {0: -1, 600: -2, 1200: -3, 1800: -4, 2400: -5}
    lines = ["entity_id,state,last_changed", *changes("sensor.room", room)]
    lines += changes("switch.heater", {0: "on", 1501: "off"}) + changes("sensor.air", air)
    roles = {"states": ["sensor.room"], "discrete": ["switch.heater"], "outside": ["sensor.air"]}
    rollouts = read(lines, **roles, **data)
    seen = [(19.5, -1), (19.6, -1), (21, -3), (21, -4), (21, -4)]
    np.testing.assert_array_equal(rollouts.observation, np.float32(seen))
    assert rollouts.action[:, 0].tolist() == [1, 1, 1, 0, 0]
    assert (rollouts.episode.tolist(), rollouts.spec.period_s) == ([0, 0, 1, 1, 1], 300)
    assert (
        "'switch.heater' is recorded on change, and held in 8 rows, for up to 1500 s" in notes.text
    )
    assert "period_s" in data or "the period is 300 s" in notes.text


def test_a_change_is_held_but_not_across_a_bad_reading_or_an_outage(read):
    lines = long(x=ramp(range(12)), u={0: 5, 2.5: "Bad", 4.2: 6, 10: 7})
    assert actions(read(lines, **ROLES)) == {0: 5, 1: 5, 2: 5} | dict.fromkeys(range(5, 10), 6) | {
        10: 7
    }
    assert list(actions(read([*lines, "6.5,$RT_OFF$,0"], **ROLES))) == [0, 1, 2, 5, 6, 10]


def test_a_slower_signal_is_held_for_its_own_period_only(read, notes):
    lines = long(x=ramp(range(41)), u=ramp(t for t in range(0, 41, 4) if t != 20))
    assert actions(read(lines, **ROLES)) == {t: t // 4 * 4 for t in range(40) if t // 4 != 5}
    assert "'u' is read every 4 s, and held in 27 rows, for up to 3 s" in notes.text
    assert actions(read(lines, **ROLES, on_change=["u"]))[23] == 16


def test_a_signal_whose_clock_jitters_is_not_held_over_its_outage(read):
    times = [t - (t // 5) % 2 for t in range(0, 121, 5) if not 50 < t < 90]
    held = actions(read(long(x=ramp(range(120)), u=ramp(times)), **ROLES))
    assert held[48] == 44 and not set(held) & set(range(57, 90))


def test_a_polled_value_that_is_recorded_only_when_it_differs_is_held(read):
    polled = {0: 5, 2: 6, 4: 7, 6: 6, 12: 5, 14: 6, 16: 7, 18: 6, 20: 5, 22: 6}
    held = actions(read(long(x=ramp(range(24)), u=polled), **ROLES))
    assert (len(held), held[11]) == (23, 6)


def test_a_lost_row_is_missing_as_in_a_wide_table(read):
    lines = long(x=ramp(range(12)), u=ramp(t for t in range(12) if t != 4))
    assert list(actions(read(lines, **ROLES))) == [0, 1, 2, 3, 5, 6, 7, 8, 9, 10]


def test_the_slowest_state_sets_the_period(read):
    lines = long(x=ramp(range(13)), y=ramp(range(0, 13, 3)))
    rollouts = read(lines, states=["x", "y"])
    assert rollouts.observation.tolist() == [[0, 0], [3, 3], [6, 6], [9, 9]]
    assert rollouts.spec.period_s == 3


@settings(max_examples=60, deadline=None)
@given(*[st.sets(st.integers(1, 400), max_size=25)] * 2, st.booleans())
def test_no_row_uses_a_later_reading(read, state_times, action_times, is_state_on_change):
    x = ramp([0, *sorted(state_times), 400] if is_state_on_change else range(0, 401, 10))
    u = ramp([0, *sorted(action_times)])
    on_change = ["u", "x"] if is_state_on_change else ["u"]
    rollouts = read(
        long(x=x, u=u),
        **ROLES,
        on_change=on_change,
        period_s=10,
        max_gap=400,
        unscreened=["x", "u"],
    )
    for values, signal in ((rollouts.observation, x), (rollouts.action, u)):
        latest = [max(t for t in signal if t <= tick) for tick in range(0, 400, 10)]
        assert values[:, 0].tolist() == latest


def topic(start, period, count, scale):
    """As PX4's ulog2csv writes it, in microseconds since boot and with some jitter."""
    times = (start + row * period + row * 7 % 5 * 10 for row in range(count))
    rows = (f"{t},{t - 210},{scale * row},{-scale * row}" for row, t in enumerate(times))
    return ["timestamp,timestamp_sample,xyz[0],xyz[1]", *rows]


def flight(name, boot, scale=1):
    return {
        f"{name}_vehicle_angular_velocity_0.csv": topic(boot + 300, 20_000, 40, scale),
        f"{name}_vehicle_torque_setpoint_0.csv": topic(boot, 40_000, 20, 10 * scale),
        f"{name}_battery_status_0.csv": ["timestamp,volts", f"{boot},16.1"],
    }


PX4 = {"states": ["angular_velocity:xyz"], "actions": ["torque:xyz[0]"]}


@pytest.mark.parametrize("boot", [61_203_701, 700_000_000, 1_500_000_000])
def test_px4_topics_join_with_the_latest_torque(read, boot):
    rollouts = read(flight("log", boot), **PX4)
    assert rollouts.spec.states == ("angular_velocity:xyz[0]", "angular_velocity:xyz[1]")
    assert actions(rollouts) == {row: row // 2 * 10 for row in range(39)}
    assert rollouts.spec.period_s == pytest.approx(0.02, rel=0.002)


def test_each_flight_takes_its_own_torques(read):
    rollouts = read(flight("log_1", 61_000_000) | flight("log_2", 61_100_000, scale=-1), **PX4)
    assert np.bincount(rollouts.episode).tolist() == [39, 39]
    assert actions(rollouts) == {s * row: s * (row // 2 * 10) for row in range(39) for s in (1, -1)}


def test_files_with_the_same_columns_are_not_mixed_up_in_silence(read, notes):
    files = flight("log", 61_000_000)
    del files["log_battery_status_0.csv"]
    with pytest.raises(rollcast.RollcastError, match="name each role as FILE:COLUMN"):
        read(files, states=["xyz"])
    with pytest.raises(rollcast.RollcastError, match="FILE:COLUMN"):
        read(files, states=["xyz"], actions=["torque:xyz"])
    with pytest.raises(rollcast.RollcastError, match="are one column"):
        read({"a.csv": hours("x", 1), "b.csv": hours("x", 1)}, states=["x"], actions=["b:x"])
    read(files, states=["xyz"], resample_s=0.04)
    assert "FILE:COLUMN" in notes.text


def hours(name, day, step=1):
    return [f"t,{name}", *(f"2024-05-0{day} {h:02}:00,{day * 100 + h}" for h in range(0, 6, step))]


def test_dated_files_take_what_they_lack_from_any_other(read):
    files = {"x1.csv": hours("x", 1), "x2.csv": hours("x", 2)}
    files |= {"a.csv": hours("u", 2, step=2), "b.csv": hours("u", 1, step=2)}
    expected = {day + h: day + h // 2 * 2 for day in (100, 200) for h in range(5)}
    assert actions(read(files, **ROLES)) == expected


def test_files_that_give_one_signal_at_once_are_refused(read, notes):
    files = {"x.csv": hours("x", 1), "pump.csv": hours("u", 1)}
    files["pump_2.csv"] = [line.replace(":00,", ":30,") for line in hours("u", 1)]
    read(files, states=["x"], actions=["pump.csv:u"])
    assert "is joined from pump.csv," in notes.text
    with pytest.raises(rollcast.RollcastError, match=r"pump_2\.csv each have.*FILE:COLUMN"):
        read(files, states=["x"], actions=["pump:u"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": hours("x", 1), "b.csv": ["t,u", "0,1", "1,2"]}, "which times of.*b.csv"),
        ({"a.csv": hours("x", 1), "b.csv": ["u", "5", "2"]}, "b.csv has no times"),
        ({"a.csv": hours("x", 1), "b.csv": hours("u", 2)}, "'u' has no readings"),
        ({"a.csv": hours("x", 1), "b.csv": hours("u2", 1)}, "no column 'u'.*Did you mean 'u2'"),
        ({"a.csv": ["t,x,u", "0,1,2", "1,2,3"], "b.csv": ["t,x", "0,1", "1,2"]}, "b.csv has no"),
    ],
)
def test_files_that_do_not_go_together_are_refused(read, files, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        read(files, **ROLES)


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("X_Value;x;X_Value;u;Comment", str),
        ("time_x;x;time_u;u", str),
        ("Time X;x;Time U;u", str),
        ("t1;x;t2;u", str),
        ("Time [s] - LT1;x;Time [s] - P1;u", str),
        ("x Time;x;u Time;u", lambda second: f"17.03.2025 08:00:{second:02}"),
        (";x;;u", lambda second: f"17-Mar-25 08:00:{second:02}"),
    ],
)
def test_each_channel_may_have_its_own_time_column(read, header, spell):
    slow = [f"{spell(t)};{t}" for t in range(0, 12, 3)] + [";"] * 8
    lines = [header, *(f"{spell(t)};{t};{slow[t]}" for t in range(12))]
    time = {"time": "t1"} if header.startswith("t1") else {}
    assert actions(read(lines, **ROLES, **time)) == {t: t // 3 * 3 for t in range(11)}


def test_a_channels_times_may_follow_it(read):
    rows = (f"{t},{t},{f'{3 * t},{3 * t}' if t < 4 else ','}" for t in range(12))
    assert actions(read(["x,time_x,u,time_u", *rows], **ROLES)) == {
        t: t // 3 * 3 for t in range(11)
    }


def test_another_column_of_times_is_no_channels_clock(read):
    lines = ["time,x,run_time,u", *(f"{t},{t},{t * 3},{t}" for t in range(5))]
    assert actions(read(lines, **ROLES)) == ramp(range(4))


def test_dates_between_channels_that_are_no_ones_clock_are_pointed_out(read, notes):
    read(["a,x,b,u", *(f"10:00:0{t},{t},09:00:0{t},{t}" for t in range(5))], **ROLES)
    assert "the times in 'b' are ignored" in notes.text


def test_channels_that_fill_different_rows_are_joined(read):
    rows = (f"{t - 0.1},,{t}\n{t},{t}," for t in range(1_700_000_000, 1_700_000_006))
    rows = (row.replace(",170000000", ",") for row in rows)
    assert actions(read(["__time,x,u", *rows], **ROLES)) == ramp(range(5))


def test_blanks_in_a_wide_table_stand_only_if_asked(read):
    lines = ["t,x,u", "0,0,5", "1,1,", "2,2,", "2.5,,6", "3,3,", "4,4,"]
    assert actions(read(lines, **ROLES)) == {0: 5}
    assert actions(read(lines, **ROLES, on_change=["u"])) == {0: 5, 1: 5, 2: 5, 3: 6}
    lines = ["t,x,u", *(f"{t},{t},{'' if t % 2 or t == 6 else t}" for t in range(13))]
    expected = {t: t // 2 * 2 for t in range(12) if t not in (6, 7)}
    assert actions(read(lines, **ROLES, on_change=[])) == expected
