import base64
import html
import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollcast
from plants import LinearModel, linear_log
from rollcast.data.times import LogClock, duration
from rollcast.evaluation.events import find_events
from rollcast.evaluation.matrix import sketch
from rollcast.evaluation.outcomes import savings_and_costs
from rollcast.evaluation.time_axis import TimeAxis
from rollcast.evaluation.trend import envelope
from rollcast.evaluation.wording import Units, span
from rollcast.off_policy.performance import Figure
from rollcast.plant.diagnostics.traits import Trait
from rollcast.plant.log import PlantLog
from rollcast.plant.responses import Estimate, Response
from rollcast.settings.expression import terms_of
from support import settings, tiny

START = datetime(2025, 3, 29, 20)


def written(path, columns, start=START):
    times = [start + timedelta(minutes=row) for row in range(len(next(iter(columns.values()))))]
    pl.DataFrame({"time": times, **columns}).write_csv(path)
    return path


def settings_for(files, states, actions, changes=None):
    roles = {"data.states": states, "data.actions": actions, "data.files": [*map(str, files)]}
    return settings({"env.id": None, "policy.kind": "none", "history": 1} | roles | (changes or {}))


def first_screen(evaluation, folder):
    evaluation.save(folder)
    page = (folder / "report.html").read_text()
    return " ".join(html.unescape(re.sub("<.*?>", " ", page.split("<img")[0])).split())


def model_of(path, control=None, changes=None):
    log = linear_log(control, count=900)
    columns = {
        "<i>x [cm]": log.observation[:, 0],
        "y": log.observation[:, 1],
        "u": log.action[:, 0],
    }
    chosen = settings_for([written(path, columns)], ["<i>x [cm]", "y"], ["u"], changes)
    rollouts = rollcast.collect(chosen)
    return rollcast.evaluate(chosen, rollouts, LinearModel(rollouts.spec))


def test_a_model_alone_is_told_with_the_logs_name_dates_and_units(tmp_path):
    found = model_of(tmp_path / "week <13>.csv", changes={"evaluate.units": {"u": "<V>"}})
    text = first_screen(found, tmp_path)
    assert "From week <13>.csv, 29 Mar 2025, 20:00 to 30 Mar 2025, 10:59." in text
    assert "a model that you can use" in text and "return" not in text
    # The gain is (I - A)^-1 B.
    assert "u raises <i>x By 2.5 cm per <V>" in text
    page = (tmp_path / "report.html").read_text()
    pictures = "".join(base64.b64decode(s).decode() for s in re.findall(r'base64,([^"]+)', page))
    assert "&lt;i&gt;x (cm)" in pictures and "30 Mar" in pictures
    assert not re.search("<i>|<V>|<13>", page + pictures)


def test_a_log_under_control_without_setpoints_asks_for_a_test(tmp_path):
    found = model_of(tmp_path / "log.csv", lambda x, _, rng: rng.normal(-x[1], 0.002))
    text = first_screen(found, tmp_path)
    assert "Run a plant test before" in text and "cannot show which moves of u" in text
    assert re.search(r"The test takes \d+ h\. In manual, step u between", text)


def test_a_goal_that_got_no_controller_keeps_the_present_one():
    """Its setpoint never moved, and its price rules out the installed loop."""
    rng, level, load, integral, rows = np.random.default_rng(1), 0.0, 0.0, 0.0, []
    for _ in range(600):
        reading = rng.normal(level, 0.05)
        integral -= reading / 6
        rows.append((reading, 0.0, integral - 2 * reading))
        load = 0.98 * load + 0.1 * rng.normal()
        level += 0.1 * (0.4 * rows[-1][2] + load - level)
    roles = {"data.states": ["y"], "data.actions": ["u"], "model.statespace.units": 0}
    goal = {"reward.track": {"y": "sp"}, "reward.expression": "-0.01 * u"}
    page = rollcast.learn(pl.DataFrame(rows, ["y", "sp", "u"], orient="row"), roles | goal).report
    assert "Keep the present control for now" in page and "could safely be designed" in page


def test_a_unit_for_no_column_is_refused(tmp_path):
    with pytest.raises(rollcast.RollcastError, match=r"evaluate\.units: there is no column 'v'"):
        model_of(tmp_path / "log.csv", changes={"evaluate.units": {"v": "V"}})


@pytest.mark.parametrize(
    ("lines", "names", "units"),
    [
        (["t,x (degC),u [l/min]"], ["x (degC)", "u [l/min]"], ["degC", "l/min"]),
        (["t,x (north),u[0]"], ["x (north)", "u[0]"], ["", ""]),
        (["t,x [C](Hourly),u"], ["x [C](Hourly)", "u"], ["C", ""]),
        (["t,x,u", "s,(bar),%"], ["x", "u"], ["bar", "%"]),
    ],
)
def test_units_come_from_the_file(tmp_path, lines, names, units):
    (path := tmp_path / "a.csv").write_text("\n".join(lines + [f"{t},{t},1" for t in range(30)]))
    rollcast.collect(settings_for([path], names[:1], names[1:], {"data.time": "t"})).save(tmp_path)
    assert [*map(Units.of(rollcast.open_rollouts(tmp_path), {}).unit, names)] == units


def test_a_long_table_gives_each_tag_its_unit(tmp_path):
    rows = [f"{t},{tag},{t % 7},{unit}" for t in range(30) for tag, unit in ("xK", "uV")]
    (path := tmp_path / "a.csv").write_text("\n".join(["time,tag,value,unit", *rows]))
    assert rollcast.collect(settings_for([path], ["x"], ["u"])).files[0].units == {
        "x": "K",
        "u": "V",
    }


def test_events_are_found_at_their_times(tmp_path):
    rng = np.random.default_rng(0)
    flow, level, valve = rng.normal(50, 1, (3, 1000))
    flow[100:130], level[300:360], level[500], valve[600:700] = (
        0.1 * rng.random(30),
        50.5,
        -9999,
        50,
    )
    level[800:820] = np.nan
    file = written(tmp_path / "a.csv", {"flow": flow, "level": level, "valve": valve})
    rollouts = rollcast.collect(settings_for([file], ["flow", "level"], ["valve"]))
    change = {"first_row": 50, "last_row": 50, "former_dead_time": 60}
    traits = [
        Trait("plant_changes", "a from b", change | {"gain_factor": f}, "") for f in (1.02, 2)
    ]
    plant = SimpleNamespace(faults=PlantLog.whole(rollouts).faults, traits=traits, responses=())
    zero = START.replace(tzinfo=UTC).timestamp()
    events = find_events(rollouts, LogClock(rollouts), plant)
    assert len(events) == 6
    assert {(e.kind, e.column, (e.start - zero) / 60, e.seconds / 60) for e in events} == {
        ("plant changed", "", 50, 1),
        ("stop", "", 100, 30),
        ("bad reading", "level", 300, 60),
        ("bad reading", "level", 500, 1),
        ("manual", "valve", 600, 100),
        ("no readings", "", 800, 20),
    }


def test_the_axis_keeps_the_wall_clock_and_cuts_out_a_long_gap(tmp_path):
    columns = {"x": np.sin(np.arange(300)), "u": np.cos(np.arange(300))}
    months = datetime(2025, 1, 10, 7, 30), datetime(2025, 7, 10, 7, 30)
    files = [written(tmp_path / f"{start:%m}.csv", columns, start) for start in months]
    changes = {"data.time_zone": "Europe/Berlin", "data.resample_s": 120}
    rollcast.collect(settings_for(files, ["x"], ["u"], changes)).save(tmp_path)
    clock = LogClock(rollcast.open_rollouts(tmp_path))
    axis, hours = TimeAxis(clock, clock.times), ["10:00", "12:00"]
    assert clock.at(clock.times[-1]) == "10 Jul 2025, 12:26"
    assert [*axis.ticks.values()] == ["08:00\n10 Jan", *hours, "08:00\n10 Jul", *hours]
    assert axis.places[-1] == pytest.approx(10 * 3600, rel=0.05)


def test_runs_with_clocks_of_their_own_are_laid_end_to_end(tmp_path):
    rows = [f"{run},{2 * t},{t},1" for run in (1, 2) for t in range(11)]
    (path := tmp_path / "a.csv").write_text("\n".join(["episode,time,x,u", *rows]))
    clock = LogClock(rollcast.collect(settings_for([path], ["x"], ["u"])))
    assert not clock.is_dated and clock.times.tolist() == list(range(0, 40, 2))


@pytest.mark.parametrize(
    ("rows", "period", "text"),
    [(3, 0.01, "30 ms"), (0, 5, "0 s"), (1, 60, "1 min"), (25, 10, "4.2 min"), (1, None, "1 row")],
)
def test_durations_are_in_round_units(rows, period, text):
    assert duration(rows, period) == text


@given(st.integers(1, 20_000), st.integers(0, 99))
def test_a_long_trend_loses_no_peak(count, seed):
    values = np.random.default_rng(seed).standard_cauchy(count)
    drawn = envelope(np.arange(count, dtype=float), 1.0, values)[1]
    assert (drawn.min(), drawn.max()) == (values.min(), values.max()) and len(drawn) < 2000


def test_a_response_is_drawn_until_it_has_settled():
    curve = 1 - np.exp(-np.arange(2000) / 100)
    known = {"curve": curve, "margin": 0 * curve, "settling_time": Estimate(391, 0, 0)}
    drawn = sketch(Response("x", "u", **known), period=6)
    assert drawn.ticks[-1] == (100, "60 min") and drawn.end == pytest.approx(curve[600])


def test_only_a_sure_saving_is_claimed_but_any_expected_cost():
    figures = [
        Figure("error", "a", 1.0, Estimate(0.8, 0.5, 1.1)),
        Figure("cost", "'fuel gas'", 200.0, Estimate(199, 198.4, 199.6)),
        Figure("benefit", "output", 10.0, Estimate(9, 7, 11)),
        Figure("beyond", "a <= 5", 0.0, Estimate(0.01, 0, 0.03)),
        *(Figure("travel", name, 1.0, Estimate(1 + i / 10, 0, 9)) for i, name in enumerate("tuvw")),
    ]
    savings, costs = savings_and_costs(figures, Units({"a": "m", "fuel gas": "kg/h"}, 1.0))
    detail = "From 200 to 199 kg/h on average. Likely range: 0.2% to 0.8% less."
    assert [saving[:2] for saving in savings] == [("0.5% less fuel gas", detail)]
    assert [cost.headline for cost in costs] == [
        "10% less output",
        "a above 5 m for 1% of the time",
        "10% to 30% more travel",
    ]


@given(st.text(st.sampled_from("a '\"\\ü"), min_size=1).filter(lambda name: name.strip()))
def test_a_term_of_the_reward_is_named_as_its_column(name):
    (term,) = terms_of(f"-2 * {name!r}")
    assert Units({name: "kW"}, None).unit(term) == "kW"


def test_an_integrator_is_told_by_its_slope():
    response = Response("level", "pump", sign=-1, ramp_rate=Estimate(-0.01, -0.011, -0.009))
    told = Units({"level": "m", "pump": "Hz"}, 30).ramp(response)
    assert told == "0.02 m per Hz each minute (0.018 to 0.022)"


def test_the_ends_of_a_narrow_interval_are_told_apart():
    assert span(2.0006, 2.0041) == "2.001 to 2.004" and span(1234.5, 2345.6) == "1,230 to 2,350"


def test_a_learned_policy_is_judged_by_the_terms_of_its_reward(tmp_path):
    """The process model's window is longer than the policy's."""
    rng, temp = np.random.default_rng(0), np.full(700, 15.0)
    heat = rng.uniform(0, 10, 35).repeat(20)
    for row in range(6, 699):
        temp[row + 1] = 0.8 * temp[row] + 0.2 * (10 + heat[row - 6])
    file = written(tmp_path / "a.csv", {"temp": rng.normal(temp, 0.05), "heat": heat})
    roles = {"data.files": [str(file)], "data.states": ["temp"], "data.actions": ["heat"]}
    model = {"model.kind": "statespace", "model.statespace.units": 0, "history": 2}
    goal = {"reward.expression": "-abs(temp - 15) - (heat - prev(heat)) ** 2 / 2"}
    chosen = tiny({"env.id": None} | roles | model | goal)
    fit = rollcast.fit_model(chosen, rollouts := rollcast.collect(chosen))
    policy = rollcast.fit_policy(chosen, rollouts, model := fit.model()).actor
    found = rollcast.evaluate(chosen, rollouts, model, policy, judge=fit.judge())
    assert model.history > 2 and "Control of temp" in first_screen(found, tmp_path)
    logged = {figure.name: figure.logged for figure in found.study.figures}
    run = found.verdict.counterfactual.logged
    expected = -logged["abs(temp - 15)"] - logged["(heat - prev(heat)) ** 2"] / 2
    assert run.reward[run.is_running].mean() == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize(
    ("stamp", "shown", "zone"),
    [
        ("2026-10-24T18:{:02}:00+05:30", "18:00", "UTC+05:30"),
        ("24.10.2026 18:{:02}:00 PDT", "18:00", "UTC-07:00"),
        ("2026-10-24T18:{:02}:00Z", "18:00", "UTC"),
        ("2026-10-24 18:{:02}:00", "18:00", "None"),
        ("17928648{:02}", "18:00:00", "UTC"),
    ],
)
def test_dates_are_shown_as_the_file_writes_them(tmp_path, is_long, stamp, shown, zone):
    row = "{0},x,{1}\n{0},u,{1}" if is_long else "{0},{1},{1}"
    lines = [row.format(stamp.format(t), t % 7) for t in range(30)]
    header = "time,tag,value" if is_long else "time,x,u"
    (path := tmp_path / "a.csv").write_text("\n".join([header, *lines]))
    rollcast.collect(settings_for([path], ["x"], ["u"])).save(tmp_path)
    clock = LogClock(rollcast.open_rollouts(tmp_path))
    assert (clock.at(clock.times[0]), str(clock.zone)) == (f"24 Oct 2026, {shown}", zone)
