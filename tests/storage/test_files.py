import json

import numpy as np
import pytest
import torch

from rollcast import RollcastError
from rollcast.storage.files import digest, publishing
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
