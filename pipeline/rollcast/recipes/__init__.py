"""Ready settings. A recipe is a YAML file here: a line about it, then what it changes."""

from pathlib import Path

from rollcast.errors import RollcastError, suggest
from rollcast.settings.reading import read_yaml
from rollcast.settings.trees import Tree

FOLDER = Path(__file__).parent


def list_recipes() -> dict[str, str]:
    """Each recipe's name and description."""
    paths = sorted(FOLDER.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in paths}


def read_recipe(name: str) -> Tree:
    if name not in list_recipes():
        raise RollcastError(f"--recipe: there is no {name!r}. {suggest(name, list_recipes())}")
    return read_yaml(FOLDER / f"{name}.yaml")


def defaults_for_files(rows: int, is_log: bool, episodes: int = 1) -> Tree:
    """Settings that work untuned on `rows` training rows of a plant log or an offline-RL set."""
    if not is_log:
        return {}
    ensemble = {"elites": 5, "width": 48, "layers": 2, "linear": True, "loss_steps": [0, 1, 30]}
    return {
        # A window costs each episode its first rows, and a short log cannot fit many weights.
        "history": min(max(rows // episodes // 60, 2), 16),
        "collect": {"holdout_share": 0},  # the held-out blocks rotate instead
        "model": {
            "kind": "ensemble",
            "updates": min(max(rows // 1000 * 50, 500), 2000),
            "batch": 32,
            "learning_rate": 3e-3,
            "gradient_clip": 10,
            "epoch_updates": 50,
            "patience": 100,
            "ensemble": ensemble,
        },
        "policy": {"gamma": 0.97, "penalty": 0.3, "uncertainty": "disagreement", "cloning": 0.02},
    }
