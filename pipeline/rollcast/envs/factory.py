"""Builds the environment that the settings name."""

import logging
from contextlib import closing
from functools import cache
from typing import Any

import gymnasium
import gymnasium.wrappers

from rollcast.errors import RollcastError, describe, install_advice, suggest
from rollcast.plugins import import_extra, import_named, resolve
from rollcast.settings.env import EnvSettings

Env = gymnasium.Env[Any, Any]
AfterReset = tuple[Any, dict[str, Any]]
AfterStep = tuple[Any, float, bool, bool, dict[str, Any]]

log = logging.getLogger(__name__)


def make_env(settings: EnvSettings) -> Env:
    if settings.id is None:
        raise RollcastError("env.id is null, so there is no environment. Name one.")
    env = _make_bare(settings.id, settings)
    for wrapper in settings.wrapper_list():
        if ":" in wrapper.name:
            wrap = resolve(wrapper.name, "env.wrappers")
        elif wrapper.name in gymnasium.wrappers.__all__:
            wrap = getattr(gymnasium.wrappers, wrapper.name)
        else:
            advice = suggest(wrapper.name, gymnasium.wrappers.__all__)
            raise RollcastError(f"env.wrappers: Gymnasium has no {wrapper.name!r}. {advice}")
        try:
            env = wrap(env, **wrapper.kwargs)
        except Exception as error:
            raise RollcastError(
                f"env.wrappers: {wrapper.name} failed ({describe(error)}). Check its kwargs."
            ) from error
    return env


def can_render(settings: EnvSettings) -> bool:
    with closing(make_env(settings)) as env:
        return "rgb_array" in env.unwrapped.metadata.get("render_modes", ())


def running_normalisers(env: Env) -> list[str]:
    """The wrappers that scale by running statistics, which exist only in that one copy."""
    if not isinstance(env, gymnasium.Wrapper):
        return []
    is_running = getattr(env, "update_running_mean", False)
    return running_normalisers(env.env) + [type(env).__name__] * bool(is_running)


def _route_mujoco_warnings(name: str) -> None:
    """By itself, MuJoCo prints a warning for each copy, and writes a log into the project."""
    if "envs.mujoco." in str(getattr(gymnasium.registry.get(name), "entry_point", "")):
        import_extra("mujoco", "mujoco", f"env.id {name!r}").set_mju_user_warning(_warn_once)


@cache
def _warn_once(message: str) -> None:
    log.warning("MuJoCo: %s", message)


def _make_bare(name: str, settings: EnvSettings) -> Env:
    # Gymnasium's own `module:Name-v0` imports the module to register the id.
    is_factory = ":" in name and name.partition(":")[2].isidentifier()
    try:
        if not is_factory:
            if ":" in name:
                import_named(name.partition(":")[0], "env.id")
            _route_mujoco_warnings(name)
            # Its checker only warns, where the collector stops and names the step.
            arguments: dict[str, Any] = {"disable_env_checker": True}
            arguments["max_episode_steps"] = settings.time_limit
            return gymnasium.make(name, **(arguments | settings.kwargs))
        env = resolve(name, "env.id")(**settings.kwargs)
    except RollcastError:
        raise
    except gymnasium.error.DependencyNotInstalled as error:
        cause = str(error)
        if "mujoco" in cause.lower():
            cause = f"{cause.partition(',')[0]}. {install_advice('mujoco')}"
        raise RollcastError(f"env.id {name!r}: {cause}") from error
    except gymnasium.error.UnregisteredEnv as error:
        advice = suggest(name, gymnasium.registry)
        raise RollcastError(f"env.id: Gymnasium has no environment {name!r}. {advice}") from error
    except Exception as error:
        raise RollcastError(
            f"env.id {name!r} cannot be made ({describe(error)}). Check env.id and env.kwargs."
        ) from error
    if not isinstance(env, gymnasium.Env):
        raise RollcastError(f"env.id: {name} returned {env!r}. Return a gymnasium.Env.")
    return gymnasium.wrappers.TimeLimit(env, settings.time_limit) if settings.time_limit else env
