"""An environment that is given as an object, where settings can only give a name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy

import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

from rollcast.envs.factory import Env, make_env
from rollcast.errors import RollcastError, describe
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import Tree

GIVEN_ID = f"{__name__}:given_env"
TRIED_STEPS = 200
SPACES = ("observation_space", "action_space")
_GIVEN = ContextVar[Env | None]("the given environment", default=None)


@contextmanager
def giving(env: Env | None) -> Iterator[None]:
    """For this long, `GIVEN_ID` makes copies of `env`."""
    token = _GIVEN.set(env)
    try:
        yield
    finally:
        _GIVEN.reset(token)


def given_env() -> Env:
    if (env := _GIVEN.get()) is None:
        raise RollcastError("an environment object cannot reach env.workers. Name it in env.id.")
    return copy_of(env)


def copy_of(env: Env) -> Env:
    """As it is now. Left to itself, an `EzPickle` would be built anew, and lose any edit."""
    inner, copies = env.unwrapped, {}
    try:
        if isinstance(inner, EzPickle):
            copies[id(inner)] = twin = object.__new__(type(inner))
            vars(twin).update(deepcopy(vars(inner), copies))
        return deepcopy(env, copies)
    except Exception as error:
        raise RollcastError(
            f"the environment cannot be copied ({describe(error)}), and training needs several. "
            "Name it in env.id, as a Gymnasium id or as module:function."
        ) from error


def settings_that_make(env: Env) -> Tree | None:
    """The section `env` for one that is the same, if its registration or its class gives one."""
    kind = type(env.unwrapped)
    own: Tree = {"id": f"{kind.__module__}:{kind.__qualname__}"}
    if spec := env.spec:
        wrappers = [{"name": w.entry_point, "kwargs": w.kwargs} for w in spec.additional_wrappers]
        own = {"id": spec.id, "kwargs": spec.kwargs, "wrappers": wrappers}
        own["time_limit"] = spec.max_episode_steps
    elif env is not env.unwrapped:
        return None
    with suppress(RollcastError):
        made = make_env(check_settings({"env": own}).env)
        with closing(made), closing(copy_of(env)) as given:
            return own if _are_alike(made, given) and "__main__:" not in repr(own) else None
    return None


def _are_alike(first: Env, second: Env) -> bool:
    """In their plain attributes and under random actions, where an edit by hand would show."""
    if any(getattr(first, name) != getattr(second, name) for name in SPACES):
        return False
    pair, is_over = (first, second), True
    first.action_space.seed(0)
    for step in range(TRIED_STEPS):
        if is_over:
            seen = [(env.reset(seed=step)[0], False, False) for env in pair]
        else:
            action = first.action_space.sample()
            seen = [env.step(deepcopy(action))[:4] for env in pair]  # type: ignore[misc]
        if not data_equivalence(seen[0], seen[1], exact=True):
            return False
        is_over = any(seen[0][-2:])
    return data_equivalence(_plain_attributes(first), _plain_attributes(second), exact=True)


def _plain_attributes(env: Env) -> Tree:
    plain = int | float | str | np.generic | np.ndarray
    return {name: value for name, value in vars(env.unwrapped).items() if isinstance(value, plain)}
