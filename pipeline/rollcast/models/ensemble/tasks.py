"""What the ensembles minimise, and the least-squares path that their networks correct."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from rollcast.data.neighbors import Neighbors
from rollcast.data.spec import Spec
from rollcast.data.transitions import Transitions
from rollcast.errors import RollcastError
from rollcast.maths.gaussian import (
    MIN_LOG_VARIANCE,
    bound_log_variance,
    difference_loss,
    likelihood_loss,
)
from rollcast.models.ensemble.gaussian_net import GaussianNet
from rollcast.models.ensemble.model import CHUNK_ROWS
from rollcast.nets.compiler import compiled
from rollcast.nets.jvp import jvp
from rollcast.nets.trainer import Task

SCORED_AT_ONCE = 1024
SHARE_BATCH = 64
Pairs = tuple[Tensor, Tensor]  # inputs [N, I] and targets [N, D], in the data's units
pick = torch.embedding  # `rows[numbers]`, by a kernel that copies whole rows
DERIVED_WEIGHT = 0.01  # so that they train their own outputs, and hardly the hidden layers
BLOCKS = 20
RIDGE = 1e-7
MAX_SOLVED_ROWS = 100_000


def pairs(data: Transitions, spec: Spec, held: Sequence[int] = (), derived: int = 0) -> Pairs:
    """The `held` states are taken not to change. The last `derived` ones are given whole."""
    count, reward = len(spec.states), data.reward[:, None][:, : spec.has_reward]
    targets = torch.cat([reward, data.next_observation[:, :count]], dim=1)
    targets[:, spec.has_reward :][:, : count - derived] -= data.observation[:, : count - derived]
    targets[:, [spec.has_reward + column for column in held]] = 0
    return torch.cat([data.window, data.action], dim=1), targets


def reference_decays(layers: int) -> list[float]:
    """MBPO's weight decay for `layers` hidden layers and the output layer."""
    return [min(2.5e-5 * (index + 1), 7.5e-5) for index in range(layers)] + [1e-4]


def least_squares(inputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Standardised [N, I] and [N, D], and row weights [E, N] -> [E, I + 1, D], a constant last."""
    stride = 1 + len(inputs) // MAX_SOLVED_ROWS
    rows, wanted = inputs[::stride].cpu().double(), targets[::stride].cpu().double()
    rows = torch.cat([rows, torch.ones_like(rows[:, :1])], dim=1)
    ridge = RIDGE * len(rows) * torch.eye(rows.shape[1], dtype=torch.float64)
    weighted = (rows.T * share for share in weights[:, ::stride].cpu().double())
    fits = [torch.linalg.solve(left @ rows + ridge, left @ wanted) for left in weighted]
    return torch.stack(fits).to(inputs)


def bootstrapped(inputs: Tensor, targets: Tensor, members: int, rng: torch.Generator) -> Tensor:
    """Members that average to the least-squares fit, and disagree where the data leaves doubt.

    They differ as fits to randomly reweighted stretches of the record do.
    """
    shares = torch.ones(members + 1, BLOCKS)
    shares[1:].exponential_(generator=rng)
    stretch = torch.arange(len(inputs)) * BLOCKS // len(inputs)
    fits = least_squares(inputs, targets, shares[:, stretch])
    return fits[0] + fits[1:] - fits[1:].mean(dim=0)


def diagonal_path(inputs: Tensor, targets: Tensor, spec: Spec) -> Tensor:
    """The regression of each state's change on its own last value, as weights [I + 1, D].

    A state with little memory, such as a contact force, then forgets the noise of a rollout.
    Both `inputs` and `targets` are standardised, so a slope is a covariance.
    """
    states = torch.arange(len(spec.states), device=inputs.device)
    own = inputs.shape[1] - spec.action_size - len(spec.observed) + states
    changes = spec.has_reward + states
    weights = inputs.new_zeros(inputs.shape[1] + 1, targets.shape[1])
    weights[own, changes] = (inputs[:, own] * targets[:, changes]).mean(dim=0)
    return weights


class LikelihoodTask(Task):
    """Refits the network's scalers to the training rows, and standardises those in place.

    `derived` are the input columns of the last states, if those are to be left unread.
    """

    def __init__(
        self,
        net: GaussianNet,
        train: Pairs,
        holdout: Pairs,
        weight_decay: float,
        derived: Sequence[int] = (),
    ) -> None:
        net.inputs.fit_inputs(train[0], net.mlp, unread=derived)
        self.mean_shift = net.targets.fit_targets(train[1], net.mlp)
        self.net = net
        self.holdout = net.inputs(holdout[0]), net.targets(holdout[1])
        self.inputs = train[0].sub_(net.inputs.mean).div_(net.inputs.deviation)
        self.targets = train[1].sub_(net.targets.mean).div_(net.targets.deviation)
        self.weight_decay = weight_decay
        self.sources = (len(self.inputs),)
        self.weights: Tensor | None = None
        if derived:
            self.weights = torch.ones_like(net.targets.mean)
            self.weights[-len(derived) :] = DERIVED_WEIGHT
        self.varies: Tensor | None = None
        if net.constant_noise:
            # A constant target's noise would shrink until its errors outweighed all the others.
            is_constant = self.targets.amin(dim=0) == self.targets.amax(dim=0)
            net.silence(is_constant)
            self.varies = ~is_constant if is_constant.any() else None

    def loss(self, *batches: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        picked = pick(self.inputs, batches[0]), pick(self.targets, batches[0])
        return compiled(LikelihoodTask._loss_on)(self, *picked)

    def noise_loss(self, batch: Tensor, states: int) -> Tensor:
        """The likelihood, with no say in the mean of the last `states` targets."""
        rows, size = pick(self.inputs, batch), self.targets.shape[1]
        free, held, raw = self.net.mlp(rows).split([size - states, states, size], dim=-1)
        outputs = torch.cat([free, held.detach(), raw], dim=-1)
        return self._likelihood(outputs, rows, pick(self.targets, batch))[0]

    @torch.no_grad()
    def set_linear_path(self, weights: Tensor) -> None:
        """An untrained network also starts from the noise that this path leaves."""
        net = self.net
        assert net.linear is not None
        net.linear.copy_(weights)
        weight, bias = net.mlp.layers[-1]
        # The new path is fitted about the new mean, so the network must not make up for its move.
        shift = self.mean_shift if self.varies is None else self.mean_shift * self.varies
        bias[..., : len(shift)] += shift
        if not weight.any():
            stride = 1 + len(self.inputs) // CHUNK_ROWS
            variance = self.errors(self.inputs[::stride], self.targets[::stride]).square().mean(1)
            raw = bias[:, 0, weights.shape[-1] :]
            start = variance.log().clamp(MIN_LOG_VARIANCE, 0)
            raw.copy_(start if self.varies is None else start.where(self.varies, raw))

    def score(self) -> Tensor:
        totals = (
            some.square().mean(dim=2).sum(dim=1) for some in self.errors_by_piece(*self.holdout)
        )
        return reduce(torch.add, totals) / len(self.holdout[0])

    def errors(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """[E, N, D], from standardised rows: [N, .] for all members, or [E, N, .]."""
        return torch.cat(list(self.errors_by_piece(inputs, targets)), dim=1)

    @torch.no_grad()
    def errors_by_piece(self, inputs: Tensor, targets: Tensor) -> Iterator[Tensor]:
        pieces = inputs.expand(self.net.mlp.members, -1, -1).split(SCORED_AT_ONCE, dim=1)
        for rows, wanted in zip(pieces, targets.split(SCORED_AT_ONCE, dim=-2), strict=True):
            yield self.net.split(self.net.outputs(rows), rows)[0] - wanted

    def _counted(self, errors: Tensor) -> Tensor:
        return errors if self.varies is None else errors * self.varies

    def _loss_on(self, rows: Tensor, targets: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return self._likelihood(self.net.outputs(rows), rows, targets)

    def _likelihood(
        self, outputs: Tensor, rows: Tensor, targets: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        mean, raw = self.net.split(outputs, rows)
        squared_error = self._counted(mean - targets).square()
        loss = likelihood_loss(squared_error, bound_log_variance(raw), self.weights)
        if self.weight_decay:
            layers = self.net.mlp.layers
            for (weight, _), decay in zip(layers, reference_decays(len(layers) - 1), strict=True):
                loss = loss + self.weight_decay * decay / 2 * weight.square().sum()
        return loss, {"train_mse": squared_error.detach().mean()}


class SlopeTask(LikelihoodTask):
    """Adds DDPPO's slope loss: J(x_i) (x_j - x_i) should equal y_j - y_i for neighbours j of i."""

    def __init__(
        self,
        net: GaussianNet,
        train: Pairs,
        holdout: Pairs,
        weight_decay: float,
        derived: Sequence[int] = (),
        *,
        pool: Tensor,
        nearest: Tensor,
        weight: float,
    ) -> None:
        """`pool` [P] and `nearest` [P, k] number training rows."""
        super().__init__(net, train, holdout, weight_decay, derived)
        self.weight = weight
        self.pool, order = pool.sort()
        self.nearest = nearest[order]
        # A pool of every training row needs no batch of its own, which saves a fifth of the work.
        if len(pool) < len(self.inputs):
            self.sources += (len(pool),)

    def loss(self, *batches: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        likelihood, slopes, metrics = self._terms(*batches)
        return likelihood + self.weight * slopes, metrics | {"slope_loss": slopes.detach()}

    def slope_share(self, rng: torch.Generator) -> float:
        """The length of the slope term's gradient, over that of both terms', on one batch."""
        shape, weights = (self.net.mlp.members, SHARE_BATCH), [*self.net.parameters()]
        batches = [torch.randint(rows, shape, generator=rng) for rows in self.sources]
        lengths = []
        for term in self._terms(*(batch.to(self.inputs.device) for batch in batches))[:2]:
            gradients = torch.autograd.grad(term, weights, retain_graph=True)
            lengths.append(torch.nn.utils.get_total_norm(gradients).item())
        return self.weight * lengths[1] / (lengths[0] + self.weight * lengths[1])

    def _terms(self, *batches: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        batch, anchors = batches[0], self.pool[batches[-1]]
        others = self.nearest[batches[-1]].transpose(1, 2)  # [E, k, B]
        rows = pick(self.inputs, anchors if len(batches) == 1 else torch.cat([batch, anchors], 1))
        tangents = pick(self.inputs, others) - rows[:, None, -anchors.shape[1] :]
        outputs, derivatives = jvp(self.net.mlp, rows, tangents)
        differences = pick(self.targets, others) - pick(self.targets, anchors)[:, None]
        if self.net.linear is not None:
            differences = differences - tangents @ self.net.linear[:, None, :-1]
        own, at_anchors = slice(batch.shape[1]), slice(-anchors.shape[1], None)
        targets = pick(self.targets, batch)
        likelihood, metrics = self._likelihood(outputs[:, own], rows[:, own], targets)
        raw = self.net.split(outputs[:, at_anchors].detach(), rows[:, at_anchors])[1].detach()
        missed = self._counted(derivatives.chunk(2, dim=-1)[0] - differences)
        return likelihood, difference_loss(missed, bound_log_variance(raw)[:, None]), metrics


def locate(neighbors: Neighbors, train: Transitions) -> tuple[Tensor, Tensor]:
    """The index's rows and their neighbours, numbered as in `train`."""
    place = np.full(max(train.rows.max(), neighbors.rows.max()) + 1, -1)
    place[train.rows] = np.arange(len(train))
    pool, nearest = place[neighbors.rows], place[neighbors.nearest]
    if (pool < 0).any():
        raise RollcastError(
            "the neighbour index was made for other rollouts or another history. Run `dvc repro`."
        )
    device = train.window.device
    return torch.as_tensor(pool, device=device), torch.as_tensor(nearest, device=device)
