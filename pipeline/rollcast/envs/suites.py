"""Factories for suites that are extras: MiniGrid, Atari and DeepMind Control."""

import math
import os
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rollcast.envs.factory import AfterReset, AfterStep, Env
from rollcast.plugins import import_extra

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # MiniGrid imports pygame


def minigrid(task: str, tile_size: int = 8) -> Env:
    """The whole grid as an RGB image, and nothing else."""
    wrappers = import_extra("minigrid.wrappers", "minigrid", "env.id")
    return wrappers.ImgObsWrapper(wrappers.RGBImgObsWrapper(gymnasium.make(task), tile_size))


class MinigridPose(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Where the agent stands and faces, and whether it carries something. For fixed layouts."""

    def __init__(self, task: str) -> None:
        import_extra("minigrid", "minigrid", "env.id")
        # The agent's own view is thrown away, so the smallest one will do.
        super().__init__(gymnasium.make(task, agent_view_size=3, disable_env_checker=True))
        world: Any = self.env.unwrapped
        self.world = world
        self.observation_space = spaces.Dict(
            x=spaces.Box(0, world.width, ()),
            y=spaces.Box(0, world.height, ()),
            facing=spaces.Discrete(4),
            carrying=spaces.Box(0, 1, ()),
        )

    def observation(self, observation: Any) -> dict[str, Any]:
        world = self.world
        x, y = world.agent_pos
        return {"x": x, "y": y, "facing": world.agent_dir, "carrying": world.carrying is not None}


def atari(game: str) -> Env:
    """RND's preprocessing: sticky actions, four frames a step, and four grey 84 x 84 pictures."""
    gymnasium.register_envs(import_extra("ale_py", "atari", "env.id"))
    import_extra("cv2", "atari", "env.id")
    arguments: dict[str, Any] = {"frameskip": 1, "repeat_action_probability": 0.25}
    env = gymnasium.make(f"ALE/{game}-v5", max_num_frames_per_episode=18_000, **arguments)
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=0)
    return gymnasium.wrappers.FrameStackObservation(env, 4)


class Dmc(Env):
    """A step holds its action for `repeat` frames, and sums their rewards.

    Some tasks, such as `lqr`, draw their physics when they are loaded. `seed` fixes that draw, so
    that every copy and every stage has the same plant.
    """

    def __init__(self, domain: str, task: str, repeat: int = 2, seed: int = 0) -> None:
        # Without a graphics driver, the import itself would complain.
        is_filmed = os.environ.setdefault("MUJOCO_GL", "disable") != "disable"
        suite = import_extra("dm_control.suite", "dmc", "env.id")
        self.inner = suite.load(domain, task, task_kwargs={"random": seed})
        self.repeat, self.dt = repeat, repeat * self.inner.control_timestep()
        self.metadata = {"render_modes": ["rgb_array"] * is_filmed, "render_fps": 1 / self.dt}
        if math.isfinite(frames := self.inner._step_limit):  # for the progress line's time left
            self.spec = EnvSpec(f"{domain}_{task}", max_episode_steps=math.ceil(frames / repeat))
        limits, parts = self.inner.action_spec(), self.inner.observation_spec().items()
        self.action_space = spaces.Box(limits.minimum, limits.maximum, limits.shape, np.float64)
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, part.shape, np.float64) for name, part in parts}
        )

    def reset(self, *, seed: int | None = None, options: object = None) -> AfterReset:
        super().reset(seed=seed)
        self.inner.task.random.seed(self.np_random.integers(2**32))
        return dict(self.inner.reset().observation), {}

    def step(self, action: np.ndarray) -> AfterStep:
        reward = 0.0
        for _ in range(self.repeat):
            frame = self.inner.step(action)
            reward += frame.reward
            if frame.last():
                break
        terminated = frame.last() and frame.discount == 0
        return dict(frame.observation), reward, terminated, frame.last() and not terminated, {}

    def render(self) -> Any:
        return self.inner.physics.render(camera_id=0)
