"""What instruments, simulators and robots write, and frames for everything else."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.io import savemat

import rollcast
from rollcast.cli import scaffold
from rollcast.cli.init import plan_project

ROLES = {"states": ["x"], "actions": ["u"]}
COUNT = np.arange(6.0)


def pairs(rollouts):
    return np.hstack([rollouts.observation, rollouts.action]).tolist()


EXPECTED = [[i, 10 + i] for i in range(5)]


def energyplus(first_day, days):
    lines = ["Date/Time,Day Type [](Daily),ZONE:Air [C](Hourly),ZONE:Heating Rate [W](Hourly) "]
    for row in range(24 * days):
        day, hour = first_day + timedelta(row // 24), row % 24 + 1
        lines.append(f" {day:%m/%d}  {hour:02}:00:00,{'1' * (hour == 24)},{row},{row} ")
    return lines


@pytest.mark.parametrize("data", [{}, {"time_format": "%m/%d %H:%M:%S"}])
@pytest.mark.parametrize("day", ["2023-01-01", "2023-02-27", "2024-02-27", "2023-12-30"])
def test_energyplus_has_no_year_and_ends_its_days_at_24(read, day, data):
    lines = energyplus(datetime.fromisoformat(day), days=4)
    roles = {"states": ["ZONE:Air [C](Hourly)"], "actions": ["ZONE:Heating Rate [W](Hourly)"]}
    rollouts = read(lines, **roles, **data)
    assert (pairs(rollouts), rollouts.spec.period_s) == ([[i, i + 1] for i in range(95)], 3600)
    assert rollouts.spec.acts_on == "own_row"
    assert pairs(read(lines, **roles, acts_on="next_row"))[0] == [0, 0]


def test_design_days_before_the_year_stay_apart_and_in_order(read):
    days = (energyplus(datetime(2023, month, day), 1) for month, day in [(7, 21), (1, 21), (1, 1)])
    header, *rows = (line for number, day in enumerate(days) for line in day[bool(number) :])
    rollouts = read([header, *rows], states=["ZONE:Air [C](Hourly)"])
    assert np.bincount(rollouts.episode).tolist() == [23, 23, 23]


LOGIX = ['Controller Name:,"Skid_PLC"', 'Trend Tags:,"3"', 'Sample Period:,"100" ms']
LOGIX += [
    'Description:,""',
    "Start Time:,4/22/2025,13:59:59;800",
    "Stop Time:,4/22/2025,14:00:00;300",
]
LOGIX += ["", 'Header:,Date,Time,"x","u","Program:Main.Pressure"']
LOGIX += [
    f"Data,4/22/2025,{t:%T};{t.microsecond // 1000:03},{i},{10 + i},4.0"
    for i in range(6)
    for t in [datetime(2025, 4, 22, 13, 59, 59, 800_000) + timedelta(seconds=i / 10)]
]
LABVIEW = ["LabVIEW Measurement\t", "Writer_Version\t2", "Reader_Version\t2", "Separator\tTab"]
LABVIEW += ["Decimal_Separator\t,", "Date\t2019/07/22", "Time\t17:18:18,9389457702636"]
LABVIEW += ["***End_of_Header***\t", "\t", "Channels\t2\t\t", "Samples\t6\t6\t"]
LABVIEW += ["Date\t2019/07/22\t2019/07/22\t", "Time\t17:18:18,93894\t17:18:18,93894\t"]
LABVIEW += ["X_Dimension\tTime\tTime\t", "X0\t0,0000000000000000E+0\t0,0000000000000000E+0\t"]
LABVIEW += ["Delta_X\t0,100000\t0,100000\t", "***End_of_Header***\t\t\t", "X_Value\tx\tu\tComment"]
KEYS = [f"Setting {i},{i}.5" for i in range(40)]


def log(header, spell, separator=","):
    return [header, *(separator.join([spell(i), str(i), str(10 + i)]) for i in range(6))]


@pytest.mark.parametrize(
    ("lines", "data", "period"),
    [
        (LOGIX, {}, 0.1),
        (LOGIX, {"date": "Date", "time": "Time", "time_format": "%m/%d/%Y %H:%M:%S;%3f"}, 0.1),
        (LABVIEW + [f"0,{i}00000\t{i},000000\t1{i},000000" for i in range(6)], {}, 0.1),
        (LABVIEW + [f"\t{i},000000\t1{i},000000" for i in range(6)], {}, None),
        (KEYS + log("t,x,u", str), {}, 1),
        (["[Info]", "Rate=10", "1,2,3", "4,5,6", "7,8,9", "[Data]", *log("t,x,u", str)], {}, 1),
        (["CH,Name,Range", "CH1,x,1", "CH2,u,1", "Data", *log("t,x,u", str)], {}, 1),
        (log("t,x,u", lambda i: f"10:00:00:{i}00"), {}, 0.1),
        (log("t,x,u", lambda i: f"Mar {7 + i:2} 10:00:00"), {}, 86400),
        (log("t,x,u", lambda i: f"3/17 {(9 + i) % 12 + 1}:00 {'AP'[i > 1]}M"), {}, 3600),
        (log("date,t,x,u", lambda i: f"03/{17 + i},10:00"), {}, 86400),
        (log("t,x,u", lambda i: f"{i / 50 + [0, 4, 3, -2, -3, 1][i] / 1e5:.5f}"), {}, 0.02),
        (log("t;x;u", lambda i: f"10:00:0{i}", ";"), {}, 1),
        (log("t,x,u", lambda i: f"{30 + (i > 2)}.01. {(22 + i) % 25 + (i > 2)}:00"), {}, 3600),
        (
            log("t,x,u", lambda i: f"{30 + (i > 2)}|01|24 {(22 + i) % 25 + (i > 2):02}:00"),
            {"time": "t", "time_format": "%d|%m|%y %H:%M"},
            3600,
        ),
        (
            log("t,x,u", lambda i: f"1|1|24 10:2{i}:00"),
            {"time": "t", "time_format": "%d|%m|%y %T"},
            60,
        ),
        (log("timestamp,x,u", lambda i: str(61_204_027 + 4000 * i)), {}, 0.004),
        (log("timestamp,x,u", lambda i: str(3600 * i)), {}, 3600),
        (log("timestamp,x,u", lambda i: str(1_700_000_000 + 2000 * i)), {}, 2000),
        (log("TimeUS,x,u", lambda i: str(5_000_000 + 2500 * i)), {}, 0.0025),
        (log("micros,x,u", lambda i: str((2**32 - 2500 + 1000 * i) % 2**32)), {}, 0.001),
    ],
)
def test_an_instruments_log_is_read(read, lines, data, period):
    rollouts = read(lines, **ROLES, **data)
    assert (pairs(rollouts), rollouts.spec.period_s) == (EXPECTED, period)


def test_milliseconds_that_the_separator_splits_off_shift_no_column(read):
    with pytest.raises(rollcast.RollcastError, match="may be its time's milliseconds"):
        read(log("t;x;u", lambda i: f"10:00:00;{i}00", ";"), **ROLES)


@pytest.mark.parametrize(
    ("variables", "roles", "period"),
    [
        ({"x": COUNT[:, None], "u": 10 + COUNT[:, None], "Ts": 0.5, "note": "hi"}, ROLES, 0.5),
        ({"x": COUNT, "u": (10 + COUNT).astype("i2"), "fs": 4}, ROLES, 0.25),
        ({"x": COUNT, "u": 10 + COUNT, "tout": 2 * COUNT}, ROLES, 2),
        (
            {"out": {"time": COUNT, "signals": [{"values": COUNT}, {"values": 10 + COUNT}]}},
            {"states": ["out.signals.0.values"], "actions": ["out.signals.1.values"]},
            1,
        ),
        ({"m": np.c_[COUNT, 10 + COUNT]}, {"states": ["m"]}, None),
        ({"m": np.c_[COUNT, 10 + COUNT].T}, {"states": ["m[0]"], "actions": ["m[1]"]}, None),
        (
            {"run": {"y": COUNT, "in": {"u": 10 + COUNT}, "Ts": 3}, "gains": [1, 2]},
            {"states": ["run.y"], "actions": ["run.in.u"]},
            3,
        ),
    ],
)
def test_matlab_vectors_are_columns(read, tmp_path, variables, roles, period):
    savemat(tmp_path / "a.mat", variables, do_compression=True)
    rollouts = read(tmp_path, **roles)
    assert (pairs(rollouts), rollouts.spec.period_s) == (EXPECTED, period)


def test_a_matlab_file_that_cannot_be_read_says_how_to_save_it(read, tmp_path):
    savemat(path := tmp_path / "a.mat", {"x": np.arange(99.0)})
    for content in (path.read_bytes()[:300], b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"):
        path.write_bytes(content)
        with pytest.raises(rollcast.RollcastError, match=r"a\.mat cannot be read.*-v7"):
            read(path, states=["x"])
    savemat(path, {"x": "words"})
    with pytest.raises(rollcast.RollcastError, match="holds no vectors"):
        read(path, states=["x"])


def write_lerobot(root, names, file_per_episode):
    frames = [
        pl.DataFrame(
            {
                "action": [[-i, 1.0] for i in COUNT[:length]],
                "observation.state": [[i, episode] for i in COUNT[:length]],
                "observation.image": [{"bytes": b"\xff", "path": "a.png"}] * length,
                "timestamp": np.float32(COUNT[:length] / 30),
                "episode_index": episode,
                "next.reward": 1.0,
            }
        )
        for episode, length in enumerate([4, 6])
    ]
    for folder in ("data/chunk-000", "meta/episodes"):
        (root / folder).mkdir(parents=True)
    for number, frame in enumerate(frames if file_per_episode else [pl.concat(frames)]):
        frame.write_parquet(root / f"data/chunk-000/file-{number:03}.parquet")
    pl.DataFrame({"task": ["pick"]}).write_parquet(root / "meta/tasks.parquet")
    features = {name: {"names": names} for name in ("action", "observation.state")}
    (root / "meta/info.json").write_text(json.dumps({"features": features}))


LEROBOT = {"states": ["observation.state"], "actions": ["action"]}


@pytest.mark.parametrize("file_per_episode", [False, True])
@pytest.mark.parametrize(
    ("names", "last"), [(["hip", "knee"], "knee"), ({"motors": ["hip", "knee"]}, "knee"), (None, 1)]
)
def test_lerobot_lists_become_columns(read, tmp_path, names, last, file_per_episode):
    write_lerobot(tmp_path, names, file_per_episode)
    rollouts = read(tmp_path, **LEROBOT)
    assert pairs(rollouts) == [[i, e, -i, 1] for e, n in enumerate([3, 5]) for i in range(n)]
    assert rollouts.source == {"rows": 10, "episodes": 2, "mean_return": 5}
    assert rollouts.spec.states[-1] == f"observation.state[{last}]"
    assert rollouts.spec.period_s == pytest.approx(1 / 30, rel=1e-5)


@pytest.mark.parametrize("inner", ["", "data/chunk-000/file-000.parquet"])
def test_init_copies_lerobots_names_with_its_data(tmp_path, inner):
    write_lerobot(tmp_path / "arm", ["hip", "knee"], file_per_episode=False)
    chosen, copies = plan_project([tmp_path / "arm" / inner], None, {"data": LEROBOT})
    assert chosen.data.files == (f"data/arm/{inner}".rstrip("/"),)
    assert set(copies) == {"data/arm/data/chunk-000/file-000.parquet", "data/arm/meta/info.json"}


TIMES = pd.date_range("2024-01-01", periods=6, freq="5min", tz="Europe/Rome")
WIDE = pd.DataFrame({"x": COUNT, "u": 10 + COUNT}, TIMES)
FRAMES = {
    "pandas with an index of times": WIDE,
    "pandas with a status": pd.concat(
        [WIDE, pd.DataFrame({"x": 6.0, "u": "n/a"}, TIMES[-1:] + pd.Timedelta("1h"))]
    ),
    "long pandas": WIDE.reset_index(names="time").melt("time").sample(frac=1, random_state=0),
    "polars": pl.DataFrame(WIDE.reset_index()),
    "lazy polars": pl.DataFrame(WIDE.reset_index()).lazy(),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_rollouts_or_a_project(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(scaffold, "_start_versioning", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    chosen = {"data.states": ["x"], "data.actions": ["u"]}
    rollcast.init_project(".", FRAMES[kind], chosen)
    in_project = rollcast.collect(rollcast.load_settings())
    for rollouts in (rollcast.import_frame(FRAMES[kind], chosen), in_project):
        assert (pairs(rollouts), rollouts.spec.period_s) == (EXPECTED, 300)


@pytest.mark.parametrize(
    ("frame", "message"),
    [([1, 2], "polars or pandas"), (WIDE[:0], "holds no rows"), (WIDE[["u"]], "no column 'x'")],
)
def test_a_bad_frame_is_explained(frame, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.import_frame(frame, {"data.states": ["x"]})
