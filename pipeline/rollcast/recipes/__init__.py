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


def defaults_for_files(rows: int, is_log: bool) -> Tree:
    """Settings that work untuned on `rows` training rows of a plant log or an offline-RL set."""
    if not is_log:
        return {}
    return {"history": 8, "collect": {"holdout_share": 0.2, "holdout_block": max(rows // 10, 8)}}
