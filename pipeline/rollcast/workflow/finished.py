"""Where a project's finished results are."""

from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.storage.files import published
from rollcast.storage.project import OUT, RESUME, find_newest, unfinished


def finished_folder(path: Path, name: str, first_stage: str) -> Path:
    """As `find_newest`, but the first pass never stands in for online rounds that were cut off."""
    folder = find_newest(path, name, first_stage)
    if folder != path and not published(path / OUT / "online").exists() and goes_online(path):
        raise unfinished(path, name, "online")
    return folder


def goes_online(project: Path) -> bool:
    try:
        from rollcast.settings.reader import read_yaml

        online = read_yaml(project / "params.yaml")["online"]
        return bool(online.get("rounds") or online.get("env_steps"))
    except (ImportError, RollcastError, KeyError, AttributeError):  # the settings cannot tell
        return any((project / RESUME).glob("online-*"))
