"""A model as one ONNX file that takes a step of `forecast`'s mean at each call."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.errors import RollcastError
from rollcast.exporters.onnx import open_session, serialised, traced
from rollcast.exporters.service import TOLERANCE
from rollcast.models.base import Draw, WorldModel
from rollcast.nets.device import generator
from rollcast.storage.files import publishing_file

INPUTS, OUTPUTS = ["past", "inputs", "carry"], ["states", "next_carry"]

CHECKED_STEPS = 30


class _ModelGraph(torch.nn.Module):
    """The carry is a flag that the run has begun, and then each member's own carry."""

    def __init__(self, model: WorldModel) -> None:
        super().__init__()
        self.model, self.spec, self.draw = model, model.spec, Draw(generator(0))
        self.shares = torch.tensor(model.estimate(np.eye(model.members))[0], dtype=torch.float32)

    def forward(self, past: Tensor, inputs: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        model, count = self.model, len(self.spec.actions)
        fresh = self.start(past)
        kept = carry[:, 1:].unflatten(1, (model.members, -1)).transpose(0, 1)
        given = self._encode(inputs[:, :count]), inputs[:, count:]
        action, outside = (part.expand(model.members, -1, -1) for part in given)
        after, prediction = model.step(
            kept.where(carry[:, :1] > 0, fresh), action, outside, self.draw
        )
        states = prediction.observation[..., : len(self.spec.states)] * self.shares[:, None, None]
        flag = torch.ones_like(carry[:, :1])
        return states.sum(dim=0), torch.cat([flag, after.transpose(0, 1).flatten(1)], dim=1)

    def start(self, past: Tensor) -> Any:
        spec, model = self.spec, self.model
        states, actions, outside = past.split(
            [len(spec.states), len(spec.actions), len(spec.outside)], -1
        )
        if spec.acts_on == "own_row":
            actions = torch.cat([actions[:, 1:], actions[:, :1]], dim=1)
        rows = torch.cat([states, outside, self._encode(actions)], dim=-1).flatten(1)
        return model.start(rows[:, : spec.window_size(model.history)].expand(model.members, -1, -1))

    def _encode(self, actions: Tensor) -> Tensor:
        if not self.spec.is_discrete:
            return actions
        columns = zip(self.spec.actions, actions.split(1, dim=-1), strict=True)
        hot = [(v == torch.tensor(a.levels)).float() if a.levels else v for a, v in columns]
        return torch.cat(hot, dim=-1)


def export_model(
    model: WorldModel, rollouts: Rollouts, path: Path, stamp: Mapping[str, object] = {}
) -> None:
    """Nothing is written unless ONNX Runtime gives the model's own forecast of recorded rows."""
    spec, graph = model.spec, _ModelGraph(model.cpu())
    given = spec.action_names + spec.outside
    past = torch.zeros(2, model.history, len(spec.states + given))
    if spec.images or not given or not isinstance(fresh := graph.start(past), Tensor):
        raise RollcastError(
            "only a model with inputs, without images and with one tensor as its carry can be "
            "written as ONNX. Use model.forecast(), or set model.kind to auto."
        )
    size = 1 + model.members * fresh.shape[-1]
    facts: dict[str, object] = {"past": spec.states + given, "inputs": given, "states": spec.states}
    examples = past, torch.zeros(2, len(given)), torch.zeros(2, size)
    facts["period_s"] = spec.period_s
    content = serialised(traced(graph, examples, INPUTS, OUTPUTS, "model"), {**stamp, **facts})
    _require_agreement(model, rollouts, open_session(content), size, path)
    with publishing_file(path) as draft:
        draft.write_bytes(content)


def _require_agreement(
    model: WorldModel, rollouts: Rollouts, session: Any, size: int, path: Path
) -> None:
    timeline, count = Timeline(rollouts, rollouts.learnable), len(model.spec.states)
    first = int(timeline.after.argmax())
    ahead = timeline.rows[timeline.ahead(np.array([first]), model.history + CHECKED_STEPS)[:, 0]]
    seen = rollouts.observation[ahead]
    rows = np.hstack([seen[:, :count], rollouts.action[ahead], seen[:, count:]])
    past, future = rows[: model.history], rows[model.history :, count:]
    unfinished = past.copy()
    if model.spec.acts_on == "next_row":
        unfinished[-1, count : count + len(model.spec.actions)] = np.nan
    expected, carry = model.forecast(unfinished, future).mean, np.zeros((1, size), np.float32)
    ranges = np.ptp(rollouts.observation[:, :count], axis=0) + 1e-6
    for inputs, wanted in zip(future, expected, strict=True):
        states, carry = session.run(
            None, {"past": past[None], "inputs": inputs[None], "carry": carry}
        )
        gap = (np.abs(states - wanted) / (ranges + np.abs(wanted - past[-1, :count]))).max()
        if not gap <= TOLERANCE:
            raise RollcastError(
                f"{path} was not written: ONNX Runtime disagrees with the model, by {gap:.2%} of a "
                "state's range. Install the versions in constraints.txt."
            )
