"""Flags, switches, silences and day numbers mean what their source means."""

import numpy as np
import pytest

import rollcast
from rollcast.cli.init import plan_project, with_ranges

ROLES = {"states": ["x"], "actions": ["u"]}


def episodes(lengths, header, spell):
    return [header, *(spell(step, length) for length in lengths for step in range(length))]


@pytest.mark.parametrize(
    ("header", "spell", "terminated"),
    [
        ("x,done", lambda i, n: f"{i},{i == n - 1}", 3),
        ("t,x,Dones", lambda i, n: f"{i},{i},{float(i == n - 1)}", 3),
        ("x,done,truncated", lambda i, n: f"{i},{int(i == n - 1)},{int(i == 5)}", 2),
        ("x,is_first", lambda i, n: f"{i},{int(i == 0)}", 0),
    ],
)
def test_a_done_column_divides_the_episodes(read, header, spell, terminated):
    rollouts = read(episodes([4, 6, 5], header, spell), states=["x"])
    assert np.bincount(rollouts.episode).tolist() == [3, 5, 4]
    assert rollouts.terminated.sum() == terminated
    assert (rollouts.next_observation == rollouts.observation + 1).all()


def test_done_after_equal_lengths_is_a_time_limit_unless_the_user_says_otherwise(read):
    lines = episodes([4] * 3, "x,done", lambda i, n: f"{i},{int(i == 3)}")
    assert read(lines, states=["x"]).truncated.sum() == 3
    assert not read([*lines[:5], ",0", *lines[6:]], states=["x"]).terminated.any()
    assert read(lines, states=["x"], done_means="terminated").terminated.sum() == 3
    assert len(read(lines, states=["x"], terminated="")) == 11
    assert len(read(["x,done", "1,10", "2,20", "3,30"], states=["x"])) == 2


def relay(off, on, rows=24):
    return ["t,x,u", *(f"{t},{t % 7},{on if t // 3 % 2 else off}" for t in range(rows))]


@pytest.mark.parametrize("data", [{}, {"resample_s": 2}, {"on_change": ["u"]}])
@pytest.mark.parametrize(
    "lines", [relay("off", "ON"), relay(False, True), relay(0, 1), relay("closed", "open", 6)]
)
def test_an_action_that_is_on_or_off_has_two_levels(read, lines, data):
    rollouts = read(lines, **ROLES, **data)
    assert rollouts.spec.actions[0].levels == (0, 1) and set(rollouts.action[:, 0]) <= {0, 1}


def test_a_test_signal_with_two_values_stays_continuous(read):
    for lines, data in [
        (relay(40, 60), {}),
        (relay(0, 1, 6), {}),
        (relay(0, 1), {"continuous": ["u"]}),
    ]:
        assert not read(lines, **ROLES, **data).spec.is_discrete


@pytest.mark.parametrize(("action", "method"), [("u", "cem"), ("u=0..1", "qp")])
def test_init_gives_a_switch_a_controller_for_levels(tmp_path, action, method):
    (tmp_path / "a.csv").write_text("\n".join(relay(0, 1, 600)) + "\n")
    chosen = {"data": {"states": ["x"], "actions": [action]}, "reward": {"track": {"x": 3}}}
    settings, _ = plan_project([tmp_path / "a.csv"], None, with_ranges(chosen))
    assert settings.policy.mpc.method == method


def on_change(tag, start, end, usual, seed):
    rng = np.random.default_rng(seed)
    times = start + np.append(0, rng.uniform(0.3 * usual, 1.7 * usual, end // usual).cumsum())
    return [f"{t:.0f},{tag},{rng.uniform(19, 21):.3f}" for t in times[times < end]]


@pytest.mark.parametrize("silence", [20_000, 14 * 86_400])
def test_no_rows_are_invented_for_an_outage_of_the_logger(read, silence):
    lines = ["t [s],tag,value"]
    for start in (0, 12_000 + silence):
        lines += on_change("x", start, start + 12_000, 100, 0)
        lines += on_change("u", start, start + 12_000, 500, 1)
    rollouts = read(lines, **ROLES, period_s=100)
    assert np.bincount(rollouts.episode) == pytest.approx([119, 119], abs=2)


def test_a_state_that_falls_silent_alone_is_not_held_but_a_resting_action_is(read):
    x = on_change("x", 0, 6000, 100, 0) + on_change("x", 100_000, 106_000, 100, 1)
    air = [f"{t},air,{t % 7}" for t in range(0, 106_000, 500)]
    rollouts = read(["t,tag,value", "0,u,5", *x, *air], **ROLES, outside=["air"], period_s=100)
    assert np.bincount(rollouts.episode) == pytest.approx([59, 59], abs=2)


@pytest.mark.parametrize(
    ("name", "spell", "data", "period"),
    [
        ("t", lambda i: 45413 + i / 4, {"time_unit": "d"}, 21_600),
        ("t", lambda i: 45413 + i / 4, {"period_s": 21_600}, 21_600),
        ("Date", lambda i: 45413 + i / 4, {}, 21_600),
        ("Date", lambda i: 45413 + i, {}, 86_400),
        ("t", lambda i: round(45413 + i / 24, 3), {}, 3600),
        ("t", lambda i: round(45413 + i / 24, 2), {}, 3600),
        ("t", lambda i: round(739_373 + i / 144, 6), {}, 600),
        ("t", lambda i: round(45413 + i / 10, 1), {}, 0.1),
        ("t", lambda i: round(45413 + i / 100, 2), {}, 0.01),
        ("t", lambda i: 45413 + 10 * i, {}, 10),
        ("t [s]", lambda i: 45413 + i / 4, {}, 0.25),
    ],
)
def test_day_numbers_are_told_from_seconds(read, name, spell, data, period):
    rollouts = read([f"{name},x", *(f"{spell(i)},{i}" for i in range(60))], states=["x"], **data)
    assert (len(rollouts), rollouts.spec.period_s) == (59, period)


@pytest.mark.parametrize("step", [0.125, 0.25, 1, 7])
def test_numbers_that_may_be_days_or_seconds_are_refused(read, step):
    with pytest.raises(rollcast.RollcastError, match=r"days.*or seconds.*data\.time_unit"):
        read(["t,x", *(f"{45413 + i * step},{i}" for i in range(9))], states=["x"])


@pytest.mark.parametrize("extra", [[3.3], [3.5], [3.8], [3.1, 3.2, 3.9], [3.2, 4.2, 5.7], [11.4]])
def test_rows_between_the_ticks_start_no_step(read, extra):
    times = sorted([*range(12), *extra])
    rollouts = read(["t,x", *(f"{t},{t}" for t in times)], states=["x"], period_s=1)
    assert rollouts.next_observation[:, 0].tolist() == list(range(1, 12))
