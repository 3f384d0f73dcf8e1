import itertools
import json
import os
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from rollcast import RollcastError
from rollcast.storage.arrays import read_arrays, write_arrays
from rollcast.storage.files import digest, published, publishing
from rollcast.storage.project import find_newest
from rollcast.storage.tables import Curves, write_csv
from rollcast.storage.tensors import read_state, write_state


def test_a_failed_write_leaves_the_old_folder_and_no_draft(tmp_path):
    with publishing(tmp_path / "out") as draft:
        (draft / "a").write_text("old")
    with pytest.raises(OSError, match="full"), publishing(tmp_path / "out") as draft:
        (draft / "a").write_text("new")
        raise OSError("full")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert (tmp_path / "out/a").read_text() == "old"


def publish(folder, text):
    with publishing(folder) as draft:
        for name in ("a", "b"):
            (draft / name).write_text(text)


def killed_at(point, work):
    """Whether a process that dies before that change to the disk did not finish `work`."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    changes = itertools.count()

    def die(event, _):
        is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        if is_change and next(changes) == point:
            os._exit(9)

    sys.addaudithook(die)
    try:
        work()
    finally:
        os._exit(0)


def contents(folder):
    return [path.read_text() for path in folder.iterdir()]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_two_kills_at_any_points_leave_a_whole_copy_for_readers_and_the_next_run(tmp_path):
    seen = set()
    for first, second in itertools.product(range(12), (1, 5)):
        folder = (project := tmp_path / f"{first}-{second}") / "out/model"
        publish(folder, "old")
        for point in (first, second):
            is_killed = killed_at(point, partial(publish, folder, "new"))
            found = contents(find_newest(project, "a", "model"))
            assert found in (["old"] * 2, ["new"] * 2)
            seen.add((is_killed, folder.exists(), found[0]))
        with pytest.raises(OSError, match="full"), publishing(folder):
            raise OSError("full")
        assert contents(folder) == found and list(folder.parent.iterdir()) == [folder]
    kills = {(True, True, "old"), (True, False, "old"), (True, True, "new"), (False, True, "new")}
    assert kills <= seen


def test_a_store_is_read_between_the_renames_and_outlives_an_interrupt_there(tmp_path, monkeypatch):
    write_arrays(tmp_path, "rollouts", {"x": np.zeros(2)}, {})
    store, rename, read = tmp_path / "rollouts.zarr", Path.rename, []

    def interrupted(source, target):
        if source.name.endswith("partial") and target == store:
            assert published(store) != store
            read.extend(read_arrays(path, "rollouts")[0]["x"].sum() for path in (tmp_path, store))
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_arrays(tmp_path, "rollouts", {"x": np.ones(2)}, {})
    assert read == [0, 0] and list(tmp_path.iterdir()) == [store]


def test_a_digest_sees_names_and_contents_but_not_bytecode(tmp_path):
    (tmp_path / "a").write_text("1")
    first = digest(tmp_path)
    (tmp_path / "__pycache__").mkdir()
    assert digest(tmp_path) == first
    (tmp_path / "a").rename(tmp_path / "b")
    renamed = digest(tmp_path)
    (tmp_path / "b").write_text("2")
    assert len({first, renamed, digest(tmp_path)}) == 3


def test_state_comes_back_with_its_types(tmp_path):
    weight = torch.arange(6.0).view(2, 3).T
    write_state(tmp_path, "model", {"a": [weight, weight], "b": {"c": np.array([True]), "d": 0.1}})
    state = read_state(tmp_path, "model")
    assert torch.equal(state["a"][1], weight)
    assert state["b"]["c"].dtype == bool and state["b"]["d"] == 0.1


def test_a_large_array_is_written_without_a_copy_and_as_readable_as_any_file(tmp_path):
    images, twice = np.ones(2**24, np.uint8), np.arange(3)
    tracemalloc.start()
    write_state(tmp_path, "checkpoint", {"images": images, "twice": [twice, twice]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 4
    assert len({file.stat().st_mode for file in tmp_path.iterdir()}) == 1
    assert np.array_equal(read_state(tmp_path, "checkpoint")["twice"], [twice, twice])


def test_changed_weights_and_newer_formats_are_refused(tmp_path):
    write_state(tmp_path, "model", {"w": torch.ones(4)})
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(RollcastError, match=r"model\.safetensors is damaged"):
        read_state(tmp_path, "model")
    (tmp_path / "model.json").write_text(json.dumps({"format": "rollcast.model", "version": 99}))
    with pytest.raises(RollcastError, match=r"version 99.*Upgrade"):
        read_state(tmp_path, "model")


def test_curves_round_trip(tmp_path):
    curves = Curves()
    curves.add(5, {"a/b": -0.25, "c": 1e-9})
    curves.save(tmp_path)
    assert Curves.load(tmp_path).points() == [("a/b", 5, -0.25), ("c", 5, 1e-9)]


def test_a_name_never_becomes_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", ["=1+1"], [[-3], ["@x"]])
    assert (tmp_path / "t.csv").read_text() == "'=1+1\n-3\n'@x\n"
