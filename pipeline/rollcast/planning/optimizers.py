"""Searches over sequences of actions: random shooting, the cross-entropy method and MPPI."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.limits import Limits
from rollcast.settings.mpc import MpcSettings

# Plans [H, B, N, A] -> their returns [B, N], and the plans as the limits let them be carried out.
Score = Callable[[Tensor], tuple[Tensor, Tensor]]
# The share of a discrete choice that stays uniform, so that no level is ever ruled out.
EVEN_SHARE, EVEN_SHARE_AT_START = 0.1, 0.5
DECADES = 2.5  # between the largest and the smallest of the refining candidates


class PlanOptimizer(ABC):
    """Searches for the plans with the highest score, for several episodes at once."""

    starts_warm = False  # it wants the rest of its last plan back

    def __init__(self, settings: MpcSettings, limits: Limits, refines: bool = True) -> None:
        self.settings, self.limits, self.refines = settings, limits, refines

    @abstractmethod
    def draw_noise(self, rng: np.random.Generator) -> Tensor:
        """All the random numbers of one search. Every episode gets the same."""

    @abstractmethod
    def optimize(self, score: Score, last: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The best plans [H, B, A] and their returns [B].

        If it starts warm, a row of `last` is a 1 and the last plan, or zeros where there is none.
        """

    def _normal(self, passes: int, rng: np.random.Generator) -> Tensor:
        own, actions = self.settings, len(self.limits.low)
        shape = passes, own.horizon, 1, own.candidates, actions
        return torch.from_numpy(rng.standard_normal(shape, np.float32))


class Shooting(PlanOptimizer):
    """The best of uniform random plans."""

    def draw_noise(self, rng: np.random.Generator) -> Tensor:
        return self._normal(1, rng)[0]

    def optimize(self, score: Score, last: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        limits = self.limits
        plans = torch.lerp(limits.low, limits.high, torch.special.ndtr(noise))
        plans = _with_levels(plans, limits, noise, torch.ones_like(limits.encode(plans)))
        best, returns = _best(*score(plans.expand(-1, len(last), -1, -1)), 1)
        return best[:, :, 0], returns[:, 0]


class CrossEntropy(PlanOptimizer):
    """Each pass draws its plans around the best ones of the pass before."""

    starts_warm = True

    def draw_noise(self, rng: np.random.Generator) -> Tensor:
        """Correlated from step to step, and simple in the `refining` candidates."""
        noise, kept = self._normal(self.settings.iterations, rng), self.settings.smoothing
        level, pulse = noise[:, :1].clone(), noise[:, -1:].clone()
        for step in range(1, self.settings.horizon):
            noise[:, step] = kept * noise[:, step - 1] + (1 - kept**2) ** 0.5 * noise[:, step]
        fading = 0.5 ** torch.arange(self.settings.horizon).view(-1, 1, 1, 1)
        sizes = 10 ** (DECADES * torch.linspace(1, -1, self.settings.candidates)[:, None])
        return (sizes * (level + 2 * pulse * fading)).where(self.refining, noise)

    @property
    def refining(self) -> Tensor:
        """[N, A]: the later half of the candidates, in their continuous actions.

        They add a level and a fading pulse, of ever smaller size. A few dozen plans that all vary
        widely at every step would hold none near a good one, and the action would chatter.
        """
        count, actions = self.settings.candidates, self.limits.spec.actions
        is_continuous = torch.tensor([self.refines and not action.levels for action in actions])
        return (2 * torch.arange(count) >= count)[:, None] & is_continuous

    def optimize(self, score: Score, last: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        own, limits = self.settings, self.limits
        start = last[:, 1:].unflatten(1, (own.horizon, -1)).transpose(0, 1)
        is_warm = ((last[:, 0] > 0) & own.warm_start)[:, None, None]
        best = mean = start[:, :, None].where(is_warm, (limits.low + limits.high) / 2)
        std = own.spread * (limits.high - limits.low) / 2
        chances = _evened(limits.encode(best) * is_warm, limits, EVEN_SHARE_AT_START)
        # Every other one starts from a constant plan, or else the noise in a plan's end would pile
        # up until its turn came.
        is_even = torch.arange(own.candidates)[:, None] % 2 == 0
        mean = mean[:1].where((self.refining & is_even).to(mean.device), mean)
        for drawn in noise:
            plans = _with_levels(torch.addcmul(mean, std, drawn), limits, drawn, chances)
            plans[:, :, :1] = best  # so that a pass never loses what is already found
            elites, returns = _best(*score(plans), own.elites)
            best, mean, std = self.refit(elites, returns)
            chances = _evened(limits.encode(elites).mean(dim=2, keepdim=True), limits, EVEN_SHARE)
        return best[:, :, 0], returns[:, 0]

    def refit(self, elites: Tensor, returns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The plan to follow, and the next pass's mean and standard deviation: [H, B, 1, A]."""
        std, mean = torch.std_mean(elites, 2, False, keepdim=True)
        return elites[:, :, :1], mean, std


class Mppi(CrossEntropy):
    """It follows a weighted mean of the elites, which averages out the luck of any one."""

    def refit(self, elites: Tensor, returns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The temperature is the elites' mean shortfall, so that it suits rewards of any scale.
        shortfall = (returns[:, :1] - returns).nan_to_num(posinf=torch.inf)
        temperature = shortfall.nan_to_num(posinf=0).mean(dim=1, keepdim=True).clamp(min=1e-30)
        weight = (-shortfall / temperature).softmax(dim=1)[:, :, None]
        mean = (weight * elites).sum(dim=2, keepdim=True)
        std = (weight * (elites - mean).square()).sum(dim=2, keepdim=True).sqrt()
        # Rounding must not carry the mean past a limit, and a mean of levels is no level.
        plan = mean.clamp(*elites.aminmax(dim=2, keepdim=True))
        discrete = list(self.limits.places)
        plan[..., discrete] = elites[:, :, :1, discrete]
        return plan, mean, std


OPTIMIZERS: dict[str, type[PlanOptimizer]] = {
    "shooting": Shooting,
    "cem": CrossEntropy,
    "mppi": Mppi,
}


def _best(returns: Tensor, plans: Tensor, count: int) -> tuple[Tensor, Tensor]:
    returns, chosen = returns.nan_to_num(-torch.inf).topk(count, dim=1)
    return plans.take_along_dim(chosen[None, :, :, None], dim=2), returns


def _evened(chances: Tensor, limits: Limits, share: float) -> Tensor:
    chances = (1 - share) * chances
    for place in limits.places.values():
        chances[..., place] += share / (place.stop - place.start)
    return chances


def _with_levels(plans: Tensor, limits: Limits, noise: Tensor, chances: Tensor) -> Tensor:
    """Draw the discrete actions of `plans`, in proportion to `chances` in the encoded columns."""
    for index, place in limits.places.items():
        totals = chances[..., place].cumsum(dim=-1)
        share = torch.special.ndtr(noise[..., index, None]) * totals[..., -1:]
        plans[..., index] = limits.levels(index)[(share > totals[..., :-1]).sum(dim=-1)]
    return plans
