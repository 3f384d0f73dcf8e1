"""A trained model as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from rollcast.data.columns import as_matrix, require_known
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions, newest
from rollcast.errors import RollcastError
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.imagination import Imagination, Scene
from rollcast.models.base import WorldModel
from rollcast.models.setpoints import with_setpoints
from rollcast.plant.control.tracking import Tracking
from rollcast.settings.reward import RewardSettings


class ModelEnv(gymnasium.Env[np.ndarray, Any]):
    """It shows the states, the outside inputs and any setpoints. With no reward, it pays 0."""

    def __init__(
        self,
        model: WorldModel,
        rollouts: Rollouts,
        reward: RewardSettings,
        steps: int,
        sample: bool,
    ) -> None:
        if reward.is_control:
            tracking = Tracking.of(reward, rollouts)
            reward, model = tracking.goal.settings, with_setpoints(model, tracking.spec)
            rollouts = tracking.view(rollouts, np.random.default_rng(0), redraw=True)
        self.plant = spec = model.spec
        if spec.images:
            raise RollcastError("a model that sees images cannot serve as an environment.")
        self.action_space = _action_space(spec)
        largest = np.finfo(np.float32).max
        self.observation_space = spaces.Box(-largest, largest, (len(spec.observed),), np.float32)
        has_reward = reward.is_given or spec.has_reward
        goal = Goal(reward if has_reward else RewardSettings(expression="0"), spec)
        data = Transitions.of(Timeline(rollouts, rollouts.learnable), model.history, model.device)
        self.imagination = Imagination(World(model, goal, sample=sample), data)
        # Where the recorded outside inputs last for a whole episode, if they do anywhere.
        lasting = min(steps - 1, int(data.after.max())) if spec.outside else 0
        self.starts = (data.after >= lasting).nonzero()
        self.steps, self.taken = steps, 0
        self.rng = torch.Generator()
        self.scene: Scene | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.rng.manual_seed(int(self.np_random.integers(2**63)))
        self.scene = self.imagination.start(self.starts[self.np_random.integers(len(self.starts))])
        self.taken = 0
        return self._observe(self.scene), {}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.scene is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        encoded = torch.from_numpy(self.plant.encode(self._in_plant_units(action)))
        path = self.imagination.roll_out(self.scene, lambda *_: (encoded,), 1, self.rng)
        self.scene, step = path.end, path.steps[0]
        self.taken += 1
        ends = bool(step.terminated >= 0.5), self.taken >= self.steps
        return self._observe(self.scene), step.reward.item(), *ends, {}

    def _in_plant_units(self, action: Any) -> np.ndarray:
        names = self.plant.action_names
        row = as_matrix(action, names, "the action")
        require_known(row, names, "the action")
        chosen = list(zip(self.plant.actions, row[0], strict=True))
        if len(row) > 1 or any(a.levels and v not in range(len(a.levels)) for a, v in chosen):
            raise RollcastError(f"the action is {action}. Give one from {self.action_space}.")
        values = [a.levels[int(v)] if a.levels else np.clip(v, a.low, a.high) for a, v in chosen]
        return np.array([values], np.float32)

    def _observe(self, scene: Scene) -> np.ndarray:
        return newest(scene.window, len(self.plant.observed))[0].numpy().copy()


def _action_space(spec: Spec) -> spaces.Space[Any]:
    """A discrete action is chosen by the number of its level."""
    counts = [len(action.levels) for action in spec.actions]
    if not counts or (any(counts) and not all(counts)):
        raise RollcastError(
            "an environment needs actions that are all continuous or all discrete. "
            "Change the columns' roles under `data`, or use model.forecast()."
        )
    if all(counts):
        return spaces.Discrete(counts[0]) if len(counts) == 1 else spaces.MultiDiscrete(counts)
    low, high = np.array([(action.low, action.high) for action in spec.actions], np.float32).T
    return spaces.Box(low, high)
