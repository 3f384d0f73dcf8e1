"""The pin that stands in for the library's code in a project made by `rollcast init`."""

import json
from pathlib import Path

import rollcast
from rollcast.errors import RollcastError
from rollcast.storage.files import digest, write_json

PIN_FILE = "rollcast.lock"
PACKAGE = Path(rollcast.__file__).parent


def installed() -> dict[str, str]:
    return {"version": rollcast.__version__, "source_sha256": digest(PACKAGE, ("template",))}


def is_pinned(project: Path) -> bool:
    """The checkout is not: its stages depend on the code itself."""
    return f"- {PIN_FILE}" in (project / "dvc.yaml").read_text("utf-8")


def write_pin(project: Path) -> None:
    write_json(project / PIN_FILE, installed())


def check_pin(project: Path) -> None:
    """Other code may give other results, and DVC would not know to rerun."""
    try:
        pinned = json.loads((project / PIN_FILE).read_bytes())
        label = f"rollcast {pinned['version']} (source {pinned['source_sha256'][:8]})"
    except (OSError, ValueError, LookupError, TypeError):
        raise RollcastError(
            f"{PIN_FILE} is missing or damaged. Restore it from git, or run `rollcast run --repin`."
        ) from None
    if pinned != (found := installed()):
        raise RollcastError(
            f"{PIN_FILE} pins {label}, but {found['version']} (source "
            f"{found['source_sha256'][:8]}) is installed. Install the pinned one, or move the "
            "project to this one with `rollcast run --repin`, which reruns every stage."
        )
