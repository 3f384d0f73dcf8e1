"""One step of a state-space system on tensors. `plant.system` explains its arrays."""

import torch
from torch import Tensor


def advance(
    hidden: Tensor, readout: Tensor, state: Tensor, inputs: Tensor
) -> tuple[Tensor, Tensor]:
    """From `state` [..., B, n] and `inputs` [..., B, m]: the next state, uncorrected, and y."""
    features = torch.cat([state, inputs, torch.ones_like(state[..., :1])], dim=-1)
    if hidden.numel():
        features = torch.cat([features, (features @ hidden).tanh()], dim=-1)
    outputs = features @ readout
    return outputs[..., : state.shape[-1]], outputs[..., state.shape[-1] :]
