"""Decides the settings that the user leaves open, from the goal and the data.

Each layer lies over the one before it:

1. The value that `settings/` declares. It is what a key means that a `params.yaml` leaves out, so
   it stays the same from release to release.
2. What suits the goal and the data, which this module decides.
3. The recipe.
4. What the user chose.

A new project's `params.yaml` spells out the last three, so a change here moves no stored project.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rollcast.data.hidden_state import needed_history
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.timeline import Timeline
from rollcast.recipes import read_recipe
from rollcast.recipes.overrides import override
from rollcast.settings.kinds import LATENT, MODELS, ON_POLICY, POLICIES, WINDOW, having, kind_named
from rollcast.settings.memory import check_memory
from rollcast.settings.model import longest_history
from rollcast.settings.pairings import cautions
from rollcast.settings.params import Settings
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import Tree, flatten, merge, nest
from rollcast.storage.project import STAGES

log = logging.getLogger(__name__)

METHOD = ("history", "model", "policy")
# Keys that state the problem, and so choose no method.
PROBLEM = {f"policy.{key}" for key in ("action_low", "action_high", "max_change", "gamma")}


def choose_settings(
    chosen: Mapping[str, Any],
    rollouts: Rollouts | None = None,
    *,
    is_log: bool = False,
    recipe: str | None = None,
    source: str = "settings",
) -> Settings:
    """Complete and check `chosen`, which is nested or has dotted keys.

    `rollouts` are the user's recorded data, if there is any: a plant's log, or else a data set of
    episodes. `source` is what messages blame.
    """
    ready = _without_spare_bonus(_recipe(recipe, rollouts), flatten(nest(chosen)))
    values = override(ready, nest(chosen)) if recipe else nest(chosen)
    if rollouts is not None or not recipe:
        values = merge(_for_goal(values, rollouts), values)
    if rollouts is not None:
        values = merge(_for_data(values, rollouts, is_log, ready), values)
    values = merge(_for_method(values), values)
    settings = check_settings(values, source, has_rollouts=rollouts is not None)
    check_memory(settings, STAGES)
    is_scored = settings.env.id and settings.policy.kind != "none"
    is_chosen = "online.evaluate_every" in flatten(values)
    return _with_evaluation_curve(settings) if is_scored and not is_chosen else settings


def recipe_for_simulator(chosen: Tree, spec: Spec) -> str | None:
    """For the environment that the user has named, unless they have chosen a method without one.

    The declared method cannot take discrete actions or images, so there only another kind counts.
    """
    given = flatten(chosen)
    if "env.id" not in given or given.get("data.files") or tracked_in(chosen):
        return None
    if given.get("policy.kind") == "dreamer":
        return "dreamer"
    if not (spec.is_discrete or spec.images):
        return None if _method_keys(chosen) else "continuous"
    own = flatten(read_recipe("discrete"))
    agrees = all(given.get(key, own[key]) == own[key] for key in ("model.kind", "policy.kind"))
    return "discrete" if agrees else None


def tracked_in(chosen: Tree) -> Tree:
    """`reward.track` of settings that are not checked yet."""
    track = chosen["reward"].get("track") if isinstance(chosen.get("reward"), dict) else None
    return track if isinstance(track, dict) else {}


def _recipe(name: str | None, rollouts: Rollouts | None) -> Tree:
    """The user's data takes the place of a recipe's sample log, and so of its columns and plant."""
    recipe = read_recipe(name) if name else {}
    if rollouts is not None and "data" in recipe:
        return {key: value for key, value in recipe.items() if key in METHOD}
    return recipe


def _without_spare_bonus(recipe: Tree, given: Tree) -> Tree:
    """A recipe's fading bonus only helps its own learner, and gives way to one of the user's."""
    own = flatten(recipe)
    has_other_learner = given.get("policy.kind") not in (None, own.get("policy.kind"))
    is_spare = own.get("bonus.fade") and (has_other_learner or "bonus.kind" in given)
    return {key: value for key, value in recipe.items() if key != "bonus" or not is_spare}


def _for_goal(values: Tree, rollouts: Rollouts | None) -> Tree:
    """With setpoints: offset-free MPC, or a sampling planner for discrete actions."""
    if not tracked_in(values):
        return {}
    is_discrete = rollouts.spec.is_discrete if rollouts else flatten(values).get("data.discrete")
    defaults: Tree = {"policy": {"kind": "mpc", "mpc": {"method": "cem" if is_discrete else "qp"}}}
    if rollouts is None:
        return defaults | {"history": 2}
    # Its stretches must outlast the plant's response to a setpoint.
    return defaults | {"model": {"kind": "statespace"}, "evaluate": {"verdict_steps": 500}}


def _for_method(values: Tree) -> Tree:
    """An on-policy learner without a model has no use for a first pass of random steps."""
    given = flatten(values)
    is_on_policy = given.get("policy.kind") in having(POLICIES, ON_POLICY)
    return {"collect": {"steps": 0}} if is_on_policy and given.get("model.kind") == "none" else {}


def _for_data(values: Tree, rollouts: Rollouts, is_log: bool, recipe: Tree) -> Tree:
    """A recipe that names a task brings its simulator, and knows the window that the task needs."""
    has_task = "env.id" in flatten(recipe)
    defaults: Tree = {} if has_task else {"env": {"id": None}}
    if is_log:
        episodes = max(int((rollouts.step[rollouts.learnable] == 0).sum()), 1)
        return defaults | defaults_for_log(rollouts.env_steps + episodes, episodes, values)
    method = {} if recipe else _method_for_set(values, rollouts)
    return merge(defaults | method, {} if has_task else _history_for_set(values, rollouts))


def defaults_for_log(rows: int, episodes: int = 1, chosen: Tree | None = None) -> Tree:
    """Settings for `rows` training rows of a plant's log, beside the `chosen`."""
    given = flatten(chosen or {})
    model, policy = str(given.get("model.kind", "auto")), str(given.get("policy.kind"))
    history = given.get("history")
    facts = kind_named("model", model)
    is_identified = "statespace" in facts.blocks
    if not isinstance(history, int):
        usual = min(max(rows // episodes // 60, 2), 16)
        history = longest_history(rows, episodes) if is_identified else usual
    ensemble = {"elites": 5, "width": 48, "layers": 2, "linear": True, "loss_steps": [0, 1, 30]}
    fitting = {
        "kind": "ensemble",
        "updates": min(max(rows // 1000 * 50, 500), 2000),
        "batch": 32,
        "learning_rate": 3e-3,
        "gradient_clip": 10,
        "epoch_updates": 50,
        "patience": 100,
        "ensemble": ensemble,
    }
    caution = {"penalty": 0.3, "cloning": 0.02}
    learner = kind_named("policy", policy).variant(lambda key: given.get(f"policy.{key}"))
    heeded = {key: caution[key] for key in cautions(facts, learner)}
    defaults: Tree = {
        "history": history,
        "collect": {"holdout_share": 0},  # an ensemble's held-out blocks rotate instead
        "policy": {"gamma": 0.97, "uncertainty": "disagreement", **heeded},
    }
    if model == "auto":  # ARX takes the place of the linear path alone
        rival = ensemble | {"loss_steps": [1, 30]}
        defaults["model"] = fitting | {"kind": "auto", "updates": 500, "ensemble": rival}
    elif is_identified:
        defaults["model"] = {"updates": 500}
    elif "ensemble" in facts.blocks:
        defaults["model"] = fitting
    elif model in having(MODELS, WINDOW):
        defaults["collect"] = {"holdout_share": 0.15, "holdout_block": 4 * history}
        judge = ensemble | {"loss_steps": []}
        defaults["model"] = fitting | {"updates": 3000, "batch": 64, "ensemble": judge}
    return defaults


def _method_for_set(values: Tree, rollouts: Rollouts) -> Tree:
    """Unless a method or a setting of one is chosen. No judge reads images, so those get CQL."""
    spec = rollouts.spec
    has_reward = spec.has_reward or bool(values.get("reward"))
    if not (has_reward and spec.actions) or _method_keys(values):
        return {}
    if not spec.images:
        return read_recipe("offline")
    cql = {"kind": "dqn", "updates": 20_000, "gamma": 0.99, "cloning": 1.0}
    return {"compute": {"precision": "auto"}, "model": {"kind": "none"}, "policy": cql}


def _method_keys(values: Tree) -> set[str]:
    keys = flatten(values).keys() - PROBLEM
    return {key for key in keys if key.startswith(("model.", "policy.", "bonus."))}


def _history_for_set(values: Tree, rollouts: Rollouts) -> Tree:
    has_memory = flatten(values).get("model.kind") in having(MODELS, LATENT)
    if "history" in values or has_memory or rollouts.spec.images:
        return {}
    if (history := needed_history(Timeline(rollouts, rollouts.learnable))) == 1:
        return {"history": 2} if tracked_in(values) else {}
    log.warning("The set has a delay or a hidden state, so history is set to %d rows.", history)
    return {"history": history, "collect": {"holdout_block": 5 * history}}


def _with_evaluation_curve(settings: Settings) -> Settings:
    """About ten scores over the online rounds, or one in ten rounds if they are still to be set."""
    online = settings.online
    budget = online.env_steps and online.env_steps // online.steps_per_round
    rounds = min(filter(None, (online.rounds, budget)), default=100)
    return replace(settings, online=replace(online, evaluate_every=max(rounds // 10, 1)))
