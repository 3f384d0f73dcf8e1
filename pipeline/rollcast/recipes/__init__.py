"""Ready settings. A recipe is a YAML file here: a line about it, then what it changes."""

from collections.abc import Iterable
from pathlib import Path

from rollcast.errors import RollcastError, suggest
from rollcast.plugins import resolve
from rollcast.settings.reader import read_yaml
from rollcast.settings.trees import Tree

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
