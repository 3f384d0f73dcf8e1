"""A policy as one C99 file, with no heap and no library but the standard one.

emx-onnx-cgen writes the policy's graph. A linear MPC's graph also gives its situation, and the
file's own active-set solver finds the move for it. DAQP generates no code from Python, and OSQP's
is a project of many files.
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import numpy as np
import torch
from torch import Tensor

from rollcast.actors.network import NetworkActor
from rollcast.errors import RollcastError, describe
from rollcast.exporters.onnx import traced
from rollcast.exporters.service import Exported, InService, require_agreement
from rollcast.plant.control.controller import STATUSES, Controller
from rollcast.plant.control.law import Law, LawContext, LawInput
from rollcast.plant.control.mpc import MpcLaw, at_zero
from rollcast.plugins import import_extra
from rollcast.storage.files import publishing_file

MARK = "/* Written by rollcast."
FIRMNESS = 1e-9  # the softness of a hard constraint, which keeps the solver's matrices invertible


class _Deferred(Law):
    """Stands in for an MPC. It notes the situation, and makes the move that it is handed."""

    move: Tensor
    situation: Tensor

    def forward(self, now: LawInput, memory: Tensor, more: LawContext) -> tuple[Tensor, Tensor]:
        self.situation = torch.cat([part.flatten(1) for part in now], dim=1)
        return self.moved(more.applied, self.move), memory


class _Graph(torch.nn.Module):
    """C has no empty arrays, so the carry gets a last column, which says if a reading was bad."""

    def __init__(self, policy: NetworkActor, has_qp: bool) -> None:
        super().__init__()
        self.service, self.has_qp = InService(deepcopy(policy)), has_qp
        if isinstance(own := self.service.policy, Controller) and has_qp:
            own.law = _Deferred(own.problem, own.dynamics)

    def forward(self, observation: Tensor, carry: Tensor, applied: Tensor, move: Tensor) -> Any:
        law = getattr(self.service.policy, "law", None)
        if isinstance(law, _Deferred):
            law.move = move
        action, following = self.service(observation, carry[:, :-1], applied)
        is_read = self.service.is_good(observation).all(dim=1, keepdim=True)
        status = following[:, :1] if law else (~is_read).float() * STATUSES.index("holding")
        situation = law.situation if isinstance(law, _Deferred) else move + 1
        return action, torch.cat([following, status], dim=1), situation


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
    source = pages.get_template("controller.c.jinja").render(
        mark=MARK,
        stamp=stamp,
        name=name,
        spec=spec,
        sizes=sizes,
        statuses=STATUSES,
        graph=_graph_source(_Graph(policy, bool(mpc)), name, [*sizes.values(), actions]),
        qp=mpc and _dual_programme(mpc),
    )
    with TemporaryDirectory() as scratch:
        require_agreement(policy, compiled(source, name, Path(scratch)), "the C code", path)
    with publishing_file(path) as draft:
        draft.write_text(source + "\n", encoding="ascii")


def compiled(source: str, name: str, folder: Path) -> Exported:
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if compiler is None:
        raise RollcastError("the C code is checked before it is written. Install a C compiler.")
    (folder / "policy.c").write_text(source)
    flags = ["-std=c99", "-O2", "-shared", "-fPIC", "policy.c", "-o", "policy.so", "-lm"]
    built = subprocess.run([compiler, *flags], cwd=folder, capture_output=True, text=True)
    if built.returncode:
        raise RollcastError(f"{compiler} cannot compile the C code: {built.stderr[:300]}")
    step = getattr(ctypes.CDLL(str(folder / "policy.so")), f"{name}_step")
    step.argtypes = [np.ctypeslib.ndpointer(np.float32, flags="C")] * 4

    def run(observation: np.ndarray, carry: np.ndarray, applied: np.ndarray) -> Any:
        carry, action = np.pad(carry, [(0, 0), (0, 1)]), np.empty(applied.shape, np.float32)
        for row in zip(carry, observation, np.ascontiguousarray(applied), action, strict=True):
            step(*row)
        return action, carry[:, :-1]

    return run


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
    inputs, outputs = ["observation", "carry", "applied", "move"], ["action", "kept", "situation"]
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


def _dual_programme(mpc: MpcLaw) -> dict[str, np.ndarray]:
    """With p = [situation, 1], the constraints' multipliers m >= 0 minimise

        m coupling m / 2 - m excess p,   and then   move = free p - pull m.

    The QP is affine in p, so its matrices are read off at unit vectors.
    """
    zero = at_zero(mpc.problem, mpc.dynamics)
    edges = np.cumsum([part.size for part in zero])
    probes = np.hsplit(np.eye(edges[-1] + 1, edges[-1]), edges[:-1])
    shaped = (p.reshape(len(p), *z.shape[1:]) for p, z in zip(probes, zero, strict=True))
    programme = mpc.programme(LawInput(*shaped))
    rows, plans = programme.rows[0], programme.unconstrained()
    pull = np.linalg.solve(programme.hessian[0], rows.T)
    coupling = rows @ pull + np.diag(programme.softness)
    # Each constraint is scaled to a coupling of 1, so that one tolerance suits them all.
    scale = coupling.diagonal() ** -0.5
    free, excess = plans[:, : mpc.actions], (plans @ rows.T - programme.bounds) * scale
    for values in (free, excess):
        values[:-1] -= values[-1]
    return {
        "free": free.T,
        "excess": excess.T,
        "coupling": coupling * scale * scale[:, None] + FIRMNESS * np.eye(len(rows)),
        "pull": pull[: mpc.actions] * scale,
    }


def _comment(text: object) -> str:
    """No name can then end the comment that it stands in."""
    return json.dumps(text).replace("*", r"\u002a").replace("?", r"\u003f")


def _numbers(matrix: np.ndarray) -> str:
    return ",\n".join(f"    {{{', '.join(map(repr, row))}}}" for row in matrix.tolist())
