"""Runs a controller in the whole, nonlinear model, with noise, loads and drawn setpoints."""

import numpy as np
import torch

from rollcast.data.timeline import Timeline
from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design

RUNS, LOAD = 24, 0.25  # a load's size is in an action's deviations


def practise(
    design: Design,
    seen: Timeline,
    controller: Controller,
    runs: int,
    steps: int,
    rng: np.random.Generator,
    is_noisy: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Observations [steps + 1, runs, O] and actions [steps, runs, A], in the data's units.

    Each run starts at a logged row, with that row's outside inputs. Its setpoints and its loads
    change at the start and about halfway.
    """
    record, dynamics, spec = design.record, design.dynamics, design.spec
    starts, measured = rng.choice(len(design.positions), runs), len(design.tracking.plant.observed)
    state, row = design.states[starts], record.values[design.positions[starts]].copy()
    applied = record.scales.restore(row)[:, measured:].astype(np.float32)
    setpoints = seen.rollouts.observation[rng.choice(seen.rows, (2, runs)), measured:]
    loads, turn = LOAD * rng.standard_normal((2, runs, record.actions)), rng.uniform(0.3, 0.7, runs)
    carry, observations, actions = np.zeros((runs, controller.carry_size), np.float32), [], []
    carry = controller.with_applied(
        np.zeros((runs, len(spec.observed)), np.float32), carry, applied
    )
    for step in range(steps + 1):
        stage = (step > turn * steps).astype(int), np.arange(runs)
        readings = record.scales.restore(row[:, :measured])
        observations.append(np.hstack([readings, setpoints[stage]], dtype=np.float32))
        action, carry = controller.step(observations[-1], carry, None)
        actions.append(action)
        row[:, measured:] = record.scales.standard(np.hstack([readings, action]))[:, measured:]
        row[:, measured:] += loads[stage]
        state, predicted = dynamics.step(state, row[:, record.states :])
        noise = is_noisy * design.noise * rng.standard_normal(predicted.shape)
        state, row[:, : record.states] = state + noise @ dynamics.noise_gain, predicted + noise
    return np.stack(observations), np.stack(actions[:-1])


def practice_cost(design: Design, seen: Timeline, controller: Controller) -> float:
    """The goal's cost in a step, without the noise that no controller could lower."""
    steps, rng = max(2 * design.horizon, 60), np.random.default_rng(0)
    observation, action = map(
        torch.from_numpy, practise(design, seen, controller, RUNS, steps, rng, is_noisy=False)
    )
    goal = design.tracking.goal
    back = max(column.back for column in goal.settings.columns)
    rows = torch.cat([observation[:-1], action], dim=-1).unfold(0, back + 1, 1).mT.flatten(2)
    window = rows[..., : -action.shape[-1]]
    return -goal.reward(window, action[back:], observation[back + 1 :], None).mean().item()
