"""Ready settings. A recipe is a YAML file here: a line about it, then what it changes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from rollcast.errors import RollcastError, suggest
from rollcast.plugins import resolve
from rollcast.settings.kinds import MODELS, WINDOW, having, kind_named
from rollcast.settings.model import longest_history
from rollcast.settings.pairings import cautions
from rollcast.settings.params import Settings
from rollcast.settings.reader import read_yaml
from rollcast.settings.trees import Tree, flatten

FOLDER = Path(__file__).parent
# The logs that recipes name, and what writes each.
SAMPLE_LOGS = {"data/thermostat.csv": "rollcast.envs.building:write_log"}


def list_recipes() -> dict[str, str]:
    """Each recipe's name and description."""
    paths = sorted(FOLDER.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in paths}


def read_recipe(name: str, option: str = "--recipe") -> Tree:
    if name not in list_recipes():
        raise RollcastError(f"{option}: there is no {name!r}. {suggest(name, list_recipes())}")
    return read_yaml(FOLDER / f"{name}.yaml")


def write_sample_logs(project: Path, files: Iterable[str]) -> None:
    """Those among `files` that the project lacks."""
    for name in files:
        if name in SAMPLE_LOGS and not (project / name).exists():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            resolve(SAMPLE_LOGS[name], "data.files")(project / name)


def tracked_in(chosen: Tree) -> Tree:
    """`reward.track` of settings that are not checked yet."""
    track = chosen["reward"].get("track") if isinstance(chosen.get("reward"), dict) else None
    return track if isinstance(track, dict) else {}


def defaults_for_goal(chosen: Tree, is_log: bool = False) -> Tree:
    """With setpoints: offset-free MPC, or a sampling planner for discrete actions."""
    if not tracked_in(chosen):
        return {}
    method = "cem" if flatten(chosen).get("data.discrete") else "qp"
    defaults: Tree = {"policy": {"kind": "mpc", "mpc": {"method": method}}}
    if not is_log:
        return defaults | {"history": 2}
    # Its stretches must outlast the plant's response to a setpoint.
    return defaults | {"model": {"kind": "statespace"}, "evaluate": {"verdict_steps": 500}}


def with_evaluation_curve(settings: Settings) -> Settings:
    """About ten scores over the online rounds, or one in ten rounds if they are still to be set."""
    online = settings.online
    budget = online.env_steps and online.env_steps // online.steps_per_round
    rounds = min(filter(None, (online.rounds, budget)), default=100)
    return replace(settings, online=replace(online, evaluate_every=max(rounds // 10, 1)))


def defaults_for_log(rows: int, episodes: int = 1, chosen: Tree | None = None) -> Tree:
    """Settings for `rows` training rows of a plant's log, beside the `chosen`."""
    given = flatten(chosen or {})
    model, policy = str(given.get("model.kind", "auto")), str(given.get("policy.kind"))
    history = given.get("history")
    is_identified = "statespace" in kind_named("model", model).blocks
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
    is_taught = (policy, given.get("policy.imitation.teacher")) == ("imitation", "planner")
    facts = kind_named("model", model), kind_named("policy", "mpc" if is_taught else policy)
    is_qp = given.get("policy.mpc.method") == "qp" and (is_taught or policy == "mpc")
    heeded = {} if is_qp else {key: caution[key] for key in cautions(*facts)}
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
    elif "ensemble" in facts[0].blocks:
        defaults["model"] = fitting
    elif model in having(MODELS, WINDOW):
        defaults["collect"] = {"holdout_share": 0.15, "holdout_block": 4 * history}
        judge = ensemble | {"loss_steps": []}
        defaults["model"] = fitting | {"updates": 3000, "batch": 64, "ensemble": judge}
    return defaults
