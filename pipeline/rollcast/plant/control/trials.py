"""Scores many linear control laws at once, on the plants that the log leaves plausible.

Each law takes over the log's newest rows. A plant answers only the difference between the law's
actions and the logged ones, and that is added to the logged readings. The law therefore meets the
log's own noise and disturbances, with no model of them. The verdict replays the log in the same
way, but it runs one whole controller in any model, which would be far too slow here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from rollcast.data.timeline import Timeline
from rollcast.plant.angles import nearest_turn
from rollcast.plant.control.design import Design, is_automatic
from rollcast.plant.control.tracking import MOVE_COST
from rollcast.plant.system import StateSpace

MIN_STEPS, MAX_STEPS, HORIZONS = 1500, 6000, 10
LOAD = 0.5  # the size of a step of load, in an action's deviations
# Every law must also do well on a plant that is this much stronger, and one that is this much
# later. The uncertainty of an action's effect adds to both.
STRONGER, LATER = 0.5, 0.25
STRESS_WEIGHT, LOAD_WEIGHT = 0.15, 0.2  # beside 1 for all the plausible plants
MAX_TRAVEL, EXCESS_POWER = 1.35, 3  # times the logged controller's, and the penalty beyond it
NEAR_END, RUNAWAY = 0.1, 1e3  # in deviations


class Told(NamedTuple):
    """Each is [laws, plants, .], or can be broadcast to that."""

    reading: np.ndarray
    is_new: np.ndarray
    outside: np.ndarray
    setpoint: np.ndarray


# A batch of laws, each with its own memory: from the action that was last applied, the next one.
Laws = Callable[[Told, np.ndarray], np.ndarray]


class Scenario(NamedTuple):
    plant: StateSpace
    weight: float
    strength: np.ndarray | float = 1.0  # on each action
    lateness: np.ndarray | int = 0
    has_loads: bool = False  # steps of load take the place of the log


class Costs(NamedTuple):
    """Means over the scenarios."""

    errors: np.ndarray  # [laws, tracked]
    travels: np.ndarray  # [laws, A]
    excess: np.ndarray  # [laws, A]: the travel over the most that is allowed, or else 1


class Trials:
    def __init__(self, design: Design, seen: Timeline, rng: np.random.Generator) -> None:
        """`seen` holds the training rows with their setpoints."""
        self.ranges = _reached_ranges(design)
        self.design, record, plants = design, design.record, design.plausible_plants
        nominal, margin = plants[0], design.margins
        later = np.ceil((LATER + margin / 2) * (design.dead_times + 1)).astype(int)
        self.scenarios = [
            *(Scenario(plant, 1 / len(plants)) for plant in plants),
            *(Scenario(plant, STRESS_WEIGHT) for plant in design.former_plants),
            Scenario(nominal, STRESS_WEIGHT, 1 + STRONGER + margin),
            Scenario(nominal, STRESS_WEIGHT, 1 + (STRONGER + margin) / 3, later),
            Scenario(nominal, LOAD_WEIGHT, has_loads=True),
        ]
        steps = int(np.clip(HORIZONS * design.horizon, MIN_STEPS, MAX_STEPS))
        places = design.present_positions[-steps:]
        self.rows, timeline = record.values[places], record.timeline
        setpoints = design.tracking.setpoints(seen.rollouts.observation[timeline.rows[places]])
        readings = timeline.rollouts.observation[timeline.rows[places]][:, design.tracked]
        setpoints = nearest_turn(setpoints, readings, design.log.periods[design.tracked])
        mean, deviation = (part[design.tracked] for part in record.scales)
        self.setpoints = ((setpoints - mean) / deviation).clip(
            *design.problem.admissible_setpoints()
        )
        held = np.arange(len(places)) // max(5 * design.horizon // 2, len(places) // 15)
        self.loads = LOAD * rng.standard_normal((len(places), record.actions))[held]
        moves = np.abs(np.diff(self.rows[:, -record.actions :], axis=0))
        # Only a controller that followed these very setpoints is a measure.
        is_measure = is_automatic(moves) & (not design.tracking.unlogged(seen.rollouts))
        usual = moves.mean(axis=0)
        # An action that was moved by hand may not work harder than the loops did.
        others = usual[is_measure].min() if is_measure.any() else np.inf
        self.max_travels = MAX_TRAVEL * np.where(is_measure, usual, np.maximum(others, usual))

    def costs(self, laws: Laws, count: int) -> Costs:
        with np.errstate(all="ignore"):
            errors, travels = (np.nan_to_num(part, nan=RUNAWAY) for part in self._run(laws, count))
        weights = np.array([scenario.weight for scenario in self.scenarios])
        excess = np.maximum(travels[:, 0] / self.max_travels, 1)
        return Costs(weights @ errors.clip(max=RUNAWAY), weights @ travels, excess)

    def by_loop(self, costs: Costs, pairs: np.ndarray) -> np.ndarray:
        """[laws, loops + 1]: the goal's cost of each loop, and then of all."""
        (states, actions), weights = pairs, self.design.problem.weights
        errors, travels = weights * costs.errors, MOVE_COST * costs.travels
        penalty = costs.excess**EXCESS_POWER
        own = (errors[:, states] + travels[:, actions]) * penalty[:, actions]
        rest = np.delete(errors, states, 1).sum(axis=1) + np.delete(travels, actions, 1).sum(axis=1)
        whole = (own.sum(axis=1) + rest) * np.delete(penalty, actions, 1).prod(axis=1)
        return np.column_stack([own, whole])

    def _run(self, laws: Laws, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean errors and moves [laws, scenarios, .]."""
        design, scenarios, states = self.design, self.scenarios, self.design.record.states
        actions, (low, high, rate) = design.record.actions, self.ranges
        is_logged = np.array([not scenario.has_loads for scenario in scenarios])[:, None]
        rows, setpoints = (part[:, None] * is_logged for part in (self.rows, self.setpoints))
        logged = design.valves.stems_of(self.rows[:, -actions:])[:, None]
        logged = np.where(is_logged, logged, self.loads[:, None])
        is_new = np.append(
            np.ones((1, states), bool), np.diff(self.rows[:, :states], axis=0) != 0, 0
        )
        is_new |= design.spacing == 1
        strength, lateness = (
            np.array([np.broadcast_to(s[part], actions) for s in scenarios]) for part in (2, 3)
        )
        step, size = _side_by_side([scenario.plant for scenario in scenarios], actions)
        shape, sticks = (count, len(scenarios)), np.any(design.valves.band)
        applied = stem = np.tile(rows[0, :, -actions:], (count, 1, 1))
        line = np.tile(applied, (lateness.max() + 1, 1, 1, 1))
        late = np.ogrid[:count, : len(scenarios), :actions]
        joint = np.zeros((size + len(scenarios) * actions, count), np.float32)
        reading = np.zeros((*shape, states))
        answer, errors, travels = np.zeros((*shape, states)), 0.0, 0.0
        for now, (row, setpoint) in enumerate(zip(rows, setpoints, strict=True)):
            truth = row[:, :states] + answer
            reading = np.where(is_new[now], truth, reading)
            wanted = laws(Told(reading, is_new[now], row[:, states:-actions], setpoint), applied)
            move = np.minimum(
                np.maximum(np.minimum(np.maximum(wanted, low), high) - applied, -rate), rate
            )
            applied = applied + move
            line[now % len(line)] = stem = design.valves.moved(stem, applied) if sticks else applied
            push = strength * line[(now - lateness) % len(line), *late] - logged[now]
            joint[size:] = push.reshape(count, -1).T
            following = step @ joint
            joint[:size], answer = following[:size], following[size:].T.reshape(answer.shape)
            errors = errors + np.abs(truth[..., design.tracked] - setpoint)
            travels = travels + np.abs(move)
        return np.divide(errors, len(rows)), np.divide(travels, len(rows))


def _reached_ranges(design: Design) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The actions' ends and rates, without an end that the log never reached.

    Such an end then has no say in the tuning, so moving it in service is as good as a new design.
    """
    (low, high, rate), logged = design.problem.actions, design.record.values
    logged = logged[:, -design.record.actions :]
    low = np.where(logged.min(axis=0) <= low + NEAR_END, low, -RUNAWAY)
    return low, np.where(logged.max(axis=0) >= high - NEAR_END, high, RUNAWAY), rate


def _side_by_side(plants: list[StateSpace], actions: int) -> tuple["scipy.sparse.csr_array", int]:
    """From all their states and actions to their next states and outputs, and how many states."""
    parts = zip(*(plant.matrices[:4] for plant in plants), strict=True)
    a, b, c, d = (
        scipy.sparse.block_diag([scipy.sparse.coo_array(m[:, columns]) for m in each])
        for each, columns in zip(parts, [slice(None), slice(-actions, None)] * 2, strict=True)
    )
    return scipy.sparse.block_array([[a, b], [c, d]], format="csr", dtype=np.float32), a.shape[0]
