"""Which imported rows are the test part."""

import numpy as np
import pytest

from rollcast.data.splits import Split
from rollcast.evaluation.rows import count_rows, rows_by_file

ROLES = {"states": ["x"], "actions": ["u"]}


def episodes(count, seed, dated=False):
    values = np.random.default_rng(seed).normal(size=(count * 10, 2)).round(3)
    lines = [f"{row // 10},{x},{u}" for row, (x, u) in enumerate(values)]
    if not dated:
        return ["episode,x,u", *lines]
    times = np.datetime64("2024-01-01T00:00:00") + 86_400 * seed + np.arange(len(lines))
    return ["time,episode,x,u", *(f"{t},{line}" for t, line in zip(times, lines, strict=True))]


def parts_of(rollouts):
    return [set(own) for own in (rollouts.split == Split.TEST).reshape(-1, 9).tolist()]


@pytest.mark.parametrize("seed", range(3))
def test_adding_a_file_or_episodes_moves_no_episode_and_every_file_trains(read, seed):
    first, second = episodes(20, seed), episodes(7, seed + 10)
    alone = parts_of(read({"m.csv": first}, **ROLES))
    assert all(len(own) == 1 for own in alone) and 5 <= alone.count({True}) <= 7
    assert parts_of(read({"m.csv": first[:121]}, **ROLES)) == alone[:12]
    assert parts_of(read({"a.csv": second, "m.csv": first}, **ROLES))[7:] == alone
    both = read({"m.csv": first, "z.csv": second}, **ROLES)
    assert parts_of(both)[:20] == alone
    name, rows = rows_by_file(both)[1]
    assert name == "z.csv" and rows["delivered"] == 63 == rows["tested"] + rows["test"]
    assert rows["tested"] > rows["test"] > 0


def test_files_of_one_episode_each_are_split_as_files(read):
    rollouts = read({f"{seed}.csv": episodes(1, seed) for seed in range(40)}, **ROLES)
    parts = parts_of(rollouts)
    assert {True} in parts[:20] and {False} in parts[30:]
    assert rows_by_file(rollouts)[0][0] == "20 earlier files"
    assert sum(rows["test"] for _, rows in rows_by_file(rollouts)) == count_rows(rollouts)["test"]


def test_dated_batches_are_tested_on_the_newest(read):
    rollouts = read({"b.csv": episodes(10, 1, True), "a.csv": episodes(10, 2, True)}, **ROLES)
    assert parts_of(rollouts) == [{False}] * 14 + [{True}] * 6
    assert rollouts.files[-1].name == "a.csv"
    assert rollouts.before_newest_file().learnable.tolist() == [True] * 90 + [False] * 90
