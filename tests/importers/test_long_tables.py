"""A row for each tag and time, as historians export them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollcast
from rollcast.importers.inspection import inspect_files
from rollcast.importers.tables import blocks
from rollcast.settings.data import DataSettings

START = datetime(2025, 3, 17, 8)
ROLES = {"states": ["level"], "actions": ["pump"]}
LEVEL = [round(50 + 3 * np.sin(i) + i / 7, 2) for i in range(30)]
PUMP = [20.5 + i // 4 for i in range(30)]
BAD_ROW = 12
FULL_WIDTH_L = "\uff4c"


def history(spell, by_tag=False):
    """`spell(time, tag, value, is_bad)` gives a line. One level is bad, and then reads 0."""
    readings = [
        (START + timedelta(seconds=10 * i), tag, 0.0 if is_bad else values[i], is_bad)
        for i in range(30)
        for tag, values in (("other", [7.25] * 30), ("level", LEVEL), ("pump", PUMP))
        for is_bad in [tag == "level" and i == BAD_ROW]
    ]
    return [spell(*r) for r in (sorted(readings, key=lambda r: r[1]) if by_tag else readings)]


def influx():
    head = ["#group,false,false,true,false,false,true,true", "#default,_result,,,,,,"]
    head += ["#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string,string"]
    head += [",result,table,_start,_time,_value,_field,_measurement"]
    rows = history(
        lambda t, tag, v, bad: f",,0,{START:%FT%TZ},{t:%FT%TZ},{'' if bad else v},{tag},tank", True
    )
    return [*head, *rows[:30], "", *head, *rows[30:]]


def flagged(header, good, bad):
    return [header, *history(lambda t, tag, v, is_bad: f"{tag},{t},{v},{bad if is_bad else good}")]


VENDORS = {
    "wincc": [
        '"VarName";"TimeString";"VarValue";"Validity";"Time_ms"',
        *history(
            lambda t, tag, v, bad: (
                f'"{tag}";"{t:%d.%m.%Y %T}";{str(v).replace(".", ",")};{1 - bad};45733333334,9507'
            )
        ),
        '"$RT_OFF$";"17.03.2025 08:04:54";0;2;45733350626,3893',
        '"$RT_COUNT$";92;;;;',
    ],
    "pi": [
        "Tag,Timestamp,Value,Questionable,Substituted",
        *history(
            lambda t, tag, v, bad: (
                f"{tag},{t:%d-%b-%y %T},{'I/O Timeout' if bad else v},False,{t.second == 0}"
            ),
            by_tag=True,
        ),
    ],
    "pi without a header": history(
        lambda t, tag, v, bad: f"{tag},{t:%d-%b-%Y %T},{'Over Range' if bad else v}"
    ),
    "wonderware": [
        "DateTime,TagName,Value,vValue,Quality,QualityDetail,OPCQuality",
        *history(
            lambda t, tag, v, bad: (
                f"{t:%F %T}.0000000,{tag},{v},{v},{133 if t == START else int(bad)},"
                f"{44 if t == START else 192},{24 if bad else 192 + 24 * (t.second == 30)}"
            )
        ),
    ],
    "ignition": [
        "path,value,quality,timestamp",
        *history(lambda t, tag, v, bad: f"{tag},{v},{'Bad_Stale' if bad else 'Good'},{t}"),
    ],
    "ignition's database": [
        "tagpath,intvalue,floatvalue,stringvalue,dataintegrity,t_stamp",
        *history(
            lambda t, tag, v, bad: (
                f"{tag},{'7,' if tag == 'other' else f',{v}'},,{0 if bad else 192},"
                f"{t.replace(tzinfo=UTC).timestamp() * 1000:.0f}"
            )
        ),
    ],
    "factorytalk": [
        ";Date,Time,Millitm,Tagname,Value,Status,Marker",
        *history(lambda t, tag, v, bad: f"{t:%m/%d/%Y,%T},0,{tag},{v},{'E' * bad},"),
    ],
    "influx": influx(),
    "honeywell": flagged("TagName,TimeStamp,Value,Confidence", 100, -1),
    "wincc 7": flagged("Varname,Timestamp,RealValue,Quality", 128, 76),
    "opc ua": flagged("Item,Timestamp,Value,StatusCode", '"Raw, Good"', '"Raw, Bad"'),
    "opc ua's codes": flagged("Item,Timestamp,Value,StatusCode", "0x00000000", "0x80050000"),
    "french": flagged("Variable,Horodatage,Valeur,Qualité", "Bonne", "Mauvaise"),
    "a laboratory": flagged("parameter,datetime,result,flag", "", "M"),
    "a flag of any name": flagged("name,when,reading,how", "OK", "Invalid"),
    "a flag that is set when bad": flagged("Name,Timestamp,Value,IsBad", False, True),
    "thingsboard": [
        "key,ts,long_v,dbl_v",
        *history(lambda t, tag, v, bad: f"{tag},{t:%s}000,,{'' if bad else v}"),
    ],
    "annotations": [
        "Time,Tag,Value,Annotation",
        *history(lambda t, tag, v, bad: f"{t},{tag},{'Bad Input' if bad else v},"),
        f"{START},level,checked by hand,",
        f'{START + timedelta(seconds=5)},pump,,"cleaned, then restarted"',
        f"{START},,,shift begins",
    ],
    "two rows of names, and full-width letters": [
        "Details,,Values,",
        "DateTime,TagName,Value,Quality",
        *history(
            lambda t, tag, v, bad: (
                f"{t},{tag.replace('l', FULL_WIDTH_L, t == START)},{v},{'Bad' if bad else 'Good'}"
            )
        ),
    ],
    "any names": [
        "Größe\tEinheit\tZeit\tZahl",
        *history(lambda t, tag, v, bad: f"{tag}\tm\t{(t - START).seconds}\t{'' if bad else v}"),
    ],
}


UNNAMED = {"pi without a header", "any names", "thingsboard"}


def steps(rollouts):
    rows = [rollouts.observation, rollouts.action, rollouts.next_observation[:, :1]]
    return list(map(tuple, np.hstack(rows).tolist()))


@pytest.mark.parametrize("block", [2**24, 301])
@pytest.mark.parametrize("vendor", VENDORS)
def test_every_export_gives_the_same_transitions(read, vendor, block, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block)
    rollouts = read(VENDORS[vendor], **ROLES)
    rows = [i for i in range(29) if i not in (BAD_ROW - 1, BAD_ROW)]
    expected = np.float32([(LEVEL[i], PUMP[i], LEVEL[i + 1]) for i in rows])
    np.testing.assert_array_equal(steps(rollouts), expected)
    assert (rollouts.source["rows"], rollouts.source["episodes"]) == (30, 2)
    assert rollouts.spec.period_s == 10


@pytest.mark.parametrize("vendor", sorted(VENDORS.keys() - UNNAMED))
def test_inspect_lists_the_tags_without_roles(vendor, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(VENDORS[vendor]) + "\n")
    facts = inspect_files(DataSettings(files=(str(tmp_path),)))
    columns = {column["name"]: column for column in facts["columns"]}
    assert (facts["rows"], set(columns)) == (30, {"level", "pump", "other"})
    assert columns["level"]["missing"] == 1
    assert columns["level"]["mean"] == pytest.approx((sum(LEVEL) - LEVEL[BAD_ROW]) / 29)


def test_a_bad_reading_is_named_by_its_line_and_flags_may_be_overruled(read, notes):
    read(VENDORS["wincc"], **ROLES)
    assert "'Validity' of 0 marks 1 reading (first on line 39) as bad" in notes.text
    assert len(read(VENDORS["wincc"], **ROLES, missing_in={"Validity": []})) == 29
    lines = ["t,tag,value,sign", *(f"{t},x,{t},{'ab'[t == 2]}" for t in range(5))]
    assert steps(read(lines, states=["x"], missing_in={"sign": ["b"]})) == [(0, 1), (3, 4)]


def test_a_flag_that_is_mostly_bad_is_still_bad(read):
    lines = ["t,tag,value,quality", *(f"{t},x,{t},{192 if t < 2 else 0}" for t in range(9))]
    assert steps(read(lines, states=["x"])) == [(0, 1)]


def test_an_unknown_column_of_codes_and_rows_without_a_tag_are_pointed_out(read, notes):
    lines = ["t,tag,value,k", *(f"{t},x,{t},{int(t == 2)}" for t in range(5)), "5,,5,0"]
    assert len(read(lines, states=["x"])) == 4
    assert "'x' comes with several 'k'" in notes.text
    assert "rows without a tag, such as line 7" in notes.text


def wide(header, spell):
    return [header, *(spell(t, 0 if t == 2 else t, t == 2) for t in range(5))]


@pytest.mark.parametrize(
    "lines",
    [
        wide("t,x,Quality", lambda t, x, bad: f"{t},{x},{'Bad' if bad else 'Good'}"),
        wide("t,x,Quality", lambda t, x, bad: f"{t},{x},{'Comm Failure' if bad else 'Good'}"),
        wide("t,Status,x", lambda t, x, bad: f"{t},{'{fault}' if bad else '{ok}'},{x}"),
        wide("t,x,Quality,u,Quality", lambda t, x, bad: f"{t},{x},{192 - 192 * bad},1,192"),
        wide("t,u,x,u quality,x quality", lambda t, x, bad: f"{t},1,{x},Bad,{192 - 192 * bad}"),
        wide("t,x,Sts_00,u,Sts_01", lambda t, x, bad: f"{t},{x},{'E' * bad},1,"),
    ],
)
@pytest.mark.parametrize("joined", [{}, {"on_change": []}])
def test_a_wide_table_may_have_flags_too(read, lines, joined):
    assert steps(read(lines, states=["x"], **joined)) == [(0, 1), (3, 4)]
    none = {name: [] for name in lines[0].split(",") if name not in ("t", "x", "u", "u quality")}
    assert len(read(lines, states=["x"], missing_in=none, **joined)) == 4


@pytest.mark.parametrize(
    ("name", "usual", "other"),
    [("status", "ok", "fault"), ("air quality", "Good", "Moderate"), ("Q", 190, 192)],
)
def test_a_signal_that_is_named_like_a_flag_marks_nothing(read, name, usual, other):
    lines = wide(f"t,x,{name}", lambda t, x, bad: f"{t},{x},{other if bad else usual}")
    assert len(read(lines, states=["x"])) == 4


def test_a_later_tag_may_bring_the_decimal_comma_or_be_the_wanted_one(read):
    lines = ["Zeit;Was;Zahl", *(f"{t};switch;on" for t in range(1500))]
    lines += [f"{t};x;{t},5" for t in range(3)]
    assert steps(read(lines, states=["x"])) == [(0.5, 1.5), (1.5, 2.5)]


def test_words_are_levels_and_status_words_are_not(read):
    modes = ["off", "off", "off", "heat", "unavailable", "cool", "off"]
    lines = [f"{t},{tag},{v}" for t, m in enumerate(modes) for tag, v in (("x", t), ("mode", m))]
    rollouts = read(["t,tag,value", *lines], states=["x"], discrete=["mode"])
    assert rollouts.action[:, 0].tolist() == [2, 2, 2, 1, 0]


def test_tags_may_be_numbers_and_may_span_columns(read):
    lines = ["t,tagid,value", *(f"{t},{tag},{tag + t}" for t in range(3) for tag in (10, 20))]
    assert steps(read(lines, states=[20], actions=[10])) == [(20, 10, 21), (21, 11, 22)]
    lines = ["t,host,field,value", "0,a,x,1", "0.5,b,x,9", "1,a,x,2", "1.5,b,x,8"]
    with pytest.raises(rollcast.RollcastError, match=r"data\.tag to \[host, field\].*'a\.x'"):
        read(lines, states=["x"])
    assert steps(read(lines, states=["b.x"], tag=["host", "field"])) == [(9, 8)]


@pytest.mark.parametrize("by_tag", [False, True])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("start", [datetime(2024, 10, 26, 22), datetime(2024, 3, 30, 22)])
def test_local_times_pass_a_change_of_the_clocks(read, start, zone, by_tag):
    def local(row):
        moment = start.replace(tzinfo=UTC) + timedelta(minutes=15 * row)
        return f"{moment.astimezone(ZoneInfo('Europe/Berlin')):%F %T}"

    pairs = [(row, tag) for row in range(24) for tag in "ux"]
    pairs.sort(key=lambda pair: pair[by_tag])
    lines = ["time,tag,value", *(f"{local(row)},{tag},{row}" for row, tag in pairs)]
    rollouts = read(lines, states=["x"], actions=["u"], time_zone=zone)
    assert steps(rollouts) == [(row, row, row + 1) for row in range(23)]


def test_a_long_parquet_file_keeps_its_types(read, tmp_path):
    times = [START + timedelta(seconds=s) for s in (0, 0, 5, 5, 10, 10)]
    frame = pl.DataFrame({"at": times, "name": ["x", "u"] * 3, "value": range(6)})
    frame.with_columns(pl.col("name").cast(pl.Categorical), good=True).write_parquet(tmp_path / "a")
    assert steps(read(tmp_path / "a", states=["x"], actions=["u"])) == [(0, 1, 2), (2, 3, 4)]


TWO_TAGS = ["0,a,1", "1,b,9", "2,a,2", "3,b,8"]


def test_tags_are_never_interleaved_in_silence(read, notes):
    with pytest.raises(rollcast.RollcastError, match=r"may mix several signals.*data\.tag"):
        read(["t,tag,value", *TWO_TAGS], states=["value"])
    assert len(read(["t,tag,value", *TWO_TAGS], states=["value"], tag=[])) == 3
    assert len(read(["t,tag,value", *TWO_TAGS[::2]], states=["value"])) == 1
    assert "may mix" not in notes.text
    read(["t,which,y", *TWO_TAGS], states=["y"])
    assert "'y' may mix several signals, which 'which' tells apart" in notes.text
    with pytest.raises(rollcast.RollcastError, match="several 'device_id'"):
        read(["t,device_id,tag,value", "0,1,x,1", "1,2,x,9", "2,1,x,2"], states=["x"])
    notes.clear()
    turns = ["t,node_id,x,u", *(f"{t},{t % 2},{t},0" for t in range(6))]
    assert read(turns, states=["x"], actions=["u"], episode="node_id").source["episodes"] == 2
    assert "take turns" not in notes.text
    with pytest.raises(rollcast.RollcastError, match="rows take turns by 'node_id'"):
        read(turns, states=["x"], actions=["u"])


@pytest.mark.parametrize(
    ("lines", "data", "message"),
    [
        (["t,tag,value", "0,temp,1", "1,temp,2"], {"states": ["tmep"]}, "Did you mean 'temp'"),
        (["t,tag,value", *TWO_TAGS], {"states": []}, "data.states from 'a', 'b'"),
        (["t,tag,low,high", "0,a,1,2", "1,a,2,3"], {}, "holds each value.*data.value"),
        (["n,tag,value", *TWO_TAGS], {}, "holds each time.*data.time"),
        (["t,tag,value", *TWO_TAGS, "2,a,3"], {}, "line 6.*data.repeated_times"),
        (["t;tag;value", "0;a;1,5", "1;a;2,5", "2;a;2.5"], {}, "data.decimal"),
        (["t,tag,value", "0,a,1 m", "1,a,2 m"], {}, "'1 m' is not a number"),
        (["t,tag,value", "0,a,Bad", "1,a,Bad"], {}, "'a' has no readings"),
        (["t,tag,value", *TWO_TAGS], {"on_change": ["c"]}, "data.on_change: 'c' has no role"),
        (["t,tag,value", *TWO_TAGS], {"on_change": ["a"], "period_s": 1e-12}, "are possible"),
    ],
)
def test_a_doubt_names_its_setting(read, lines, data, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        read(lines, **{"states": ["a"]} | data)


def test_a_chosen_column_or_reading_settles_it(read):
    lines = ["t,tag,low,high", "0,a,1,2", "1,a,2,3", "1,a,2,4"]
    assert steps(read(lines, states=["a"], value="high", repeated_times="last")) == [(2, 4)]
    assert steps(read(lines, states=["a"], value="high", repeated_times="first")) == [(2, 3)]
    assert steps(read(lines, states=["a"], value="low")) == [(1, 2)]


CELLS = st.none() | st.sampled_from([0.0, 1.0, 2.5]) | st.floats(-1e6, 1e6, width=32)
NAMES = st.sampled_from(["x", "FT101.PV", "a b", "T:1", "é", "[1]", "*", "101", "Plant/Flow"])


@settings(max_examples=60, deadline=None)
@given(
    names=st.lists(NAMES, min_size=2, max_size=4, unique=True),
    rows=st.lists(
        st.tuples(st.sampled_from([1, 1, 1, 1, 2, 7]), st.lists(CELLS, min_size=5, max_size=5)),
        max_size=20,
    ),
    episodes=st.integers(1, 3),
    has_reward=st.booleans(),
    is_dated=st.booleans(),
    random=st.randoms(use_true_random=True),
)
def test_any_wide_table_written_long_and_shuffled_gives_the_same_rollouts(
    read, names, rows, episodes, has_reward, is_dated, random
):
    roles = {"states": names[:1], "actions": names[1:2], "outside": names[2:]}
    roles |= {"unscreened": names, "period_s": 1 if is_dated else 0.25}
    names = [*names, "reward"] if has_reward else names
    rows = [(1, [0.5] * 5), (1, [1.5] * 5), *rows]
    seconds = np.cumsum([step for step, _ in rows]).tolist()
    times = [START + timedelta(seconds=s) if is_dated else s / 4 for s in seconds]
    table = [
        (run, time, ["" if v is None else f"{v + run:e}" for v in cells[: len(names)]])
        for run in range(episodes)
        for time, (_, cells) in zip(times, rows, strict=True)
    ]
    wide = [f"{run},{time},{','.join(cells)}" for run, time, cells in table]
    columns = random.sample(["episode", "time", "what", "amount"], 4)
    long = [
        ",".join(str(row[column]) for column in columns)
        for run, time, cells in table
        for name, cell in zip(names, cells, strict=True)
        for row in [{"episode": run, "time": time, "what": name, "amount": cell}]
    ]
    random.shuffle(long)
    before = read([f"episode,time,{','.join(names)}", *wide], **roles)
    after = read([",".join(columns), *long], **roles)
    assert (after.spec, after.source) == (before.spec, before.source)
    for name, array in before.arrays.items():
        np.testing.assert_array_equal(after.arrays[name], array, name)
