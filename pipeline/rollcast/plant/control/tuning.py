"""Chooses the MPC's weights and the PID's gains: those that cost least in the trials."""

import logging
from collections.abc import Callable
from itertools import product

import numpy as np
import torch

from rollcast.data.timeline import Timeline
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design
from rollcast.plant.control.economics import fit_economics
from rollcast.plant.control.linear_laws import MpcBatch, MpcGains, PidBatch
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.pid import Pid
from rollcast.plant.control.practice import practice_cost
from rollcast.plant.control.trials import Trials
from rollcast.plant.pid_forms import NO_INTEGRAL
from rollcast.plant.system import StateSpace
from rollcast.progress import tick

log = logging.getLogger(__name__)

OBSERVER_SPEEDS = np.geomspace(0.03, 100, 8)
BIAS_SHARES = (0.03, 1.0)  # for disturbances that act like loads, and for those that do not
# The best weights of plants lie many orders of magnitude apart, so the search starts from a grid.
LOG_WEIGHTS, FIRST_SPEEDS = np.linspace(-10, 7.5, 8), (2, 3, 5)
SPREAD = np.array([[2.0], [1.2], [1.0]])
# What a step in each of these must gain. Of tunings that tie, the calmest leans least on the model.
BOLDNESS = np.array([-0.003, 0.01, 0])
HELD = 1e7  # beside the usual weight, on the moves of an action whose effect is unknown
MIN_GAIN = 0.05  # of a nonlinear MPC over the linear one, which is quicker and exports
CANDIDATES, ELITES, GENERATIONS = 24, 5, 5
DERIVATIVE_GAIN = 0.03  # that a PID must show over a PI
MAX_LOSS = 1.15  # of a design's cost over that of the installed loops


def tuned_mpc(design: Design, seen: Timeline, bridge: int, rng: np.random.Generator) -> Controller:
    if design.has_installed_loops and not design.knows_every_loop:
        return _installed(design, bridge)
    trials, goal, gains = Trials(design, seen, rng), design.tracking.settings, MpcGains(design)
    (loops, driven), count = design.pairs, design.pairs.shape[1]
    # Signals outside any loop share one more column of the search.
    of_action, of_state = (
        np.full(size, count) for size in (design.record.actions, design.record.states)
    )
    of_action[driven] = of_state[design.tracked[loops]] = np.arange(count)
    # The errors' sum grows with the plant's gain and the horizon, and the weights keep up with it.
    errors = design.responses[: design.horizon, :, design.tracked] * design.problem.weights
    scale = np.square(errors).sum(axis=2).mean(axis=0)
    scale = np.maximum(scale, scale.max() / 100) + 1e-6

    def weights(point: np.ndarray) -> np.ndarray:
        # The trials hold no limits, so they cannot show what a spare action is needed for.
        logarithms = np.append(point[0, :-1], point[0, :-1].mean() + np.tanh(point[0, -1]))
        return scale * np.where(
            design.is_known, np.exp(logarithms[of_action]), HELD * design.horizon
        )

    def observer(point: np.ndarray, faster: float = 1.0) -> np.ndarray:
        speeds = OBSERVER_SPEEDS[point[1].round().clip(0, len(OBSERVER_SPEEDS) - 1).astype(int)]
        shares = np.where(point[2] > 0, *BIAS_SHARES[::-1])
        return design.observer_gain(faster * speeds[of_state], shares[of_state])

    def costs(points: np.ndarray) -> np.ndarray:
        feedback = np.stack([gains(weights(point)) for point in points])
        laws = MpcBatch(design, feedback, np.stack([observer(point) for point in points]))
        return trials.by_loop(trials.costs(laws, len(points)), design.pairs)

    def with_caution(points: np.ndarray) -> np.ndarray:
        boldness = BOLDNESS @ points[..., :-1]
        whole = boldness.mean(axis=1) if count else np.zeros(len(points))
        return costs(points) * np.exp(np.column_stack([boldness, whole]))

    # The Kalman gains take most of a large unit's time, so they come first, with a progress bar.
    kinds, ones = [*product(OBSERVER_SPEEDS, BIAS_SHARES)], np.ones(design.record.states)
    for done, (speed, share) in enumerate(kinds, 1):
        design.observer_gain(speed * ones, share * ones)
        tick("observers", done, len(kinds))
    grid = np.array([*product(LOG_WEIGHTS, FIRST_SPEEDS, [-0.3])])[..., None].repeat(count + 1, -1)
    grid[:, 0, -1] = 0
    start = _elites(grid, with_caution(grid))[0]
    start[0, -1] = 0
    best = _search(with_caution, start, SPREAD, rng)[0]
    if design.has_installed_loops and (
        costs(best[None])[0, -1] > MAX_LOSS * _installed_cost(design, trials)
    ):
        return _installed(design, bridge)
    economics = (
        fit_economics(design.tracking, seen, design.record.scales) if goal.expression else None
    )

    def built(dynamics: StateSpace) -> Controller:
        sizes = {"horizon": design.horizon, "dead_steps": design.dead_steps}
        costs = {"move_weight": weights(best) / goal.speed**2, "economics": economics}
        law = MpcLaw(design.problem, dynamics, **sizes, **costs)
        return design.controller(law, dynamics, bridge, observer(best, goal.speed))

    linear = built(design.linear)
    if design.dynamics.is_linear:
        return linear
    with torch.no_grad():
        nonlinear = built(design.dynamics)
        plain, curved = (practice_cost(design, seen, each) for each in (linear, nonlinear))
    return nonlinear if curved < plain - MIN_GAIN * abs(plain) else linear


def tuned_pid(design: Design, seen: Timeline, bridge: int, rng: np.random.Generator) -> Controller:
    if design.has_installed_loops and not design.knows_every_loop:
        return _installed(design, bridge)
    trials, pairs = Trials(design, seen, rng), design.pairs
    own = design.responses[: design.horizon, pairs[1], design.tracked[pairs[0]]]
    final = np.where(own[-1] != 0, own[-1], 1)
    # Skogestad's rules, from the tangent of the step response.
    rise = np.maximum(
        np.argmax(own / final >= 1 - 1 / np.e, axis=0) - design.dead_times[pairs[1]], 1
    )
    late = design.dead_times[pairs[1]] + design.spacing[design.tracked[pairs[0]]] + rise / 10
    start = np.stack([rise / final / (2 * late), np.minimum(rise, 8 * late), 0 * rise])
    start[0] *= design.is_known[pairs[1]]
    # The PI must have converged, or a derivative would get the credit for a longer search.
    start, cost = _search_pid(trials, start, 0.8, rng)
    installed = _installed_cost(design, trials) if design.has_installed_loops else np.inf
    if installed < cost and np.array_equal(design.installed_loops[0], pairs):
        start = design.installed_loops[1]
    gains, cost = _search_pid(trials, start, 0.3, rng)
    with_derivative, lower = _search_pid(trials, np.vstack([gains[:2], late / 3]), 0.4, rng)
    gains = with_derivative if lower < (1 - DERIVATIVE_GAIN) * cost else gains
    if min(cost, lower) > MAX_LOSS * installed:
        return _installed(design, bridge)
    gains[0] *= np.sqrt(design.tracking.settings.speed)
    law = Pid(design.problem, design.linear, pairs=pairs, gains=gains)
    return design.controller(law, design.linear, bridge)


def _installed(design: Design, bridge: int) -> Controller:
    log.warning("The log supports nothing better than the PID loops that made it, so they stay.")
    pairs, gains = design.installed_loops
    law = Pid(design.problem, design.linear, pairs=pairs, gains=gains, is_installed=True)
    return design.controller(law, design.linear, bridge)


def _installed_cost(design: Design, trials: Trials) -> float:
    pairs, gains = design.installed_loops
    costs = trials.costs(PidBatch(design, pairs, gains[None]), 1)
    return float(trials.by_loop(costs, design.pairs)[0, -1])


def _search_pid(
    trials: Trials, start: np.ndarray, spread: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Over factors on the gains [3, loops]."""
    design = trials.design

    def gains(points: np.ndarray) -> np.ndarray:
        found = start * np.exp(points[..., :-1])
        # An offset must not linger.
        found[..., 1, :] = found[..., 1, :].clip(1, min(4 * design.horizon, NO_INTEGRAL))
        return found

    def costs(points: np.ndarray) -> np.ndarray:
        laws = PidBatch(design, design.pairs, gains(points))
        return trials.by_loop(trials.costs(laws, len(points)), design.pairs)

    centre = np.zeros((3, start.shape[1] + 1))
    best, cost = _search(costs, centre, spread + centre, rng)
    return gains(best), cost


def _search(
    costs_of: Callable[[np.ndarray], np.ndarray],
    mean: np.ndarray,
    deviation: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """The cross-entropy method over points [., loops + 1], with elites for each loop.

    A general optimiser sees only the whole cost, and would need more trials for every loop.
    """
    best, lowest, own_best = mean, np.inf, mean
    for generation in range(GENERATIONS):
        drawn = mean + deviation * rng.standard_normal((CANDIDATES, *mean.shape))
        drawn[:2] = mean, own_best
        costs = costs_of(drawn)
        if costs[:, -1].min() < lowest:
            best, lowest = drawn[costs[:, -1].argmin()], costs[:, -1].min()
        elites = _elites(drawn, costs)
        # Around the old mean, so that the search does not shrink while it still travels.
        deviation = np.sqrt(np.square(elites - mean).mean(axis=0))
        own_best, mean = elites[0], elites.mean(axis=0)
        tick("rounds of tuning", generation + 1, GENERATIONS)
    return best, float(lowest)


def _elites(points: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Each loop's best settings by its own cost, the very best first.

    In the whole cost, the luck of all the other loops would drown them.
    """
    return points[costs.argsort(axis=0)[:ELITES], :, np.arange(costs.shape[1])].swapaxes(1, 2)
