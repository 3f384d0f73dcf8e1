"""Turns what an earlier release stored into what today's code reads.

Each function takes plain stored data, and returns today's unchanged. They go by the data's shape
and not by a file's version, since a model may lie inside a policy, and that inside a checkpoint.
`tests/released` has a sample for each.
"""

from rollcast.storage.state import State

# The first release's lock did not say what `init` had written.
FIRST_RELEASE_FILES = {
    "dvc.yaml": "3e3bc4bc9770a85f2dbe",
    "stages/collect.py": "06c3459ac5a7d099e9d2",
    "stages/evaluate.py": "0a0af3512d11607e5392",
    "stages/model.py": "4d7f5e815ce2a948fd68",
    "stages/neighbors.py": "dc96db6e87dd3a5826a6",
    "stages/online.py": "3a76d85e1a122ff5541c",
    "stages/plots/forecast.json": "e6adffcc34a29e8df189",
    "stages/plots/rounds.json": "b27c543d0618bf475922",
    "stages/policy.py": "ff2ecd275ee3b52b6d9a",
}


def migrate_model(description: State) -> State:
    """Built-in models held `has_termination` in their config, and `selection` was optional."""
    config = dict(description["config"])
    earlier = {"has_termination": config.pop("has_termination", False), "selection": {}}
    return earlier | description | {"config": config}


def migrate_actor(state: State) -> State:
    """`ranking` was optional, and the first planners drew all their plans at the full spread."""
    if state["kind"] == "controller" and "frame" in state["config"]:
        config = _controller_with_profiles(state["config"], state["spec"]["actions"])
        state = state | {"config": config}
        if config["law"]["kind"] == "gain network":
            state["weights"] = _blind_to_manual(state["weights"], len(state["spec"]["actions"]))
    earlier = {"refines": False} if state["kind"] == "planner" else {}
    return {"ranking": []} | state | {"config": earlier | state["config"]}


def _controller_with_profiles(config: State, actions: list[State]) -> State:
    """It knew only its readings' ranges, so no sensor is found frozen and no range is the log's.

    Its limits were stored with their back-off already in them.
    """
    import numpy as np  # an idle stage imports this module, and should not wait for NumPy

    _, tracked, _, limited, _ = frame = config["frame"]
    (low, high), never = config["ranges"], 1e30
    priorities = [np.zeros(len(limited)), np.zeros(len(limited), int)]
    problem = [*frame, *priorities, np.ones(len(tracked)), np.zeros(len(tracked))]
    unscreened = never, 1, never, never, never, -never, never, 0
    sensors = [low, high, (high - low) / 20, *(np.full(len(low), float(v)) for v in unscreened)]
    ends = np.array([(action["low"], action["high"]) for action in actions]).T
    span, count = ends[1] - ends[0], len(actions)
    actuators = [
        np.full((2, count), never),
        ends + np.outer([-2, 2], span),
        np.where([bool(action["levels"]) for action in actions], never, span / 100),
        np.zeros(count),
        np.ones((len(config["observer"][0]), count)),
        np.full(count, never),
    ]
    kept = {key: part for key, part in config.items() if key not in ("frame", "ranges")}
    if (law := config["law"])["kind"] == "mpc":
        kept["law"] = law | {"config": law["config"] | {"limit_weight": 300.0}}
    return kept | {"problem": problem, "sensors": sensors, "actuators": actuators}


def _blind_to_manual(weights: State, actions: int) -> State:
    """The network had no inputs yet for the actions that are in manual."""
    old = weights["law.net.0.weight"]
    new = old.new_zeros(len(old), old.shape[1] + actions)
    new[:, :-actions] = old
    return weights | {"law.net.0.weight": new}


def migrate_model_fit(state: State) -> State:
    if not {"termination", "judging"} <= state.keys():
        return _fit_of_version_1(state)
    if "judging" in (judge := state["judging"] or {}):  # the judge was a whole fit of its own
        ending = state["termination"] or judge["termination"]
        return state | {"judging": judge["trainer"], "termination": ending}
    return state


def migrate_identification(state: State) -> State:
    """The trainer of `auto` held the ensemble's state itself, where a family does now."""
    if "families" in state or "ensemble" not in state:
        return state
    return state | {"families": {"ensemble": {k: state[k] for k in ("brief_trial", "ensemble")}}}


def _fit_of_version_1(state: State) -> State:
    """It is the trainer's own state, which also held the terminations and the bands."""
    fit: State = {"trainer": state, "judging": None}  # the judge has a folder of its own
    if {"trainers", "fitted", "band_factors"} <= state.keys():  # an ensemble
        trainers = {name: part for name, part in state["trainers"].items() if name != "judge"}
        ending, is_fitted = trainers.pop("termination"), "termination" in state["fitted"]
        fit["trainer"] = state | {"trainers": trainers}
    elif {"ending", "has_termination", "band_factors"} <= state.keys():  # a single network
        ending, is_fitted = state["ending"], state["has_termination"]
    else:
        return fit
    termination = {"trainer": ending, "is_fitted": is_fitted}
    return fit | {"termination": termination, "band_factors": state["band_factors"]}
