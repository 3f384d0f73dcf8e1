"""A policy as one C99 file, with no heap and no library but the standard one.

emx-onnx-cgen writes the policy's graph. A linear MPC's graph also poses its programme, and the
file's own active-set solver finds the move. DAQP generates no code from Python, and OSQP's is a
project of many files.
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jinja2
import numpy as np
import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.errors import RollcastError, describe
from rollcast.exporters.onnx import traced
from rollcast.exporters.qp import DeferredMpc, qp_tables
from rollcast.exporters.service import Exported, InService, require_agreement
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.operation import limits_of
from rollcast.plant.control.status import Status
from rollcast.plugins import import_extra
from rollcast.storage.files import publishing_file

MARK = "/* Written by rollcast."
LIBRARY_STACK = 1024  # bytes, for the deepest function of the C library
MEANINGS = {
    "limits": "as listed above",
    "low": "of each action's range",
    "high": "likewise",
    "off": "1 switches off the setpoint of that state",
    "manual": "1 leaves that action to the operator",
}


class _Field(NamedTuple):
    """Of the settings' struct."""

    name: str
    meaning: str
    start: int  # in the operation
    values: np.ndarray


class _Graph(torch.nn.Module):
    """C has no empty arrays, so the carry gets a last column, which holds the status."""

    def __init__(self, policy: NetworkActor, mpc: MpcLaw | None) -> None:
        super().__init__()
        self.service = InService(deepcopy(policy))
        if mpc:
            self.service.policy.law = DeferredMpc(mpc.problem, mpc.dynamics, **mpc.config)

    def forward(
        self, observation: Tensor, carry: Tensor, applied: Tensor, operation: Tensor, moves: Tensor
    ) -> Any:
        law = getattr(self.service.policy, "law", None)
        if isinstance(law, DeferredMpc):
            law.handed = moves
        action, following = self.service(observation, carry[:, :-1], applied, operation)
        is_read = self.service.is_good(observation).all(dim=1, keepdim=True)
        status = following[:, :1] if law else (~is_read).float() * float(Status.HOLDING)
        # An input that nothing reads would be left out of the generated function.
        noted = law.parameters_noted if isinstance(law, DeferredMpc) else moves + operation[:, :1]
        return action, torch.cat([following, status], dim=1), noted


def export_c(policy: NetworkActor, path: Path, stamp: Mapping[str, object] = {}) -> None:
    """Nothing is written unless it compiles, and then gives the policy's own actions."""
    mpc = _exportable_mpc(policy)
    name = re.sub(r"^(?![a-z])", "controller_", re.sub(r"[^a-z0-9]+", "_", path.stem.lower()))
    spec, actions = policy.spec, len(policy.spec.actions)
    sizes = {
        "readings": len(spec.observed) + spec.pixels,
        "carry": policy.carry_size + 1,
        "actions": actions,
    }
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("rollcast.exporters", ""), trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"comment": _comment, "numbers": _numbers}
    controller = policy if isinstance(policy, Controller) else None
    operation = controller.operation[0].numpy(force=True) if controller else np.zeros(1)
    graph = _graph_source(_Graph(policy, mpc), name, [*sizes.values(), len(operation), 2 * actions])
    render = partial(
        pages.get_template("controller.c.jinja").render,
        mark=MARK,
        stamp=stamp,
        name=name,
        spec=spec,
        sizes=sizes,
        statuses=Status,
        limits=limits_of(controller.problem, spec) if controller else (),
        operation=operation,
        settings=_settings(controller) if controller else (),
        graph=graph,
        qp=mpc and qp_tables(mpc),
    )
    with TemporaryDirectory() as scratch:
        draft_source = render(stack=0)
        require_agreement(policy, compiled(draft_source, name, Path(scratch)), "the C code", path)
        source = render(stack=f"{_stack_bytes(Path(scratch)):,}")
    with publishing_file(path) as draft:
        draft.write_text(source + "\n", encoding="ascii")


def compiled(source: str, name: str, folder: Path) -> Exported:
    (folder / "policy.c").write_text(source)
    _compile(folder, "-O2", "-shared", "-o", "policy.so", "-lm")
    step = getattr(ctypes.CDLL(str(folder / "policy.so")), f"{name}_step")
    step.argtypes = [np.ctypeslib.ndpointer(np.float32, flags="C")] * 4

    def run(observation: np.ndarray, carry: np.ndarray, applied: np.ndarray) -> Any:
        carry, action = np.pad(carry, [(0, 0), (0, 1)]), np.empty(applied.shape, np.float32)
        for row in zip(carry, observation, np.ascontiguousarray(applied), action, strict=True):
            step(*row)
        return action, carry[:, :-1]

    return run


def _compile(folder: Path, *flags: str) -> None:
    """It leaves the size of each function's stack frame in a file."""
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if compiler is None:
        raise RollcastError("the C code is checked before it is written. Install a C compiler.")
    command = [compiler, "-std=c99", "-fPIC", "-fstack-usage", "policy.c", *flags]
    built = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if built.returncode:
        raise RollcastError(f"{compiler} cannot compile the C code: {built.stderr[:300]}")


def _stack_bytes(folder: Path) -> int:
    """With and without optimisation. No function calls itself, and no node of the graph another."""
    _compile(folder, "-O0", "-c", "-o", "plain.o")
    totals = []
    for file in folder.glob("*.su"):
        frames = [line.split("\t") for line in file.read_text().splitlines()]
        nodes = [int(size) for place, size, _ in frames if re.search(r":node\d+_", place)]
        totals.append(sum(int(size) for _, size, _ in frames) - sum(nodes) + max(nodes, default=0))
    return max(totals) + LIBRARY_STACK


def _settings(controller: Controller) -> list[_Field]:
    values = controller.operation[0].numpy(force=True)
    fields = (
        _Field(key, MEANINGS[key], place.start, values[place])
        for key, place in controller.operation_places._asdict().items()
    )
    fixed = () if controller.law.is_adjustable else ("limits", "off")
    return [field for field in fields if len(field.values) and field.name not in fixed]


def _exportable_mpc(policy: NetworkActor) -> MpcLaw | None:
    law = policy.law if isinstance(policy, Controller) else None
    if isinstance(law, MpcLaw) and law.dynamics.is_linear:
        return law
    if policy.plans:
        what = "this MPC is nonlinear, so it" if isinstance(law, MpcLaw) else "a sampling planner"
        raise RollcastError(
            f"{what} cannot be written as C. Train a policy that copies it: set policy.kind to "
            "imitation and policy.imitation.teacher to planner."
        )
    return None


def _graph_source(graph: _Graph, name: str, sizes: list[int]) -> str:
    generator = import_extra("emx_onnx_cgen.compiler", "c", "C export")
    inputs, outputs = (
        ["observation", "carry", "applied", "operation", "moves"],
        ["action", "kept", "noted"],
    )
    examples = tuple(torch.zeros(1, size) for size in sizes)
    model = traced(graph, examples, inputs, outputs, "policy", is_batched=False)
    # Thresholds of 0 keep every temporary off the heap, and every weight in the file.
    options = generator.CompilerOptions(
        model_name=f"{name}_graph", large_temp_threshold_bytes=0, large_weight_threshold=0
    )
    try:
        return _self_contained(generator.Compiler(options).compile(model), name)
    except Exception as error:
        cause = describe(error).partition("\n")[0]
        raise RollcastError(f"this policy cannot be written as C ({cause}). Use ONNX.") from error


def _self_contained(source: str, name: str) -> str:
    """With no name that another file could see, and with the casts that strict C99 asks for."""
    source = re.sub(r"(?m)^(?:extern )?(const .*\bweight\d+_)", r"static \1", source)
    source = re.sub(rf"(?m)^(\w+ {name}_graph(_load)?\()", r"static inline \1", source)
    calls = re.compile(r"(?m)^( +node\d+_\w+\()(.*)\);$")
    return calls.sub(lambda m: f"{m[1]}(void *){m[2].replace(', ', ', (void *)')});", source)


def _comment(text: object) -> str:
    """No name can then end the comment that it stands in."""
    return json.dumps(text).replace("*", r"\u002a").replace("?", r"\u003f")


def _numbers(table: np.ndarray) -> str:
    if table.ndim == 1:
        return f"{{{', '.join(map(repr, table.tolist()))}}}"
    return "{\n" + ",\n".join(f"    {_numbers(row)}" for row in table) + "\n}"
