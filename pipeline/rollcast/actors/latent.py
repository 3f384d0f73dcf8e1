"""Dreamer's actor. It brings its own copy of the encoder and the recurrent core."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.base import Rng
from rollcast.actors.limits import decoded
from rollcast.actors.network import NetworkActor
from rollcast.data.spec import Spec
from rollcast.maths.latents import CategoricalLatent, Noise, UnitNormalLatent
from rollcast.nets.normed import normed_mlp
from rollcast.nets.rssm import Rssm, Sizes
from rollcast.nets.scaler import Scaler


class LatentActor(NetworkActor):
    """The carry is the core's state, then the last action as the core takes it."""

    limits: Any  # a scaler of the limits, under the name that it is stored by

    def __init__(
        self,
        spec: Spec,
        *,
        sizes: dict[str, Any],
        width: int,
        layers: int,
        unimix: float,
        samples_state: bool = True,
    ) -> None:
        config = {"width": width, "layers": layers, "unimix": unimix}
        super().__init__(spec, sizes=sizes, samples_state=samples_state, **config)
        self.core = Rssm(Sizes(**sizes)).requires_grad_(False)
        self.carry_size = self.core.size + spec.action_size
        self.choice: CategoricalLatent | UnitNormalLatent = UnitNormalLatent(spec.action_size)
        if spec.is_discrete:
            self.choice = CategoricalLatent(1, spec.action_size, unimix)
        self.head = normed_mlp(self.core.size, width, layers, self.choice.raw_size)
        self.limits = Scaler(spec.action_size)
        self.limits.set_range(spec.encoded_limits)
        self.levels = nn.Buffer(torch.tensor(spec.actions[0].levels).float()[:, None])

    def encode(self, drawn: Tensor) -> Tensor:
        """A draw as an encoded action in the data's units. The bound lets the gradient through."""
        if self.spec.is_discrete:
            return drawn
        return self.limits.restore(drawn / drawn.detach().abs().clamp(min=1))

    def forward(self, observation: Tensor, carry: Tensor, rng: Rng = None) -> tuple[Tensor, Tensor]:
        return self._choose(observation, carry, rng)[:2]

    @torch.no_grad()
    def sample(
        self, observation: Any, carry: np.ndarray | None = None, *, rng: Rng = None
    ) -> tuple[Any, Any, np.ndarray]:
        """`act`, with the action's log-probability before the carry. With `rng`, it explores.

        A continuous action's is that of its draw, on a scale of -1 to 1 and before the bound.
        """
        rows, carry, is_single = self._given(observation, carry)
        seen, before = (torch.tensor(part, device=self.device) for part in (rows, carry))
        action, memory, raw, drawn = self._choose(seen, before, rng)
        log_prob = self.choice.log_prob(raw, drawn).numpy(force=True)
        actions = self._native(action.numpy(force=True), is_single)
        return actions, float(log_prob[0]) if is_single else log_prob, memory.numpy(force=True)

    def _choose(
        self, observation: Tensor, carry: Tensor, rng: Rng
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The action and the carry, then the raw distribution and the draw from it."""
        core, noise = self.core, None if rng is None else _noise_from(rng)
        states, outside, pixels = core.prepare(observation)
        state, last = carry[:, : core.size], carry[:, core.size :]
        of_state = noise if self.config["samples_state"] else None
        state, _ = core.see(state, last, outside, core.embed(states, pixels), of_state)
        action = self.encode(drawn := self.choice.draw(raw := self.head(state), noise))
        carry = torch.cat([state, core.actions(action)], dim=1)
        return decoded(action, self.levels) if self.spec.is_discrete else action, carry, raw, drawn

    def told(self, observation: Tensor, carry: Tensor, applied: Tensor) -> Tensor:
        encoded = (applied == self.levels.T).to(applied) if self.spec.is_discrete else applied
        told = torch.cat([carry[:, : self.core.size], self.core.actions(encoded)], dim=1)
        return told.where(applied.isfinite().all(dim=1, keepdim=True), carry)

    def in_model(self, observation: Tensor, carry: Tensor, state: Any) -> tuple[Tensor, Tensor]:
        """It reads the model's state as in its dreams. Decoding and encoding it would blur it."""
        if not isinstance(state, Tensor):  # the judge's
            return super().in_model(observation, carry, state)
        drawn = self.choice.draw(self.head(state.flatten(0, -2)), None)
        return self.encode(drawn), carry

    def carry_within(self, window: Tensor) -> Tensor:
        return self.carry_after_watching(window)

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        readings = self.core.readings.restore(torch.from_numpy(standardised).to(self.device))
        return readings.cpu().numpy()


def _noise_from(rng: np.random.Generator) -> Noise:
    return lambda like: torch.as_tensor(rng.random(tuple(like.shape), np.float32)).to(like)
