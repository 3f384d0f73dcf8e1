"""Training and judging an ensemble by its open-loop error over many steps."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rollcast.data.spec import Spec
from rollcast.data.transitions import Transitions, newest, slide
from rollcast.models.ensemble.tasks import LikelihoodTask
from rollcast.nets.trainer import Task

MAX_SCORED_STARTS = 400
# An error this many times the scale counts no further, so one unstable start is no divergence.
ERROR_LIMIT = 1e3


class Share(NamedTuple):
    """The transitions that each member may use."""

    rows: Tensor  # [E, n]
    after: Tensor  # [E, N]: how many of the next transitions it may go on to

    @classmethod
    def of(cls, allowed: Tensor, data: Transitions) -> "Share":
        """From a mask [E, N]. Members with fewer rows than the others repeat some."""
        numbers = torch.arange(len(data), device=allowed.device)
        barred = torch.where(allowed, len(data), numbers)
        next_barred = barred.flip(1).cummin(dim=1).values.flip(1)
        cycle = numbers[: int(allowed.sum(dim=1).max())]
        rows = [numbers[mask][cycle % mask.sum()] for mask in allowed]
        return cls(torch.stack(rows), torch.minimum(data.after, next_barred - numbers - 1))


@dataclass(eq=False, repr=False)
class MultiStepTask(Task):
    """Trains the states on their error over `steps` steps, and scores them over `scored_steps`.

    One step is the plain likelihood, and none leaves the states to the linear path. The reward
    and the noise always learn from the one-step likelihood.
    """

    one_step: LikelihoodTask
    spec: Spec
    data: Transitions
    shares: tuple[Share, Share]  # the rows to train on, and the rows to score
    steps: int
    scored_steps: int

    def __post_init__(self) -> None:
        (self.trained, self.scored), data = self.shares, self.data
        self.sources = (self.trained.rows.shape[1],)
        self.starts = self.scored.rows[:, :: 1 + self.scored.rows.shape[1] // MAX_SCORED_STARTS]
        # Persistence's error, so that each state counts by how far it moves in that time.
        ahead = data.after.clamp(max=self.scored_steps - 1)
        last = torch.arange(len(data), device=ahead.device) + ahead
        moved = (data.next_observation[last] - data.observation)[:, : len(self.spec.states)]
        size = moved.square().mean(dim=0).sqrt()
        self.scale = torch.where(size > 0, size, 1.0)

    def loss(self, *batches: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        rows = self.trained.rows.gather(1, batches[0])
        if self.steps == 1:
            return self.one_step.loss(rows)
        likelihood = self.one_step.noise_loss(rows, len(self.spec.states))
        if self.steps == 0:
            return likelihood, {}
        error = self._mean_square(*self.errors(rows, self.trained, self.steps))
        # Its logarithm, so that it weighs the same beside the likelihood however small it gets.
        return error.log().sum() + likelihood, {"multi_step_mse": error.detach().mean()}

    def score(self) -> Tensor:
        """The same for all members: a geometric mean, so that no one odd stretch decides."""
        error = self._mean_square(*self.errors(self.starts, self.scored, self.scored_steps))
        if self.spec.has_reward:
            one_step = self.one_step
            missed = one_step.errors(one_step.inputs[self.starts], one_step.targets[self.starts])
            error = error + missed[..., 0].square().mean(dim=1)
        return error.log().mean().exp().expand_as(error)

    def errors(self, starts: Tensor, share: Share, steps: int) -> tuple[Tensor, Tensor]:
        """From `starts` [E, B]: errors [steps, E, B, S], and whether the share lasts that long."""
        data, net, count = self.data, self.one_step.net, len(self.spec.states)
        ahead = torch.arange(steps, device=starts.device)[:, None, None]
        after = share.after.gather(1, starts)
        rows = starts + torch.minimum(ahead, after)
        window, truth, states = data.window[starts], data.next_observation[rows], []
        for action, recorded in zip(data.action[rows], truth, strict=True):
            change = net(torch.cat([window, action], dim=-1), with_noise=False)[0][..., -count:]
            states.append(newest(window, len(self.spec.observed))[..., :count] + change)
            window = slide(window, action, torch.cat([states[-1], recorded[..., count:]], dim=-1))
        return torch.stack(states) - truth[..., :count], ahead <= after

    def _mean_square(self, errors: Tensor, known: Tensor) -> Tensor:
        """Per member."""
        squares = (errors / self.scale).clamp(-ERROR_LIMIT, ERROR_LIMIT).square().mean(dim=-1)
        return 1e-12 + (squares * known).sum(dim=(0, 2)) / known.sum(dim=(0, 2))
