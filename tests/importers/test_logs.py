import csv
import gzip
import io
import sys
import time
from contextlib import suppress
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import settings as limited
from hypothesis import strategies as st

import rollcast
from rollcast.data.splits import Split
from rollcast.settings.reader import check_settings, parse_assignments, parse_yaml
from rollcast.settings.writer import render
from support import files_in, settings


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def load(*contents, **data):
        """Lines are parted by " / ". The state is x unless `data` names others."""
        folder = tmp_path_factory.mktemp("logs")
        for name, content in zip("abc", contents, strict=False):
            if isinstance(content, str):
                content = (content.replace(" / ", "\n") + "\n").encode()
            (folder / f"{name}.csv").write_bytes(content)
        tests = [str(folder / name) for name in data.pop("test_files", ())]
        data = {"files": [str(folder)], "test_files": tests, "states": ["x"]} | data
        return rollcast.collect(settings({"env.id": None, "policy.kind": "none", "data": data}))

    return load


def steps(rollouts):
    """(state, actions..., next state) of each transition."""
    rows = [rollouts.observation[:, :1], rollouts.action, rollouts.next_observation[:, :1]]
    return list(map(tuple, np.hstack(rows).tolist()))


def test_roles_give_the_spec_and_the_order_of_columns(load):
    text = "w,u,x,r,t_min / 7,1,10,1,0 / 8,3,20,2,2 / 9,5,30,4,4"
    rollouts = load(text, actions=["u"], outside=["w"], reward="r", test_share=0)
    assert rollouts.observation.tolist() == [[10, 7], [20, 8]]
    assert (rollouts.reward.tolist(), rollouts.summary()["mean_return"]) == ([1, 2], 7)
    spec = rollouts.spec
    assert (spec.states, spec.outside, spec.period_s) == (("x",), ("w",), 120)
    assert (spec.actions[0].low, spec.actions[0].high) == (1, 3)


def test_a_log_needs_neither_actions_nor_rewards(load, tmp_path):
    load("x / 1 / 2 / 3", period_s=4).save(tmp_path)
    rollouts = rollcast.open_rollouts(tmp_path)
    assert steps(rollouts) == [(1, 2), (2, 3)]
    assert (rollouts.spec.has_reward, rollouts.spec.period_s) == (False, 4)


def test_an_action_may_show_in_its_own_row(load):
    text = "x,u,reward,terminal / 1,,,0 / 2,5,7,0 / 3,6,8,1"
    rollouts = load(text, actions=["u"], acts_on="own_row")
    assert steps(rollouts) == [(1, 5, 2), (2, 6, 3)]
    assert (rollouts.reward.tolist(), rollouts.terminated.tolist()) == ([7, 8], [False, True])


def test_gaps_and_missing_readings_split_with_a_count(load, notes):
    text = "t,x,u / 0,1,0 / 1,2,0 / 5,3,0 / 6,4,0 / 7,-999,0 / 8,6,0 / 9,7,Bad / 10,8,0 / 11,9,"
    rollouts = load(text, actions=["u"], missing=[-999, "bad"])
    assert steps(rollouts) == [(1, 0, 2), (3, 0, 4), (6, 0, 7), (8, 0, 9)]
    assert rollouts.episode.tolist() == [0, 1, 2, 3] and rollouts.truncated.all()
    assert "1 gap in time, first before line 4" in notes.text
    assert "2 rows with a missing reading, first on line 6 in 'x'" in notes.text


def test_a_code_may_belong_to_one_column(load):
    text = "x,u / 1,0 / 2,0 / 0,0 / 4,0"
    assert steps(load(text, actions=["u"], missing_in={"x": [0]})) == [(1, 0, 2)]


def test_only_short_holes_are_filled_and_only_when_asked(load):
    text = "t,x / 0,1 / 1, / 2,3 / 4,4 / 5, / 6, / 7,5 / 8,6"
    assert steps(load(text)) == [(5, 6)]
    assert steps(load(text, fill_rows=1)) == [(1, 1), (1, 3), (3, 3), (3, 4), (5, 6)]


def test_resampling_reads_states_averages_actions_and_sums_rewards(load):
    text = "t,x,u,reward / 0,1,2,1 / 1,9,4,1 / 1.98,2,6,1 / 3,9,8,2 / 4,3,0,0 / 5,9,0,0"
    rollouts = load(text, actions=["u"], resample_s=2)
    assert steps(rollouts) == [(1, 3, 2), (2, 7, 3)]
    assert (rollouts.reward.tolist(), rollouts.spec.period_s) == ([2, 3], 2)


def test_words_get_one_number_in_all_files(load, notes):
    first, second = "x,p,m / 1,ON,heat / 2,off,idle / 3,on,idle", "x,p,m / 4,on,cool / 5,on,cool"
    rollouts = load(first, second, discrete=["p", "m"])
    assert rollouts.action.tolist() == [[1, 1], [0, 2], [1, 0]]
    assert [action.levels for action in rollouts.spec.actions] == [(0, 1), (0, 1, 2)]
    assert "'cool' is 0, 'heat' is 1, 'idle' is 2" in notes.text
    chosen = load(first, discrete=["m"], levels={"m": ["idle", "heat"]})
    assert chosen.action.tolist() == [[1], [0]]


def test_a_valve_with_three_values_stays_continuous(load):
    assert not load("x,u / 1,15 / 2,35 / 3,60 / 4,15", actions=["u"]).spec.is_discrete


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_one_flag_on_the_sixth_transition_gives_episodes_of_six_and_four(load, flag):
    rows = " / ".join(f"{i},{i + 1},{i == 5}" for i in range(10))
    rollouts = load(f"x,next_x,end / {rows}", **{flag: "end"})
    assert np.bincount(rollouts.episode).tolist() == [6, 4]
    assert rollouts.terminated.tolist() == [flag == "terminated" and i == 5 for i in range(10)]
    assert rollouts.truncated[-1]


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("run,t,x / a,0,1 / b,0,3 / a,1,2 / b,1,4", {"episode": "run"}),
        ("episode,x / 7,1 / 7,2 / 8,3 / 8,4", {}),
        ("t,x / 0,1 / 1,2 / 0,3 / 1,4", {"repeated_times": "split"}),
        ("t,x,truncated / 0,1,0 / 1,2,1 / 0,3,0 / 1,4,1", {}),
    ],
)
def test_runs_stay_apart(load, text, data):
    assert steps(load(text, **data)) == [(1, 2), (3, 4)]


def test_dated_files_follow_the_calendar_and_test_files_come_last(load):
    days = [f"t,x / 2024-03-0{d} 08:00,{d} / 2024-03-0{d} 09:00,0" for d in (5, 1, 3)]
    assert load(*days).observation[:, 0].tolist() == [1, 3, 5]
    rollouts = load(*days, test_files=["b.csv"])
    assert rollouts.observation[:, 0].tolist() == [3, 5, 1]
    assert (rollouts.split == Split.TEST).tolist() == [False, False, True]
    with pytest.raises(rollcast.RollcastError, match=r"period of 2 s.*data\.resample_s"):
        load("t,x / 0,1 / 1,2", "t,x / 0,1 / 2,2")


def test_early_gaps_do_not_move_the_test_part(load):
    rows = " / ".join(",1" if i < 40 and i % 3 == 2 else "1,1" for i in range(400))
    assert (load(f"x,y / {rows}").split == Split.TEST).mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(
    ("text", "data", "period"),
    [
        ("Date,Time,x / 31.12.2023,23:59:30,1 / 01.01.2024,00:00:00,2", {}, 30),
        ("clock,x / 23:59,1 / 00:01,2", {}, 120),
        ("t x / 2024-01-01 10:00:00 1 / 2024-01-01 10:00:05 2", {"time": "t"}, 5),
        ("# t x / 0 1 / 3 2", {}, 3),
        ("t,x / ms,K / 0,1 / 500,2", {}, 0.5),
        ("t,x / 45000.0104166667,1 / 45000.0208333333,2", {}, 900),
        (
            "t,x / 20240131 2300,1 / 20240201 0000,2",
            {"time": "t", "time_format": "%Y%m%d %H%M"},
            3600,
        ),
        ("t,x / 01/02/2024,1 / 02/02/2024,2", {"day_first": True}, 86400),
        ("t,x / 2024-03-31 01:30,1 / 2024-03-31 03:00,2", {"time_zone": "Europe/Rome"}, 1800),
        ("t,x / 1,2024-01-01 10:00,1 / 2,2024-01-01 10:01,2", {}, 60),
        ("t,x / 0,1 / t,x / # restarted / 2,2", {}, 2),
        ("T,x / 21.5,1 / 21.4,2", {}, None),
        ("t,x / 202401312345,1 / 202402010000,2", {}, 900),
        ("t,x / 20240131,1 / 20240201,2", {}, 86400),
    ],
)
def test_the_period_is_found(load, text, data, period):
    rollouts = load(text, **data)
    assert (steps(rollouts), rollouts.spec.period_s) == ([(1, 2)], period)


@pytest.mark.parametrize(
    ("text", "data", "values"),
    [
        ("x;y / 1.234,5;0 / 1.300;0", {}, (1234.5, 1300)),
        ('x,y / "1,234.5",0 / \u22122,0', {}, (1234.5, -2)),
        ("x\ty / 1,250\t0 / 2,500\t0", {"decimal": "comma"}, (1.25, 2.5)),
        ("x\ty / 1,250\t0 / 2,500\t0", {"decimal": "point"}, (1250, 2500)),
        ("x / 1,5 / 2,5", {}, (1.5, 2.5)),
        ("x,y / 1,8,0.5 / 2,9,0.5", {"extra_fields": "first"}, (8, 9)),
        ("x,y / 1,8,0.5 / 2,9,0.5", {"extra_fields": "last"}, (1, 2)),
        ('"x","y" / "1",8,0.5 / "2",9,0.5', {}, (8, 9)),
        ("101,102 / 5,6 / 7,8", {"states": [102]}, (6, 8)),
        ("5,6 / 7,8", {"states": ["column_2"], "time": ""}, (6, 8)),
        ("x,x / 1,2 / 3,4", {"states": ["x_2"]}, (2, 4)),
        ("x,y / 9,9 / 1,0 / 2,0", {"first_line": 3}, (1, 2)),
        ("Room Temp,y / 1,0 / 2,0", {"states": ["room_temp"]}, (1, 2)),
    ],
)
def test_cells_are_read(load, text, data, values):
    assert steps(load(text, **data)) == [values]


@pytest.mark.parametrize(
    ("content", "data", "message"),
    [
        (b"", {}, "is empty"),
        (b" \n\n", {}, "is empty"),
        ("x,y", {}, "no rows of numbers"),
        (b"t,x,y\n0,1,2\n1,2,3\n2,", {}, "cut off: its last line, 4"),
        (bytes(range(256)) * 9, {}, "binary data"),
        (b"t,x\n0,1\n1,2\n\0\0\0\0\0\0\0\0", {}, "zero bytes that a crash left"),
        (gzip.compress(b"t,x\n0,1\n1,2\n", mtime=0)[:-9], {}, "cut off"),
        (b"x\n1\n\xe9\n", {"encoding": "utf-8"}, "not text in utf-8.*data.encoding"),
        (b"\x80\x04\x95", {}, "pickle"),
        (b"PAR1\x15\x00\x15", {}, "cannot be read as Parquet"),
        (b"PK\x03\x04\x14", {}, "cut off"),
        ("x\n1\n2\n".encode("utf-16")[:-1], {}, "cut off"),
        ("temp,y / 1,2 / 3,4", {"states": ["tmep"]}, "no column 'tmep'.*Did you mean 'temp'"),
        ("x,y / 1,2 / 3,4", {"states": []}, "no column is named as a state"),
        ("x,y / 1,2 /  / oops,4 / 5,6", {}, "line 4, column 'x': 'oops' is not a number"),
        ("t,x / 0,oops / 1,4 / 2,6 / 3,6", {}, "line 2, column 'x': 'oops' is not a number"),
        ("x,y / 1,2 / 1e99,4", {}, "line 3, column 'x'.*infinite"),
        ("x,y / 1,2 / 9.9e37,4", {}, "line 3, column 'x'.*overload.*data.missing"),
        ("x;y / 998;0 / 1.001;0", {}, "decimals or thousands.*data.decimal"),
        ("x;y / 998;0 / 1,001;0", {}, "decimals or thousands.*data.decimal"),
        ("t x y / 0 1 2 / 1   2 / 2 1 2 / 3 1 2", {}, "line 3 has 2 of the usual 3.*NaN"),
        (
            " / ".join(["t,x", *(f"{t % 10 + t // 10 / 2},{t}" for t in range(20))]),
            {},
            "line 12.*starts again.*data.repeated_times",
        ),
        ("x;y / 1,5;2,5 / 2.5;4", {}, "line 3.*data.decimal"),
        ("x\ty / 1,250\t0 / 2,500\t0", {}, "decimals or thousands.*data.decimal"),
        ("x,y / 1.5,2.5 / 1,5,2.5 / 3.5,4.5", {}, "line 3.*split a number.*data.extra_fields"),
        ("x,y / 7,5,2,5 / 3,5,4,5", {}, "split a number"),
        ("x,y / 1,8,0.5 / 2,9,0.5", {}, "starts with a count.*data.extra_fields"),
        ('x,y / 1,"a / 2,b / 3,c" / 4,d / 5,e / 6,f', {}, "line 2: a quote is never closed"),
        ("t,x / 01/02/2024,1 / 02/02/2024,2", {}, "day or the month first.*data.day_first"),
        ("t,x / 2024-01-01,1 / 2024-13-45,2", {}, "line 3, column 't'.*not a time"),
        ("t,x / 2024-01-01 10:00Z,1 / 2024-01-01 11:00,2", {}, "line 3.*no time zone"),
        ("t,x / 2024-03-31 02:30,1 / 2024-04-01,2", {"time_zone": "Europe/Rome"}, "skip"),
        ("t,x / 0,1 / 1,2 / 1,3", {}, "line 4.*repeats the time of line 3.*data.episode"),
        ("t,x / 0,1 / 1,2", {"period_s": 60}, "1 s apart, but data.period_s is 60"),
        ("x,y / 1,2 / 3,4", {"resample_s": 2}, "needs data.time or data.period_s"),
        ("t,x / 0, / 1, / 2,", {}, "'x' has no readings"),
        ("x,m / 1,a / 2,b", {"discrete": ["m"], "levels": {"m": ["a"]}}, "line 3.*data.levels"),
        ("x,y / 1,2 / 3,4", {"test_columns": {"z": "y"}}, "'z' has no role"),
    ],
)
def test_a_bad_file_is_explained(load, content, data, message):
    with pytest.raises(rollcast.RollcastError, match=rf"(?=.*a\.csv).*{message}"):
        load(content, **data)


@pytest.mark.parametrize(
    ("cell", "count", "message"), [(b"7", 30_000_000, "line of more"), (b"7,", 10_001, "10,000")]
)
def test_limits_refuse_quickly(load, cell, count, message):
    started = time.process_time()
    with pytest.raises(rollcast.RollcastError, match=message):
        load(cell * count)
    assert time.process_time() - started < 2


def test_a_workbook_without_the_extra_says_how_to_install_it(load, monkeypatch):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        book.add_worksheet().write_column(0, 0, ["x", 1e-12, "n/a", 2e-12, 3e-12])
    assert steps(load(content.getvalue())) == [(np.float32(2e-12), np.float32(3e-12))]
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with pytest.raises(rollcast.RollcastError, match=r'install "\.\[excel\]"'):
        load(content.getvalue())


def test_text_in_a_workbook_follows_its_decimal_mark(load):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        book.add_worksheet().write_column(0, 0, ["x", "1.234,5", "1.300", 1.25])
    assert steps(load(content.getvalue())) == [(1234.5, 1300), (1300, 1.25)]


def test_parquet_may_hold_durations_and_columns_that_are_no_readings(load):
    elapsed = [timedelta(0), timedelta(minutes=2)]
    frame = pl.DataFrame({"time": elapsed, "^x$": [1, 2], "image": [[0], [1]]})
    frame.write_parquet(content := io.BytesIO())
    rollouts = load(content.getvalue(), states=["^x$"])
    assert (steps(rollouts), rollouts.spec.period_s) == ([(1, 2)], 120)


def test_a_log_saved_again_gives_the_same_store(load, tmp_path):
    load("t,x / 0,1.5 / 1,2.5").save(tmp_path / "clean")
    load("Plant\r\nX;t\r\n2,5;1\r\n1,5;0\r\n".encode("utf-16")).save(tmp_path / "again")
    assert files_in(tmp_path / "clean") == files_in(tmp_path / "again")


def test_a_stray_byte_far_down_spoils_only_its_own_cell(load):
    text = "Größe,note\n".encode() + b"1,ok\n" * 20_000 + b"2,caf\xe9\n"
    assert steps(load(text, states=["Größe"]))[-1] == (1, 2)


@pytest.mark.parametrize("rows", [2, 2000])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "cp1252") for name in ("°C", "€/kWh m³/h ±½", "Größe")),
        *(
            (name, encoding)
            for name in ("x", "€/kWh m³/h ±½", "温度", "Давление")
            for encoding in ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
    ],
)
def test_every_listed_encoding_is_recognised(load, name, encoding, rows):
    text = f"{name};y\n" + "".join(f"{i};0.5\n" for i in range(rows))
    assert steps(load(text.encode(encoding), states=[name]))[-1] == (rows - 2, rows - 1)


def test_latin_1_may_first_show_far_down(load):
    text = "x,m\n" + "1,aus\n" * 60_000 + "2,kühl\n3,aus\n"
    rollouts = load(text.encode("cp1252"), discrete=["m"], levels={"m": ["aus", "kühl"]})
    assert steps(rollouts)[-1] == (2, 1, 3)


NAMES = st.sampled_from(["1", "1e3", "true", "null", "a, b", "# c", 'd"e', "=1+1", "*", "f.g: h"])


@given(st.lists(NAMES | st.text(min_size=1, max_size=4), min_size=2, max_size=2, unique=True))
def test_any_column_name_survives_params_yaml(names):
    data = {"time": names[1], "states": names, "test_columns": {names[0]: names[1]}}
    written = render(check_settings({"data": data | {"levels": {names[0]: names}}}))
    again = check_settings(parse_yaml(written, "params.yaml")).data
    assert (again.time, list(again.states), again.test_columns) == tuple(data.values())


def test_set_takes_marks_and_formats_as_typed():
    values = parse_assignments(["data.separator=,", "data.time_format=%d.%m.", "data.time=a #1"])
    assert values["data"] == {"separator": ",", "time_format": "%d.%m.", "time": "a #1"}


@limited(max_examples=80)
@given(
    st.lists(st.tuples(*[st.floats(-(2.0**99), 2.0**99, width=32)] * 2), min_size=2),
    NAMES,
    st.sampled_from(",;\t|"),
    st.sampled_from(["point", "comma"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-16", "latin-1"]),
)
def test_whatever_a_csv_writer_writes_comes_back(
    load, rows, name, mark, decimal, quoting, encoding
):
    writer = csv.writer(text := io.StringIO(), delimiter=mark, quoting=quoting)
    point = "," if decimal == "comma" else "."
    writer.writerows([(name, "°C"), *([repr(v).replace(".", point) for v in row] for row in rows)])
    roles = {"states": [name, "°C"], "unscreened": [name, "°C"]}
    rollouts = load(text.getvalue().encode(encoding), **roles, decimal=decimal)
    assert list(map(tuple, rollouts.observation.tolist())) == rows[:-1]


@limited(max_examples=50)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=30), st.randoms())
def test_a_transition_joins_just_the_neighbours_that_were_both_read(load, fates, random):
    rows = [(True, True)] * 2 + fates
    lines = [f"{t},{t if is_read else ''}" for t, (exists, is_read) in enumerate(rows) if exists]
    random.shuffle(lines)
    expected = [(t, t + 1) for t in range(len(rows) - 1) if all(rows[t] + rows[t + 1])]
    assert steps(load(" / ".join(["t,x", *lines]), time="t", period_s=1)) == expected


PIECES = [*',,;\t "\n\n\r#-.:/', "1", "2.5", "x", "t", "nan", "on", "2024-01-02", "10:30", "é"]


@limited(max_examples=300)
@given(st.sampled_from(["", "t,x\n", "x;t\n1;2\n"]), st.lists(st.sampled_from(PIECES)))
def test_any_text_is_read_or_refused_plainly(load, start, pieces):
    with suppress(rollcast.RollcastError):
        assert np.isfinite(load((start + "".join(pieces)).encode()).observation).all()


@pytest.mark.parametrize(
    ("times", "period"),
    [
        ([f"{45365 + minute / 1440:.5f}" for minute in range(60)], 60),
        ([f"24-03-{14 + hour // 24} {hour % 24}:00" for hour in range(60)], 3600),
    ],
)
def test_rounded_days_and_two_digit_years_give_one_episode(load, times, period):
    rollouts = load(" / ".join(["t,x", *(f"{time},1" for time in times)]))
    assert (len(rollouts), rollouts.spec.period_s) == (59, period)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("x,y,z / 1,2,3 / 2,3 / 3,4,5 / 4,5,6", "line 3 has 2 of the usual 3 fields"),
        ("x,y / 123456789.0,0 / 123456789.5,0", "'x' varies by 0.5 near 1.23e+08"),
        ("x;y / 20.250;0,5 / 20.500;1,5", "'20.500' stands for thousands"),
    ],
)
def test_a_doubtful_reading_is_pointed_out(load, notes, text, note):
    load(text)
    assert note in notes.text


def test_resampling_never_moves_a_late_reading_to_the_start_of_its_step(load):
    rows = (f"{t},{'' if 10 <= t < 19 else t}" for t in range(41))
    assert steps(load(" / ".join(["t,x", *rows]), resample_s=10)) == [(20, 30), (30, 40)]


def test_overlapping_exports_give_each_transition_once(load, notes):
    def export(hours, offset=0):
        return " / ".join(["t,x", *(f"2024-03-01 {hour:02}:00,{hour + offset}" for hour in hours)])

    rollouts = load(export(range(3, 9)), export(range(6)), export(range(3)))
    assert steps(rollouts) == [(hour, hour + 1) for hour in range(8)]
    assert rollouts.step.tolist() == [0, 1, 0, 1, 2, 0, 1, 2]
    assert len(load(export(range(6)), export(range(6), offset=0.5))) == 10
    assert "with other readings" in notes.text
    with pytest.raises(rollcast.RollcastError, match="cannot test"):
        load(export(range(3, 9)), export(range(6)), test_files=["b.csv"])
