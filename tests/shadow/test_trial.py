"""The advice, the log and the model's score, on files and on standard input."""

import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import rollcast
from opc_plant import under_pi
from rollcast import RollcastError
from rollcast.cli.main import app
from rollcast.settings.data import DataSettings
from rollcast.settings.writer import render
from rollcast.shadow.signals import Signals, format_time, parse_time
from rollcast.shadow.stream import read_stream
from support import settings

pytestmark = pytest.mark.xdist_group("shadow")

ADVICE = ["v1_advice", "v2_advice"]


def advice_of(policy, rows):
    carry, applied, found = None, rows[0], []
    for row in rows:
        action, carry = policy.act(row, carry, applied=applied)
        applied = row
        found.append((action, policy.signal_status(carry)))
    return np.array([action for action, _ in found]), [status for _, status in found]


def test_the_advice_uses_every_valve_though_the_guard_would_take_some_for_manual(tank, shadow, log):
    """In service it plans around a valve that ignores it, and in shadow any may seem to."""
    shadow("-", text=tank.text(tank.rows[:150]))
    recorded, policy = pl.read_csv(log), rollcast.load_policy(".")
    in_service, statuses = advice_of(policy, tank.rows[:150])
    is_manual = np.array([[row[name] == "manual" for name in ("v1", "v2")] for row in statuses])
    are_alike, advice = is_manual[:, 0] == is_manual[:, 1], recorded.select(ADVICE).to_numpy()
    np.testing.assert_allclose(advice[are_alike], in_service[are_alike], atol=1e-3)
    assert np.abs(advice - in_service)[~are_alike].max() > 0.05
    assert set(recorded["shadow_status"]) == {"ok"}


def test_advice_that_is_never_followed_does_not_wind_up(tank, shadow, log):
    """The operator leaves the pumps alone, with the first level half a centimetre too low."""
    process, setpoints = tank.process, np.full((200, 2), [0.5, 0]) + tank.process.rest[:2]
    run = process.run(lambda *_: process.resting_action, setpoints, np.random.default_rng(0))
    rows = [dict(zip(tank.rows[0], row, strict=True)) for row in np.hstack(run[1:]).tolist()]
    shadow("-", text=tank.text(rows))
    early, late = (pl.read_csv(log)["v1_advice"][n : n + 50].mean() - 3 for n in (30, 150))
    assert early > 0.2 and late == pytest.approx(early, rel=0.2)


def test_a_lost_action_is_taken_to_stand_still_and_not_to_follow_the_advice(tank, shadow, log):
    held = [
        row | {"v1": tank.rows[9]["v1"]} if i > 9 else row for i, row in enumerate(tank.rows[:30])
    ]
    lost = [row | {"v1": "Bad"} if i > 9 else row for i, row in enumerate(held)]
    shadow("-", text=tank.text(lost))
    recorded, expected = pl.read_csv(log), advice_of(rollcast.load_policy(".").advisory(), held)[0]
    np.testing.assert_allclose(recorded.select(ADVICE).to_numpy(), expected, atol=1e-5)
    assert recorded.select("v1", "shadow_status", "shadow_remarks").row(-1) == (
        None,
        "degraded",
        "v1 lost",
    )


def test_a_replay_and_a_stream_record_the_same(tank, shadow, log, tmp_path):
    rows, ticks = tank.rows[:140], [*range(20), *range(23, 30), *range(60, 173)]
    rows = [row | {"h2": -1} if i == 5 else row for i, row in enumerate(rows)]
    replayed = shadow(tank.write(tmp_path / "new.csv", rows, ticks))
    first = log.rename(tmp_path / "first.csv")
    shadow("-", text=tank.text(rows, ticks))
    assert (
        log.read_text() == first.read_text() and "140 rows: 139 ok, 1 bridging." in replayed.stdout
    )
    assert pl.read_csv(log)["shadow_time"].to_list() == [tick * tank.period for tick in ticks]


@pytest.mark.parametrize("cut", [0, 17, -1])
def test_a_restart_goes_on_as_if_nothing_had_happened(cut, tank, shadow, log):
    shadow("-", text=(text := tank.text(tank.rows[:40])))
    whole = log.read_bytes()
    lines = whole.splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:25]) + lines[25][:cut])
    assert "16 rows" in shadow("-", text=text).stdout and log.read_bytes() == whole


def test_another_file_is_never_written_to(tank, shadow, log):
    for text, message in (("t,h1\n0,1", "is not a log that"), ("notes", "is not a log that")):
        log.write_text(text)
        with pytest.raises(RollcastError, match=message):
            shadow("-", text=tank.text(tank.rows[:2]))
        assert log.read_text() == text
    log.unlink()
    shadow("-", text=tank.text(tank.rows[:2]))
    with pytest.raises(RollcastError, match="of another clock"):
        shadow("-", text=tank.text(tank.rows[:1], [7e9]))


def test_the_score_is_that_of_the_log_and_tells_a_weaker_pump(tank, shadow, log):
    rates = tank.process.rates
    worn = replace(tank.process, rates=lambda x, v, leak: rates(x, 3 + (v - 3) * [0.5, 1], leak))
    for rows, status in ((tank.rows[:250], 0), (under_pi(worn, 250, seed=1), 3)):
        log.unlink(missing_ok=True)
        result = shadow("-", text=tank.text(rows))
        scored = CliRunner().invoke(app, ["score", str(log)], catch_exceptions=False)
        assert result.exit_code == scored.exit_code == status
        assert result.stdout.splitlines()[-2:] == scored.stdout.splitlines()[-2:]
    assert "its gain from 'v1' is 0." in result.stdout


def test_retraining_takes_the_log_beside_the_projects_own(tank, shadow, log):
    shadow("-", text=tank.text(tank.rows[:60]))
    files = [str(tank.folder / "log.csv"), str(log)]
    rollouts = rollcast.collect(settings(tank.values | {"data.files": files}))
    expected = pl.DataFrame(tank.rows[:59]).cast(pl.Float32)
    assert len(rollouts) == 1499 + 59
    np.testing.assert_array_equal(rollouts.observation[-59:], expected["h1", "h2"])
    np.testing.assert_array_equal(rollouts.action[-59:], expected["v1", "v2"])
    np.testing.assert_array_equal(rollouts.setpoints["h1_sp"][-59:], expected["h1_sp"])


def room(rows, seed):
    rng = np.random.default_rng(seed)
    modes, temp = rng.integers(3, size=rows), np.zeros(rows)
    for row in range(1, rows):
        temp[row] = 0.9 * temp[row - 1] + modes[row - 1] - 1 + 0.01 * rng.standard_normal()
    words = np.array(["cool", "idle", "heat"])[modes]
    return pl.DataFrame({"t": 10 * np.arange(rows), "temp": (20 + temp).round(3), "mode": words})


def as_historian(frame):
    stamps = pl.from_epoch(pl.col("t") + 1_700_000_000).dt.to_string("%d.%m.%Y %H:%M:%S")
    long = frame.with_columns(t=stamps, temp=pl.col("temp").cast(str)).unpivot(index="t")
    return long.with_columns(Quality=192)


LAYOUTS = {
    "long": (
        as_historian,
        {"tag": ["variable"], "value": "value", "time_format": "%d.%m.%Y %H:%M:%S"}
        | {"missing_in": {"Quality": ["0"]}, "on_change": []},
    ),
    "runs": (
        lambda frame: frame.with_columns(run=pl.col("t") // 500, t=pl.col("t") % 500, pay=1.5),
        {"episode": "run", "reward": "pay"},
    ),
    "resampled": (lambda frame: frame, {"resample_s": 20, "period_s": 10}),
    "own row": (lambda frame: frame, {"resample_s": 20, "acts_on": "own_row"}),
    "no times": (lambda frame: frame.drop("t"), {"time": ""}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_replayed_file_imports_from_the_log_as_from_itself(
    layout, shadow, log, tmp_path, monkeypatch
):
    """With a policy that has no guard, and an action in words."""
    monkeypatch.chdir(tmp_path)
    arrange, own = LAYOUTS[layout]
    arrange(room(200, 0)).write_csv("old.csv")
    arrange(room(100, 1).with_columns(pl.col("mode").replace("cool", "idle"))).write_csv("new.csv")
    data = {"time": "t", "states": ["temp"], "discrete": ["mode"], "unscreened": ["temp"]} | own
    values = {f"data.{key}": value for key, value in data.items()} | {"env.id": None}
    values |= {
        "model.kind": "delta",
        "model.updates": 2,
        "model.judge": False,
        "policy.kind": "dqn",
    }
    values |= {"policy.updates": 1, "reward.expression": "-abs(temp - 20)"}

    def collect(*files):
        return rollcast.collect(settings(values | {"data.files": ["old.csv", *files]}))

    chosen = settings(values | {"data.files": ["old.csv"]})
    (tmp_path / "params.yaml").write_text(render(chosen))
    (tmp_path / "dvc.yaml").touch()
    (rollouts := collect()).save(tmp_path / "out/collect")
    (fit := rollcast.fit_model(chosen, rollouts)).save(tmp_path / "out/model")
    rollcast.fit_policy(chosen, rollouts, fit.model()).save(tmp_path / "out/policy")
    shadow("new.csv")
    direct, recorded = collect("new.csv"), collect(log.name)
    for name in ("observation", "action", "reward", "next_observation", "episode"):
        np.testing.assert_array_equal(recorded.arrays[name], direct.arrays[name])
    assert set(pl.read_csv(log)["mode_advice"].drop_nulls()) <= {0, 1, 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lost.csv"], "there is no such file"),
        (["-", "--tag=h1=i=1"], "--tag is for an OPC UA server"),
        (["-", "--setpoint=h1_sp=12"], "'h1_sp' is not a setpoint that the project's log lacks"),
    ],
)
def test_a_wrong_command_is_refused(arguments, message, tank, shadow):
    with pytest.raises(RollcastError, match=message):
        shadow(*arguments)


def test_a_file_of_another_period_is_refused(tank, shadow, tmp_path):
    with pytest.raises(RollcastError, match=r"period of 0.5 s, and the policy one of 0.25 s"):
        shadow(tank.write(tmp_path / "slow.csv", tank.rows[:20], range(0, 40, 2)))


def streamed(text, resample_s=None, **more):
    signals = Signals(**{"names": ("y", "u"), "period": 10.0} | more)
    samples = read_stream(io.StringIO(text), signals, DataSettings(resample_s=resample_s), 0)
    return [(time, *(None if np.isnan(x) else x for x in row)) for time, row in samples]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("Title\nU;Time (min);y\n\n# note\non;1;2,5\n", [(60, 2.5, 1)]),
        ("time,y,u\n2027-01-15T09:00:00+01:00,Bad,9.9e37\n", [(1.8e9, None, None)]),
        ("timestamp\ty\tu\n1800000000000\t1\t\n", [(1.8e9, 1, None)]),
        ("t,y,u\n0,1,2\n10,1\nnoon,1,2\n30,3,4\n40,5,6", [(0, 1, 2), (30, 3, 4)]),
    ],
)
def test_a_stream_gives_whole_rows_a_period_apart(text, rows):
    assert streamed(text) == rows


def test_faster_rows_are_thinned_only_for_a_project_that_resamples():
    text = "t,y,u\n" + "".join(f"{t},{t},0\n" for t in range(21))
    assert streamed(text, resample_s=10) == [(t, t, 0) for t in (0, 10, 20)]
    with pytest.raises(RollcastError, match="a period of 1 s"):
        streamed(text)


def test_a_plant_at_rest_or_with_a_dead_sensor_does_not_end_the_trial(tank, shadow, log):
    for row in (tank.rows[0], tank.rows[0] | {"h1": ""}):
        log.unlink(missing_ok=True)
        assert "130 rows" in (shown := shadow("-", text=tank.text([row] * 130)).stdout)
    assert "has not been scored" in shown and "'h1' has no readings" in shown


def test_a_word_that_was_numbered_by_the_alphabet_is_never_taken_as_a_number():
    rows = streamed("t,y,u\n0,1,Heat\n10,1,0\n", levels={"u": ("cool", "heat")}, only_words={"u"})
    assert rows == [(0, 1, 1), (10, 1, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no header"),
        ("t,y,u\n", "ended after its header"),
        ("t,y,uu\n0,1,2\n", "needs one column 'u'.*Did you mean 'uu'"),
        ("t,y,u,y\n0,1,2,3\n", "needs one column 'y'"),
        ("y,u\n1,2\n", "no column of times"),
        ("t,y,y_quality,u\n0,1,0,2\n", "'y_quality' is a quality flag"),
        ("t,y,u\n" + "01/02/2027 08:00,1,2\n" * 5, "line 6: .* nor a time in ISO 8601"),
        ("t,y,u\n" + "".join(f"{30 * t},1,2\n" for t in range(12)), "a period of 30 s"),
        ("x" * 2**21, "over 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_stream_that_cannot_be_read_says_why(text, message):
    with pytest.raises(RollcastError, match=message):
        streamed(text)


@given(st.integers(0, 4 * 10**15))
def test_a_time_comes_back_from_the_log_to_the_microsecond(microseconds):
    assert round(parse_time(format_time(microseconds / 1e6)) * 1e6) == microseconds
