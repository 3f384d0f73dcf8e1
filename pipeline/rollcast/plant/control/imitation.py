"""An imitation of the MPC that keeps its integral action.

    move = gains(situation) [errors, changes, excesses]

A network gives the gains, and is told which actions are in manual. The changes are those that the
observer expects if nothing moves. In a steady state within the limits, only the errors are left, so
the action rests only if they are zero.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.limits import constant
from rollcast.data.timeline import Timeline
from rollcast.maths.state_space import advance
from rollcast.nets.device import generator
from rollcast.nets.layers import init_uniform, perceptron
from rollcast.nets.supervised import Examples, Output, SupervisedTask, average
from rollcast.nets.trainer import Trainer
from rollcast.plant.control.controller import Controller, stored_law
from rollcast.plant.control.design import Design
from rollcast.plant.control.law import Law, LawContext, LawInput
from rollcast.plant.control.practice import practise
from rollcast.plant.control.problem import Bounds, ControlProblem
from rollcast.plant.system import StateSpace
from rollcast.seeds import derive
from rollcast.settings.imitation import ImitationSettings

LOOKS_AHEAD = 6
INPUT_LIMIT = 5.0
MANUAL_SHARE = 1 / 3  # of the runs, in which one of several actions is in manual
SMALL_MOVE = 0.05  # in deviations; an error on a larger move counts in proportion to it


class GainNetwork(Law):
    """`outlook` [size, .] turns a change of the observer's state into later ones of the states."""

    min_effect = 0.5  # an action would drift, were only a weak effect left to bring it to rest

    def __init__(
        self,
        problem: ControlProblem,
        dynamics: StateSpace,
        *,
        outlook: np.ndarray,
        hidden: list[int],
    ) -> None:
        super().__init__(problem, dynamics, outlook=outlook, hidden=hidden)
        self.hidden, self.readout = map(constant, dynamics[:2])
        self.outlook, self.limited = constant(outlook), problem.limited.tolist()
        self.actions, states = problem.actions.shape[1], dynamics.outputs
        count = len(self.tracked) + outlook.shape[1] + len(self.limited)
        inputs = count + states + dynamics.inputs + 2 * self.actions
        self.net = perceptron([inputs, *hidden, count * self.actions], nn.Tanh)
        self.sizes = nn.Buffer(torch.ones(count))

    def forward(self, now: LawInput, memory: Tensor, more: LawContext) -> tuple[Tensor, Tensor]:
        """An ignored action is advised as if it followed, as the MPC would."""
        signals, place = self.inputs(now, more.bounds)
        move = self.move(signals, place)
        if self.actions > 1:
            is_fixed = place[:, -self.actions :].maximum(more.is_ignored.float())
            without = self.move(signals, torch.cat([place[:, : -self.actions], is_fixed], dim=1))
            move = move.where(more.is_ignored, without)
        return self.moved(more.applied, move), memory

    def inputs(self, now: LawInput, bounds: Bounds) -> tuple[Tensor, Tensor]:
        """What the gains multiply, and where the plant stands. That ends in the fixed actions."""
        given, states = torch.cat([now.outside[:, 0], now.applied], dim=1), now.reading.shape[1]
        following, predicted = advance(self.hidden, self.readout, now.state, given)
        parts = [
            self.target(now, bounds, predicted) - predicted[:, self.tracked],
            (following - now.state) @ self.outlook,
        ]
        if self.limited:
            excess = self.state_limits.side * (predicted[:, self.limited] - bounds.limits)
            parts.append(excess.relu())
        load = now.state[:, -states - self.actions : -states]
        is_fixed = (bounds.low >= bounds.high).float() * (self.actions > 1)
        return torch.cat(parts, dim=1), torch.cat([predicted, given, load, is_fixed], dim=1)

    def move(self, signals: Tensor, place: Tensor) -> Tensor:
        signals = signals / self.sizes
        gains = self.net(torch.cat([signals, place], dim=1).clamp(-INPUT_LIMIT, INPUT_LIMIT))
        return (gains.unflatten(1, (self.actions, -1)) * signals[:, None]).sum(dim=2)


def imitate(
    design: Design,
    seen: Timeline,
    teacher: Controller,
    settings: ImitationSettings,
    updates: int,
    seed: int,
) -> Controller:
    """By DAgger in the model. The teacher drives first, and then labels where the copy goes."""
    law = GainNetwork(
        teacher.problem, teacher.dynamics, outlook=_outlook(design), hidden=[*settings.hidden]
    )
    init_uniform(law, generator(seed, "policy"))
    config: dict[str, Any] = teacher.config | {"law": stored_law(law)}
    copy = Controller(teacher.spec, **config).to(teacher.device)
    copy.law, rng = law.to(teacher.device), np.random.default_rng(derive(seed, "practice"))
    steps = max(design.horizon, 100)
    trainer, lessons = Trainer("policy", law, 1, settings, section="policy.imitation."), []
    for lesson in range(1 + settings.imagined_rounds):
        runs = max(5 * settings.labels // steps, 5)
        with _some_in_manual([teacher, copy], runs, rng):
            driver = copy if lesson else teacher
            lessons.append(_labels(teacher, law, *practise(design, seen, driver, runs, steps, rng)))
        signals, *rest = (torch.cat(parts, dim=1) for parts in zip(*lessons, strict=True))
        if not lesson:
            _start_linear(law, signals.flatten(0, 1), rest[-1].flatten(0, 1))
        is_held = torch.arange(signals.shape[1]) % 5 == 0
        parts = (
            [part[:, runs].flatten(0, 1) for part in (signals, *rest)]
            for runs in (~is_held, is_held)
        )
        train, holdout = (Examples(part, part[-1:]) for part in parts)
        task = SupervisedTask(
            trainer, [Output("move", average)], train, holdout, derive(seed, lesson), _losses(law)
        )
        list(task.fit(updates))
    return copy.requires_grad_(False)


@contextmanager
def _some_in_manual(
    controllers: list[Controller], runs: int, rng: np.random.Generator
) -> Iterator[None]:
    """Meanwhile, each of the runs has an operation of its own."""
    usual, count = controllers[0].operation, len(controllers[0].spec.actions)
    each = usual.repeat(runs, 1)
    if count > 1:
        chosen = np.eye(count)[rng.integers(count, size=runs)]
        manual = chosen * (rng.random((runs, 1)) < MANUAL_SHARE)
        each[:, controllers[0].operation_places.manual] = torch.from_numpy(manual).to(each)
    for controller in controllers:
        controller.operation = each
    try:
        yield
    finally:
        for controller in controllers:
            controller.operation = usual


def _outlook(design: Design) -> np.ndarray:
    """The states' change up to a few steps of the horizon, in the linearised model."""
    linear, size = design.linear, design.linear.order
    probes = np.eye(1 + size, size, -1)
    runs = linear.run(probes, np.zeros((design.horizon, 1 + size, linear.inputs))).predicted
    steps = np.unique(np.geomspace(1, design.horizon, LOOKS_AHEAD).astype(int)) - 1
    return np.hstack(list((runs[:, 1:] - runs[:, :1]).cumsum(axis=0)[steps]))


@torch.no_grad()
def _labels(
    teacher: Controller, law: GainNetwork, observations: np.ndarray, actions: np.ndarray
) -> list[Tensor]:
    """The teacher watches the runs in manual mode. Each tensor is [steps, runs, .]."""
    rows: list[tuple[Tensor, ...]] = []

    def as_if_followed(_: Law, given: tuple[Any, ...]) -> tuple[Any, ...]:
        now, memory, more = given
        return now, memory, more._replace(is_ignored=torch.zeros_like(more.is_ignored))

    def note(_: Law, given: tuple[Any, ...], answer: tuple[Tensor, Tensor]) -> None:
        now, _, more = given
        move = ((answer[0] - more.applied) / law.action_deviation).nan_to_num()
        rows.append((*law.inputs(now, more.bounds), now.applied, move))

    carry = np.zeros((actions.shape[1], teacher.carry_size), np.float32)
    with (
        teacher.law.register_forward_pre_hook(as_if_followed),
        teacher.law.register_forward_hook(note),
    ):
        for observation, applied in zip(observations[1:], actions, strict=True):
            carry = teacher.with_applied(observation, carry, applied)
            carry = teacher.step(observation, carry, None)[1]
    return [torch.stack(part) for part in zip(*rows, strict=True)]


@torch.no_grad()
def _start_linear(law: GainNetwork, signals: Tensor, moves: Tensor) -> None:
    """With constant gains, by least squares."""
    law.sizes.copy_(signals.square().mean(dim=0).sqrt().clamp(min=0.01))
    scaled = (signals / law.sizes).double()
    gram = scaled.T @ scaled + 1e-3 * torch.eye(scaled.shape[1]).to(scaled)
    last = law.net[-1]
    assert isinstance(last, nn.Linear)
    last.weight.zero_()
    last.bias.copy_(torch.linalg.solve(gram, scaled.T @ moves.double()).T.flatten())


def _losses(law: GainNetwork) -> Any:
    low, high, rate = torch.tensor(law.problem.actions).to(law.sizes)

    def of_rows(signals: Tensor, place: Tensor, applied: Tensor, wanted: Tensor, rng: Any) -> Any:
        miss = law.move(signals, place) - wanted
        # To overshoot a move that ends at a limit is no error, since the limit then holds.
        most, least = (high - applied).minimum(rate), (low - applied).maximum(-rate)
        is_held = ((wanted > most - 1e-4) & (miss > 0)) | ((wanted < least + 1e-4) & (miss < 0))
        size = wanted.norm(dim=1, keepdim=True) + SMALL_MOVE
        return [(miss.where(~is_held, 0.0).square() / size).sum(dim=1)]

    return of_rows
