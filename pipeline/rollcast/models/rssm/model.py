"""The recurrent core with the heads that say what its states mean."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.data.sequences import Batch
from rollcast.data.spec import Spec
from rollcast.data.transitions import newest
from rollcast.errors import RollcastError
from rollcast.maths.latents import noise_from
from rollcast.maths.symlog import BINS, two_hot_mean
from rollcast.models.base import Draw, Prediction, WorldModel
from rollcast.nets.normed import ImageDecoder, normed_mlp
from rollcast.nets.rssm import Rssm, Sizes


class RssmModel(WorldModel):
    """The carry is the core's state."""

    has_row_carry = True

    def __init__(
        self, spec: Spec, history: int, *, sizes: dict[str, Any], has_continue: bool
    ) -> None:
        super().__init__(spec, history, sizes=sizes, has_continue=has_continue)
        self.core = core = Rssm(size := Sizes(**sizes))

        def head(outputs: int) -> nn.Sequential:
            return normed_mlp(core.size, size.width, size.layers, outputs)

        self.vector_head = head(size.states) if size.states else None
        self.image_head = ImageDecoder(core.size, size.image, size.depth) if size.image else None
        self.reward_head = head(BINS) if spec.has_reward else None
        self.continue_head = head(1) if has_continue else None

    def start(self, window: Tensor) -> Tensor:
        spec = self.spec
        if spec.images:
            raise RollcastError("this model sees images, which a forecast's rows cannot hold.")
        pairs = nn.functional.pad(window, (spec.action_size, 0))
        pairs = pairs.unflatten(-1, (self.history, -1)).movedim(-2, 0)
        actions, rows = pairs.split([spec.action_size, len(spec.observed)], dim=-1)
        is_first = rows.new_zeros(rows.shape[:-1], dtype=torch.bool)
        return self.core.observe(rows, actions, is_first, None)[0][-1]

    def step(
        self, carry: Tensor, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Tensor, Prediction]:
        core, outside = self.core, outside.expand(*carry.shape[:-1], -1)
        inputs = carry, core.actions(action), core.prepare_outside(outside)
        state = core.imagine(*inputs, noise_from(draw.rng)) if draw.sample else core.expect(*inputs)
        observation = torch.cat([self.states(state), outside], dim=-1)
        return state, Prediction(observation, self.reward(state), self.ending(state))

    def observe(self, carry: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        core = self.core
        states, outside, pixels = core.prepare(observation)
        return core.see(carry, core.actions(action), outside, core.embed(states, pixels), None)[0]

    def embed(self, rows: Tensor) -> Tensor:
        """The encoder's view of the newest observation in a window."""
        row = newest(rows, len(self.spec.observed) + self.spec.pixels)
        states, _, pixels = self.core.prepare(row)
        return self.core.embed(states, pixels)

    def states(self, state: Tensor) -> Tensor:
        return self.core.restore(self.vector_head(state)) if self.vector_head else state[..., :0]

    def reward(self, state: Tensor) -> Tensor | None:
        """On arrival in `state`."""
        return two_hot_mean(self.reward_head(state)) if self.reward_head else None

    def ending(self, state: Tensor) -> Tensor | None:
        return (-self.continue_head(state)[..., 0]).sigmoid() if self.continue_head else None

    @torch.no_grad()
    def film(self, batch: Batch, context: int) -> np.ndarray | None:
        if self.image_head is None:
            return None
        core, known = self.core, slice(context)
        seen, _ = core.observe(batch.row[known], batch.action[known], batch.is_first[known], None)
        states = list(seen)
        for row, action in zip(batch.row[context:], batch.action[context:], strict=True):
            outside = core.prepare(row)[1]
            states.append(core.imagine(states[-1], core.actions(action), outside, None))
        pixels = (255 * (self.image_head(torch.stack(states)) + 0.5)).round().clamp(0, 255)
        return pixels.unflatten(-1, core.sizes.image).to(torch.uint8).cpu().numpy()
