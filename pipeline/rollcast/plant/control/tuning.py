"""Chooses the MPC's weights and the PID's gains: those that cost least in the trials."""

from itertools import product

import numpy as np
import torch

from rollcast.data.timeline import Timeline
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design
from rollcast.plant.control.economics import fit_economics
from rollcast.plant.control.law import LawInput
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.observer import Observer
from rollcast.plant.control.pid import Pid, next_integral, paired, pid_terms
from rollcast.plant.control.practice import practice_cost
from rollcast.plant.control.trials import LinearLaw, Trials
from rollcast.plant.system import StateSpace

MOVE_WEIGHTS = np.geomspace(1e-5, 1e2, 22)
OBSERVER_SPEEDS = np.geomspace(0.03, 30, 7)
PLAIN_SPEED = 1.0  # of an observer that only bridges bad readings
LEAST_GAIN = 0.05  # of a nonlinear MPC over the linear one, which is quicker and exports
CANDIDATES, ELITES, GENERATIONS = 48, 8, 8
DERIVATIVE_GAIN = 0.03  # that a PID must show over a PI


def tuned_mpc(design: Design, seen: Timeline, bridge: int, rng: np.random.Generator) -> Controller:
    trials, goal = Trials(design, seen, rng), design.tracking.settings
    sizes = {"horizon": design.horizon, "dead_steps": design.dead_steps}
    # The errors' sum grows with the plant's gain and the horizon, and the weights keep up with it.
    scale = np.square(design.responses[: design.horizon, :, design.tracked]).mean() + 1e-12
    planners = [
        MpcLaw(design.problem, design.linear, **sizes, move_weight=scale * w) for w in MOVE_WEIGHTS
    ]
    observers = [design.observer(speed) for speed in OBSERVER_SPEEDS]
    costs = trials.costs([_mpc_law(design, *pair) for pair in product(planners, observers)])
    weight, speed = np.unravel_index(costs.argmin(), (len(planners), len(observers)))
    move_weight = float(scale * MOVE_WEIGHTS[weight] / goal.speed**2)
    economics = (
        fit_economics(design.tracking, seen, design.record.scales) if goal.expression else None
    )

    def built(dynamics: StateSpace) -> Controller:
        law = MpcLaw(
            design.problem, dynamics, **sizes, move_weight=move_weight, economics=economics
        )
        return design.controller(law, dynamics, OBSERVER_SPEEDS[speed] * goal.speed, bridge)

    linear = built(design.linear)
    if design.dynamics.is_linear:
        return linear
    with torch.no_grad():
        nonlinear = built(design.dynamics)
        plain, curved = (practice_cost(design, seen, each) for each in (linear, nonlinear))
    return nonlinear if curved < plain - LEAST_GAIN * abs(plain) else linear


def tuned_pid(design: Design, seen: Timeline, bridge: int, rng: np.random.Generator) -> Controller:
    trials = Trials(design, seen, rng)
    curves = design.responses[: design.horizon, :, design.tracked]
    pairs = paired(curves[-1].T)
    own = curves[:, pairs[1], pairs[0]]
    rise = 1 + np.argmax(own / own[-1] >= 1 - 1 / np.e, axis=0)
    start = np.stack([1 / np.where(own[-1], own[-1], 1), rise, 0 * rise])
    gains, cost = _search(trials, pairs, start, 1.2, rng)
    start = np.vstack([gains[:2], np.maximum(gains[1] / 10, 0.5)])
    with_derivative, lower = _search(trials, pairs, start, 0.6, rng)
    gains = with_derivative if lower < (1 - DERIVATIVE_GAIN) * cost else gains
    gains[0] *= np.sqrt(design.tracking.settings.speed)
    law = Pid(design.problem, design.linear, pairs=pairs, gains=gains)
    return design.controller(law, design.linear, PLAIN_SPEED, bridge)


def _search(
    trials: Trials, pairs: np.ndarray, start: np.ndarray, spread: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The cross-entropy method, over factors on the gains [3, loops]."""
    best = mean = np.zeros(start.shape)
    deviation = np.full(start.shape, spread)
    for _ in range(GENERATIONS):
        drawn = mean + deviation * rng.standard_normal((CANDIDATES, *start.shape))
        drawn[0] = best
        gains = start * np.exp(drawn)
        gains[:, 1] = gains[:, 1].clip(1, trials.design.horizon)  # an offset must not linger
        costs = trials.costs([_pid_law(trials.design, pairs, each) for each in gains])
        elites = drawn[costs.argsort()[:ELITES]]
        # Around the old mean, so that the search does not shrink while it still travels.
        deviation = np.sqrt(np.square(elites - mean).mean(axis=0))
        best, mean = elites[0], elites.mean(axis=0)
    return gains[costs.argmin()], costs.min()


def _mpc_law(design: Design, mpc: MpcLaw, observer: Observer) -> LinearLaw:
    """Without its constraints. It remembers the predicted z and y, and the action."""
    size, states = design.linear.order, design.record.states

    def corrected(memory: np.ndarray, reading: np.ndarray) -> np.ndarray:
        return memory[:, :size] + (reading - memory[:, size : size + states]) @ observer.gain

    def choose(*given: np.ndarray) -> np.ndarray:
        memory, reading, outside, setpoint = given
        applied, ahead = memory[:, size + states :], (outside[:, None], setpoint[:, None])
        now = LawInput(corrected(memory, reading), reading, *ahead, applied)
        return applied + mpc.programme(now).unconstrained()[:, : mpc.actions]

    def remember(*given: np.ndarray) -> np.ndarray:
        memory, reading, outside, _, action = given
        inputs = np.hstack([outside, action])
        state, predicted = design.linear.step(corrected(memory, reading), inputs)
        return np.hstack([state, predicted, action])

    return LinearLaw.of(design, size + states + mpc.actions, choose, remember)


def _pid_law(design: Design, pairs: np.ndarray, gains: np.ndarray) -> LinearLaw:
    """It remembers the integrals and the filtered readings."""
    (loops, driven), count = pairs, pairs.shape[1]

    def terms(*given: np.ndarray) -> tuple[np.ndarray, ...]:
        memory, reading, _, setpoint = given[:4]
        own = reading[:, design.tracked[loops]], setpoint[:, loops]
        return memory[:, :count], *pid_terms(gains, *own, memory[:, count:])

    def choose(*given: np.ndarray) -> np.ndarray:
        return np.sum(terms(*given)[:3], axis=0) @ np.eye(design.record.actions)[driven]

    def remember(*given: np.ndarray) -> np.ndarray:
        integral, _, derivative, filtered = terms(*given)
        integral = next_integral(gains, integral, derivative, given[4][:, driven])
        return np.hstack([integral, filtered])

    return LinearLaw.of(design, 2 * count, choose, remember)
