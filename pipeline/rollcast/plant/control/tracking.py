"""Setpoints and limits as a reward, and the data as a policy with setpoints sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.goals.goal import Goal
from rollcast.maths.moments import mean_and_deviation
from rollcast.plant.log import PlantLog
from rollcast.settings.reward import RewardSettings

# Beside an error of the same size. All are in standard deviations of the training rows.
MOVE_COST, LIMIT_COST = 0.02, 10.0
HELD_ROWS = 100  # of a drawn setpoint, on average


@dataclass(frozen=True, eq=False)
class Tracking:
    settings: RewardSettings
    plant: Spec
    deviations: dict[str, float]  # of each state and action

    @classmethod
    def of(cls, settings: RewardSettings, rollouts: Rollouts) -> "Tracking":
        spec, clean = rollouts.spec, PlantLog(rollouts).clean
        columns = clean.rollouts.observation[:, : len(spec.states)], clean.rollouts.action
        deviations = mean_and_deviation(np.hstack(columns)[clean.rows])[1].tolist()
        return cls(
            settings, spec, dict(zip(spec.states + spec.action_names, deviations, strict=True))
        )

    @cached_property
    def spec(self) -> Spec:
        """To a policy, named setpoints are further outside inputs."""
        names = self.settings.setpoint_names
        return replace(self.plant, outside=self.plant.outside + names) if names else self.plant

    @cached_property
    def move_costs(self) -> dict[str, float]:
        """Of a unit of each action's travel."""
        names = self.plant.action_names if self.settings.track else ()
        return {name: MOVE_COST / self.settings.speed / self.deviations[name] for name in names}

    @cached_property
    def goal(self) -> Goal:
        """The user's own expression, less the absolute errors, the moves and any excess."""
        settings, deviations = self.settings, self.deviations
        errors = {s: f"abs(next({s!r}) - {setpoint!r})" for s, setpoint in settings.track.items()}
        errors |= {s: f"max({errors[s]} - {zone}, 0)" for s, zone in settings.zones.items()}
        costs = [
            f"{error} / {deviations[state] / settings.weights.get(state, 1)}"
            for state, error in errors.items()
        ]
        costs += [
            f"{cost} * abs({name!r} - prev({name!r}))" for name, cost in self.move_costs.items()
        ]
        heaviest = max([1, *settings.weights.values()])
        for limit, priority in zip(settings.bounds, settings.priorities, strict=True):
            cost = heaviest * LIMIT_COST ** (1 + priority) / deviations[limit.state]
            costs.append(f"{cost} * max({limit.side} * (next({limit.state!r}) - {limit.value}), 0)")
        expression = " - ".join([f"({settings.expression or 0})", *costs])
        return Goal(
            RewardSettings(expression=expression, termination=settings.termination), self.spec
        )

    def unlogged(self, rollouts: Rollouts) -> list[str]:
        return [name for name in self.settings.setpoint_names if name not in rollouts.setpoints]

    def view(self, rollouts: Rollouts, rng: np.random.Generator, redraw: bool = False) -> Rollouts:
        """With the setpoints in the observations: as logged, or else drawn at random."""
        if not (names := self.settings.setpoint_names):
            return rollouts
        given = self._drawn(rollouts, rng) | ({} if redraw else dict(rollouts.setpoints))
        now = np.column_stack([given[name] for name in names])
        rows = np.arange(len(rollouts))
        following = now[rows + np.append(np.diff(rollouts.episode) == 0, False)]
        return replace(
            rollouts,
            spec=self.spec,
            observation=np.hstack([rollouts.observation, now]),
            next_observation=np.hstack([rollouts.next_observation, following]),
        )

    def setpoints(self, observation: np.ndarray) -> np.ndarray:
        """A policy's observations [..., O] -> [..., tracked]."""
        columns = [
            observation[..., self.spec.observed.index(setpoint)]
            if isinstance(setpoint, str)
            else np.full(observation.shape[:-1], setpoint)
            for setpoint in self.settings.track.values()
        ]
        return np.stack(columns, axis=-1)

    def _drawn(self, rollouts: Rollouts, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The states of one training row together, so that the plant can reach them."""
        stretch = np.cumsum(rng.random(len(rollouts)) < 1 / HELD_ROWS)
        rows = rng.choice(np.flatnonzero(rollouts.learnable), stretch[-1] + 1)[stretch]
        return {
            setpoint: rollouts.observation[rows, self.plant.states.index(state)]
            for state, setpoint in self.settings.track.items()
            if isinstance(setpoint, str)
        }
