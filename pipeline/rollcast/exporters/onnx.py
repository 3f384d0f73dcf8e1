"""A policy as one ONNX file, in the plant's units, with its scaling, limits and carry inside."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.errors import RollcastError, describe
from rollcast.exporters.service import InService, require_agreement
from rollcast.plugins import import_extra
from rollcast.storage.files import publishing_file

# The oldest that torch writes without converting. ONNX Runtime has read both since 1.14.
OPSET, IR_VERSION = 18, 8


class _PolicyGraph(torch.nn.Module):
    """A policy with no memory takes no carry, since not every runtime accepts an empty input."""

    def __init__(self, policy: NetworkActor) -> None:
        super().__init__()
        self.service = InService(policy)

    def forward(
        self, observation: Tensor, carry: Tensor | None = None, applied: Tensor | None = None
    ) -> Any:
        if carry is None:
            return self.service(observation, observation[:, :0], observation[:, :0])[0]
        return self.service(observation, carry, applied)


def export_policy(policy: NetworkActor, path: Path, stamp: Mapping[str, object] = {}) -> None:
    """Nothing is written unless ONNX Runtime gives the policy's own actions."""
    if policy.plans:
        raise RollcastError(
            "a planner cannot be written as ONNX. Train a policy that copies it: set policy.kind "
            "to imitation and policy.imitation.teacher to planner. A linear MPC exports as FILE.c."
        )
    spec, has_carry = policy.spec, bool(policy.carry_size)
    sizes = len(spec.observed) + spec.pixels, policy.carry_size, len(spec.actions)
    examples = tuple(torch.zeros(2, size) for size in sizes[: 1 + 2 * has_carry])
    inputs, outputs = ["observation", "carry", "told"][: len(examples)], ["action", "next_carry"]
    model = traced(_PolicyGraph(policy), examples, inputs, outputs[: 1 + has_carry], "policy")
    if has_carry:
        _make_applied_optional(model.graph, len(spec.actions))
    facts: dict[str, object] = {"observation": spec.observed, "action": spec.action_names}
    facts["period_s"] = spec.period_s
    facts |= {"image": spec.image_shape} if spec.images else {}
    session = open_session(content := serialised(model, {**stamp, **facts}))

    def run(observation: np.ndarray, carry: np.ndarray, applied: np.ndarray) -> Any:
        memory = {"carry": carry, "applied": applied} if has_carry else {}
        return (*session.run(None, {"observation": observation} | memory), carry)[:2]

    require_agreement(policy, run, "ONNX Runtime", path)
    with publishing_file(path) as draft:
        draft.write_bytes(content)


def _make_applied_optional(graph: Any, actions: int) -> None:
    """An input that is also an initializer may be left out. It is one row of NaN then."""
    from onnx import helper, numpy_helper

    graph.input[-1].name = "applied"
    graph.input[-1].type.tensor_type.shape.dim[0].dim_param = "batch_or_1"
    defaults: dict[str, np.ndarray] = {
        "applied": np.full((1, actions), np.nan, np.float32),
        "one_column": np.ones(1, np.int64),
    }
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in defaults.items())
    nodes = [
        helper.make_node("Shape", ["observation"], ["rows"], end=1),
        helper.make_node("Concat", ["rows", "one_column"], ["column"], axis=0),
        helper.make_node("Expand", ["applied", "column"], ["told"]),
    ]
    for node in reversed(nodes):
        graph.node.insert(0, node)


def open_session(content: bytes) -> Any:
    onnxruntime = import_extra("onnxruntime", "onnx", "ONNX export")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # or it warns that `applied` is no constant
    return onnxruntime.InferenceSession(content, options)


def traced(
    graph: torch.nn.Module,
    examples: tuple[torch.Tensor, ...],
    inputs: list[str],
    outputs: list[str],
    what: str,
    is_batched: bool = True,
) -> Any:
    """As ONNX's `ModelProto`. If it `is_batched`, it takes a batch of any size."""
    import_extra("onnxscript", "onnx", "ONNX export")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                graph.eval(),
                examples,
                input_names=inputs,
                output_names=outputs,
                dynamic_shapes=[{0: "batch"}] * len(examples) if is_batched else None,
                opset_version=OPSET,
                dynamo=True,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = describe(error.__cause__ or error).partition("\n")[0]
        raise RollcastError(f"this {what} cannot be written as ONNX ({cause}).") from error
    assert program is not None
    model = program.model_proto
    model.ir_version, top = IR_VERSION, model.graph
    for part in (top, *top.node, *top.input, *top.output, *top.value_info):
        del part.metadata_props[:]  # newer than that version, and with this machine's paths
    return model


def serialised(model: Any, facts: Mapping[str, object]) -> bytes:
    """With the `facts` as JSON in its metadata."""
    for key, value in facts.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return bytes(model.SerializeToString())
