import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from rollcast import RollcastError
from rollcast.actors.gaussian import GaussianActor
from rollcast.data.spec import Action, Spec
from rollcast.exporters.onnx import export_policy
from rollcast.nets.device import generator
from support import CHECKOUT, PPO, learn, tiny

SPEC = Spec(
    states=("<script>",), outside=("=1+1",), actions=(Action("a", 0, 10), Action("b", -3, -1))
)


def policy_with(history, **rest):
    policy = GaussianActor(SPEC, history=history, hidden=[8], **rest).requires_grad_(False)
    policy.mlp.init_uniform(generator(0), first_gain=5)
    for row in range(history):
        policy.inputs.mean[4 * row : 4 * row + 2] = 1000
    return policy


@pytest.mark.parametrize("options", [{"history": 1}, {"history": 3, "max_change": [0.5, None]}])
def test_onnx_runtime_acts_as_the_policy_does_in_the_plants_units(tmp_path, options):
    policy, path = policy_with(**options), tmp_path / "policy.onnx"
    export_policy(policy, path)
    session = onnxruntime.InferenceSession(path)
    carry, theirs = None, {"carry": np.zeros((1, policy.carry_size), np.float32)}
    for reading in 1000 + np.random.default_rng(1).normal(size=(6, 1, 2)).astype(np.float32):
        action, carry = policy.act(reading, carry)
        outputs = session.run(
            None, {"observation": reading} | (theirs if policy.carry_size else {})
        )
        theirs = {"carry": outputs[-1]}
        np.testing.assert_allclose(outputs[0], action, atol=1e-3)
    lost = {"observation": np.float32([[np.inf, 1000]])}
    action, *carried = session.run(None, lost | (theirs if policy.carry_size else {}))
    usual = policy.act(policy.in_units(np.zeros((1, 2), np.float32)))[0]
    np.testing.assert_allclose(action, outputs[0] if policy.carry_size else usual, atol=1e-3)
    np.testing.assert_equal(carried, [theirs["carry"]] if policy.carry_size else [])
    names = session.get_modelmeta().custom_metadata_map["observation"]
    assert json.loads(names) == ["<script>", "=1+1"]
    assert str(CHECKOUT).encode() not in path.read_bytes()


def test_the_file_is_of_a_version_that_older_runtimes_read(tmp_path):
    export_policy(policy_with(2), tmp_path / "policy.onnx")
    model = onnx.load(tmp_path / "policy.onnx")
    onnx.checker.check_model(model)
    assert {(opset.domain, opset.version) for opset in model.opset_import} == {("", 18)}
    assert model.ir_version == 8


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    policy = policy_with(1)
    honest = policy.squash
    monkeypatch.setattr(
        policy, "squash", lambda raw, window: honest(raw + torch.compiler.is_exporting(), window)
    )
    with pytest.raises(RollcastError, match="was not written"):
        export_policy(policy, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(RollcastError, match=r"pip install .*\[onnx\]"):
        export_policy(policy_with(1), tmp_path / "policy.onnx")


def test_a_recurrent_discrete_ppo_policy_exports(tmp_path):
    recurrent = {"env.id": "CartPole-v1", "policy.ppo.memory": 4, "history": 2}
    policy = learn(tiny(PPO | recurrent), tmp_path).learner.actor
    export_policy(policy, tmp_path / "policy.onnx")
    rows, carry = np.eye(4, dtype=np.float32), np.zeros((4, policy.carry_size), np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    theirs = session.run(None, {"observation": rows, "carry": carry})
    for their, own in zip(theirs, policy.step(rows, carry, None), strict=True):
        np.testing.assert_allclose(their, own, atol=1e-5)
