"""Anti-concentrated confidence bonuses.

Linear heads learn to predict pure noise from the policy's gradients. Where gradients point in a
direction that is often seen, the noise averages out. Elsewhere their outputs stay large.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from rollcast.actors.ppo import PpoActor
from rollcast.bonuses.base import Bonus, Sources, Visits
from rollcast.errors import RollcastError
from rollcast.maths.distributions import Categorical
from rollcast.nets.device import free_bytes, generator
from rollcast.nets.optimizer import OPTIMIZERS
from rollcast.nets.targets import follow, frozen_copy
from rollcast.settings.bonus import AcbSettings

GRADIENT_VALUES_AT_ONCE = 2**25
MAX_ROWS_AT_ONCE = 512


class Surprise(nn.Module):
    """-log pi(a | s), whose gradient at a row is that row's features.

    For a discrete action it is multiplied by the constant sqrt(pi). Memory starts blank.
    """

    def __init__(self, actor: PpoActor) -> None:
        super().__init__()
        self.actor = actor
        self.weights = {n: p for n, p in self.named_parameters() if not n.endswith("spread")}
        self.size = sum(weight.numel() for weight in self.weights.values())

    def forward(self, row: Tensor, drawn: Tensor) -> Tensor:
        total = row.new_zeros(())
        for part, raw, own in self.actor.choices.split(self._raw(row[None]), drawn[None]):
            log_prob = part.assess(raw, own)[0][0]
            root = (log_prob.detach() / 2).exp() if isinstance(part, Categorical) else 1.0
            total = total - root * log_prob
        return total

    @torch.no_grad()
    def actions(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        """The likeliest discrete ones. The others are sampled: at its mode, a mean has no slope."""
        choices = self.actor.choices
        raws = zip(choices.parts, self._raw(rows).split(choices.raw_sizes, dim=-1), strict=True)
        draws = [p.draw(raw, None if isinstance(p, Categorical) else rng) for p, raw in raws]
        return torch.cat(draws, dim=-1)

    def gradients(self, rows: Tensor, drawn: Tensor) -> Tensor:
        """[B, row_size] and [B, A] -> [B, size]."""
        per_row = vmap(grad(lambda w, *row: functional_call(self, w, row)), in_dims=(None, 0, 0))
        found = per_row(self.weights, rows, drawn)
        return torch.cat([gradient.flatten(1) for gradient in found.values()], dim=1)

    def _raw(self, rows: Tensor) -> Tensor:
        actor = self.actor
        blank = rows.new_zeros(len(rows), actor.trunk.memory_size)
        return actor.raw(actor.trunk(actor.scale(rows), blank))


class Heads(nn.Module):
    def __init__(self, features: int, settings: AcbSettings, rng: torch.Generator) -> None:
        super().__init__()
        self.settings = settings
        limit = features**-0.5
        first = torch.empty(settings.heads, features).uniform_(-limit, limit, generator=rng)
        self.first, self.weight, self.average = (nn.Buffer(first.clone()) for _ in range(3))
        self.iterates = nn.Buffer(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """[B, D] -> the bonus [B]."""
        weight = self.average if self.settings.average else self.weight
        return (features @ weight.T).square().amax(dim=-1)

    def loss_and_gradient(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Of mean[(W phi - y)^2] + pull mean[(W - W0)^2], by hand, to save copies of W."""
        errors, pull = features @ self.weight.T - noise, max(self.settings.pull, 0.0)
        moved = self.weight - self.first
        loss = errors.square().mean() + pull * moved.norm().square() / moved.numel()
        factors = {"beta": 2 * pull / moved.numel(), "alpha": 2 / errors.numel()}
        return loss, moved.addmm_(errors.T, features, **factors)

    def note_iterate(self) -> None:
        self.iterates.add_(1)
        self.average.lerp_(self.weight, 1 / self.iterates)


class Acb(Bonus):
    kept = (*Bonus.kept, "surprise", "normaliser", "heads", "optimizer", "fits")

    def build(self, sources: Sources) -> None:
        if not isinstance(sources.policy, PpoActor):
            raise RollcastError("bonus.kind 'acb' needs ppo's actor. Use rnd, or policy.kind ppo.")
        self.own = own = self.settings.acb
        self.surprise = Surprise(frozen_copy(sources.policy))
        size = self.surprise.size
        self.features = min(own.projection or size, size)
        self.rows_at_once = min(max(GRADIENT_VALUES_AT_ONCE // size, 1), MAX_ROWS_AT_ONCE)
        self._require_memory(size)
        # A count sketch: each weight adds to one feature, with a sign. No matrix is needed.
        rng = generator(self.seed, "bonus", "projection")
        self.places = (torch.randperm(size, generator=rng) % self.features).to(self.device)
        self.signs = (2.0 * torch.randint(2, (size,), generator=rng) - 1).to(self.device)
        self.fits = 0
        self._restart()

    def see(self, visits: Visits) -> None:
        # The copy takes the first scaling that there is. At its rate it would never get there.
        live, slow = self.sources.policy.get_submodule("inputs"), self.surprise.actor.inputs
        if not slow.count:
            follow(slow, live, 1.0)

    def score(self, rows: Tensor, rng: torch.Generator) -> Tensor:
        if self._age() < self.own.burn_in:
            return rows.new_zeros(rows.shape[:-1])
        self.normaliser.eval()  # or else a row's bonus would depend on the others in its batch
        actions = _numpy_stream(rng)
        parts = rows.flatten(0, -2).split(self.rows_at_once)
        scores = [self.heads(self.normaliser(self._features(part, actions))) for part in parts]
        return torch.cat(scores).view(rows.shape[:-1])

    def fit(self, visits: Visits, round: int) -> None:
        own, rng, losses = self.own, generator(self.seed, "bonus", round), []
        noise, actions = torch.randn(visits.fresh, own.heads, generator=rng), _numpy_stream(rng)
        self.normaliser.train()
        for chosen in torch.randint(visits.fresh, (own.updates, own.batch), generator=rng):
            rows = visits.rows(visits.count - visits.fresh + chosen).split(self.rows_at_once)
            features = self.normaliser(torch.cat([self._features(part, actions) for part in rows]))
            targets = own.noise * noise[chosen].to(self.device)
            loss, gradient = self.heads.loss_and_gradient(features.detach(), targets)
            self.optimizer.follow([gradient, *self._scale_gradients(features, targets)])
            self.heads.note_iterate()
            losses.append(loss)
        self.readings["loss"] = torch.stack(losses).mean()
        self.readings["weight_norm"] = self.heads.weight.norm()
        self.readings["average_norm"] = self.heads.average.norm()
        self.fits += 1
        is_reset = self._age() == 0
        self.see(visits)  # with no first rollouts, the policy has only just got its scaling
        follow(self.surprise.actor, self.sources.policy, 1.0 if is_reset else own.slow_rate)
        if is_reset:
            self._restart()

    def _scale_gradients(self, features: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        if not self.own.learn_scale:
            return ()
        error = nn.functional.mse_loss(features @ self.heads.weight.T, targets)
        return torch.autograd.grad(error, [*self.normaliser.parameters()])

    def _age(self) -> int:
        """Fits since the last reset."""
        return self.fits % self.own.reset_every if self.own.reset_every else self.fits

    def _restart(self) -> None:
        own, rng = self.own, generator(self.seed, "bonus", "heads", self.fits)
        self.normaliser = nn.BatchNorm1d(self.features, affine=own.learn_scale).to(self.device)
        self.heads = Heads(self.features, own, rng).to(self.device)
        kind = OPTIMIZERS[own.optimizer]
        trained = [self.heads.weight, *self.normaliser.parameters()]
        self.optimizer = kind(trained, own.learning_rate, None, own.weight_decay)

    def _features(self, rows: Tensor, rng: np.random.Generator) -> Tensor:
        gradients = self.surprise.gradients(rows, self.surprise.actions(rows, rng))
        if self.features == self.surprise.size:
            return gradients
        sketch = gradients.new_zeros(len(rows), self.features)
        return sketch.index_add_(1, self.places, gradients.mul_(self.signs))

    def _require_memory(self, size: int) -> None:
        own, free = self.own, free_bytes(self.device)
        # The weights and moments, a checkpoint's two copies of them, and the gradient's two.
        held = 3 + len(OPTIMIZERS[own.optimizer].moments)
        values = (3 * held + 2) * own.heads * self.features
        needed = 4 * (values + 3 * own.batch * self.features + 4 * self.rows_at_once * size)
        if needed > free:
            raise RollcastError(
                f"bonus.kind 'acb' would need {needed / 1e9:,.1f} GB for {own.heads:,} heads of "
                f"{self.features:,} weights each, and {free / 1e9:,.1f} GB are free. Lower "
                "bonus.acb.heads, set bonus.acb.projection, or shrink policy.ppo.hidden."
            )


def _numpy_stream(rng: torch.Generator) -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, (), generator=rng, device=rng.device)))
