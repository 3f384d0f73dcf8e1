"""The loss of PPO's warm start."""

import torch
from torch import Tensor

from rollcast.actors.ppo import PpoActor
from rollcast.data.transitions import Transitions

BATCH, REMEMBERED_ROWS = 256, 16


def cloning_loss(actor: PpoActor, data: Transitions, rng: torch.Generator) -> Tensor:
    """Cross-entropy for each discrete action, and the squared error of the best continuous ones.

    The spread of those stays as it was, so that the policy still explores.
    """
    trunk, limits, choices = actor.trunk, actor.limits, actor.choices
    length = REMEMBERED_ROWS if trunk.memory_size else 1
    first = data.draw(BATCH // length, rng)
    rows = first + torch.arange(length, device=first.device)[:, None].minimum(data.after[first])
    window, logged = data.window[rows], data.action[rows]
    memory, is_first = window.new_zeros(len(first), trunk.memory_size), rows < 0
    features = trunk.unroll(actor.scale(window), memory, is_first, noisy=True)
    raws = actor.raw(features).split(choices.raw_sizes, dim=-1)
    losses = [
        -(raw.log_softmax(dim=-1) * logged[..., place]).sum(dim=-1).mean()
        for raw, place in zip(raws, limits.places.values(), strict=False)
    ]
    if columns := actor.continuous:
        low, high = (bound[..., columns] for bound in limits.bounds(window))
        wanted = (limits.decode(logged)[..., columns] - low) / (high - low).clamp(min=1e-12)
        best = choices.parts[-1].share(choices.parts[-1].draw(raws[-1], None))
        losses.append((best - wanted.clamp(0, 1)).square().mean())
    return torch.stack(losses).sum()
