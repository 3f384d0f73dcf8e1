from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rollcast
from rollcast.cli.init import plan_project, with_goal, with_ranges
from rollcast.envs.processes import quadruple_tank
from rollcast.importers.files import import_files
from rollcast.settings.limits import Limit, parse_limits, split_range
from rollcast.settings.trees import nest
from support import settings

ROLES = {"data.time": "t", "data.states": ["h1", "h2"], "data.actions": ["v1", "v2"]}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    quadruple_tank().write_log(path := tmp_path_factory.mktemp("log") / "log.csv", rows=400)
    return path


def planned(log, track=("h1=h1_sp",), limits=(), changes=None):
    return plan_project(
        [log], None, with_goal(with_ranges(nest(ROLES | (changes or {}))), track, limits)
    )[0]


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("h1<=15", [("h1", 1, 15)]),
        (" 15 > h1 ", [("h1", 1, 15)]),
        ("Room temp (°C) ≥ \N{MINUS SIGN}2.5", [("Room temp (°C)", -1, -2.5)]),
        ("1e-3 =< `a<b` <= .5", [("a<b", -1, 0.001), ("a<b", 1, 0.5)]),
        ("'101' >= 3", [("101", -1, 3)]),
        ("2 <= h1 <= 3, Rank 1", [("h1", -1, 2, 1), ("h1", 1, 3, 1)]),
        ("3 >= rank 2", [("rank 2", 1, 3)]),
    ],
)
def test_limits_are_read_as_people_type_them(text, limits):
    assert parse_limits([text]) == [Limit(*limit) for limit in limits]


@given(
    st.text(st.characters(exclude_characters="`\n"), min_size=1),
    st.floats(-1e9, 1e9),
    st.booleans(),
)
def test_any_quoted_name_and_number_come_back(name, value, is_upper):
    text = f"`{name}` {'<=' if is_upper else '>='} {value!r}"
    assert parse_limits([text]) == [Limit(name, 1 if is_upper else -1, value)]


@given(st.text(st.sampled_from("h1 <>=.,e-`'"), max_size=12))
def test_any_other_text_is_a_limit_or_a_plain_error(text):
    try:
        assert parse_limits([text])
    except ValueError as error:
        assert str(error).startswith("limits ")


def test_a_setpoint_is_a_column_a_number_or_a_new_name(log, caplog):
    found = planned(log, ["h1 = h1_sp", "h2=12.5"])
    assert found.reward.track == {"h1": "h1_sp", "h2": 12.5} and found.data.setpoints == ("h1_sp",)
    assert (found.policy.kind, found.policy.mpc.method, found.policy.penalty) == ("mpc", "qp", 0)
    assert "no column" not in caplog.text
    zone = planned(log, ["h1=12..13"]).reward
    assert (zone.track, zone.zones) == ({"h1": 12.5}, {"h1": 0.5})
    assert planned(log, ["h1=wanted"]).data.setpoints == () and "no column 'wanted'" in caplog.text


@pytest.mark.parametrize(
    ("track", "limits", "changes", "message"),
    [
        (["h1"], [], {}, "write STATE=X"),
        (["h1=12,5"], [], {}, "decimal point"),
        (["h1=12 cm"], [], {}, "no unit"),
        (["h1=1", "h1=2"], [], {}, "twice"),
        (["hl=12"], [], {}, "reward.track: 'hl' is no state"),
        (["h1=h2"], [], {}, "a setpoint is no input"),
        (["h1=h1_sp"], [], {"data.outside": ["h1_sp"]}, "a setpoint is no input"),
        (["h1=12"], ["h1 <= 15,5"], {}, "decimal point"),
        (["h1=12"], ["h1 <= h2"], {}, "one state with a number"),
        (["h1=12"], ["h1 <= 10", "h1 >= 11"], {}, "no room"),
        (["h1=12"], ["v1 <= 5"], {}, "action_high"),
        (["h1=12"], ["h2 <= 15"], {"policy.kind": "pid"}, "a PID cannot keep h2 <= 15"),
        (["h1=12"], ["h1 <= 15 rank 4"], {}, "Choose 1, the highest, to 3"),
        (["h1=12"], [], {"reward.weights": {"h2": 2}}, "Name a state of reward.track"),
        (["h1=12"], [], {"reward.zones": {"h1": -2}}, "choose 0 to"),
        (["h1=13..12"], [], {}, "LOW..HIGH"),
        ([], ["h1 <= 15"], {}, "something to aim for"),
        ([], [], {"policy.kind": "pid"}, "needs a setpoint"),
        (["h1=12"], [], {"model.kind": "none", "policy.kind": "sac"}, "need a model"),
        (["h1=h1_sp"], [], {"env.id": "Pendulum-v1"}, "gives no setpoint"),
        (["h1=12"], [], {"reward.function": "custom.policy:reward"}, "reward.expression"),
    ],
)
def test_a_goal_that_cannot_work_is_refused_with_its_remedy(log, track, limits, changes, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        planned(log, track, limits, changes)


def test_a_setpoint_that_is_logged_only_when_it_changes_is_stored_whole(log, tmp_path):
    table = pl.read_csv(log)
    sparse = table.with_columns(pl.when(pl.col("h1_sp").diff().fill_null(1) != 0).then("h1_sp"))
    sparse[:250].write_csv(tmp_path / "1.csv")
    table[250:].write_csv(tmp_path / "2.csv")
    chosen = settings(ROLES | {"data.files": [f"{tmp_path}/*.csv"], "data.setpoints": ["h1_sp"]})
    import_files(chosen.data, chosen.collect).save(tmp_path / "store")
    found = rollcast.open_rollouts(tmp_path / "store").to_polars()
    expected = pl.concat([table[:249], table[250:-1]])
    for name in ("h1", "h1_sp"):
        assert found[name].to_numpy() == pytest.approx(expected[name].to_numpy())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("steam=0..100", ("steam", 0, 100)),
        ("Fan (%) = \N{MINUS SIGN}2.5 .. 1e1", ("Fan (%)", -2.5, 10)),
        ("ns=2;i=7=-3..-1", ("ns=2;i=7", -3, -1)),
        ("ns=2;i=7", ("ns=2;i=7", None, None)),
    ],
)
def test_a_range_is_read_beside_its_action(text, expected):
    assert split_range(text) == expected


@pytest.mark.parametrize(
    "ends", ["0-9", "0:9", "0 to 9", "9..0", "0...9", "0..9%", "0,5..9", "0.."]
)
def test_a_range_that_could_be_misread_is_refused(log, ends):
    with pytest.raises(rollcast.RollcastError, match=r"--action v1=.*LOW\.\.HIGH"):
        planned(log, changes={"data.actions": [f"v1={ends}", "v2"]})


def test_an_action_keeps_to_its_logged_range_unless_one_is_given(log):
    chosen, logged = planned(log, changes={"data.actions": ["v1=0..10", "v2"]}), pl.read_csv(log)
    spec = import_files(replace(chosen.data, files=(str(log),)), chosen.collect).spec
    given, kept = spec.with_limits(chosen.policy.action_low, chosen.policy.action_high).actions
    assert (given.name, given.low, given.high) == ("v1", 0, 10)
    assert (kept.low, kept.high) == pytest.approx(
        (logged["v2"][:279].min(), logged["v2"][:279].max())
    )
    assert planned(log).policy.action_low == ()
