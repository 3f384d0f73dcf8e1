"""`rollcast.lock`, which stands in for the library's code in a project made by `rollcast init`."""

import json
import logging
import re
from importlib import metadata
from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.settings.reader import read_yaml
from rollcast.settings.trees import Tree
from rollcast.storage.files import digest, fingerprint, publishing_file, write_json
from rollcast.storage.migrations import FIRST_RELEASE_FILES
from rollcast.storage.project import PRIVATE, STAGES
from rollcast.version import __version__
from rollcast.workflow.watch import set_always_changed

log = logging.getLogger(__name__)

PIN_FILE = "rollcast.lock"
PACKAGE = Path(__file__).parents[1]
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
LIBRARY = "pipeline/rollcast/"  # where the template's dvc.yaml finds the package


def check_pin(project: Path) -> dict[str, str]:
    """Each stage's hash. Other code is refused, since DVC would not know to rerun."""
    if not is_pinned(project):
        return {}
    if not (pinned := _read_pin(project)):
        raise RollcastError(
            f"{PIN_FILE} is missing or damaged. Restore it from git, or run `rollcast run --repin`."
        )
    if not (found := _installed()).items() <= pinned.items():
        raise RollcastError(
            f"{PIN_FILE} pins {_label(pinned)}, but {_label(found)} is installed. Install what is "
            "pinned, or move the project on with `rollcast run --repin`, which reruns only the "
            "stages whose code has changed."
        )
    return dict(found["stages"])


def is_pinned(project: Path) -> bool:
    """The checkout is not: its stages depend on the code itself."""
    return PIN_FILE in str(read_yaml(project / "dvc.yaml"))


def write_pin(project: Path) -> None:
    """Pin what is installed, and write its `dvc.yaml` and `stages/` over unedited ones."""
    written = FIRST_RELEASE_FILES | _read_pin(project).get("files", {})
    for name, text in pipeline_files().items():
        path = project / name
        present = path.read_text("utf-8", "replace") if path.exists() else text
        present = set_always_changed(present, False)  # which is rollcast's edit, not the user's
        if present == text or fingerprint(present) == written.get(name):
            written[name] = fingerprint(text)
        else:
            path = project / PRIVATE / "new" / name
            log.warning("%s was edited, so it is left alone. Compare it with %s.", name, path)
        with publishing_file(path) as draft:
            draft.write_text(text, encoding="utf-8")
    with publishing_file(project / PIN_FILE) as draft:
        write_json(draft, _installed() | {"files": written})


def pipeline_files() -> dict[str, str]:
    """The text of a project's `dvc.yaml`, and of each file in its `stages/`."""
    text = re.sub(rf",\s+{LIBRARY}[\w/.]+", "", (TEMPLATE / "dvc.yaml").read_text("utf-8"))
    text = re.sub(r"((\w+)\.py\s+params: [^]]+)", rf"\1,\n      {PIN_FILE}: [stages.\2]", text)
    paths = sorted([*TEMPLATE.glob("stages/*.py"), *TEMPLATE.glob("stages/plots/*.json")])
    scripts = {path.relative_to(TEMPLATE).as_posix(): path.read_text("utf-8") for path in paths}
    return {"dvc.yaml": text, **scripts}


def _installed() -> Tree:
    # Without the part after a +, so that a team may mix torch's CPU and CUDA builds.
    versions = {n: metadata.version(n).partition("+")[0] for n in ("torch", "numpy", "gymnasium")}
    declared, stages = read_yaml(TEMPLATE / "dvc.yaml")["stages"], {}
    for stage in STAGES:
        code = [path.removeprefix(LIBRARY) for path in declared[stage]["deps"] if LIBRARY in path]
        used = versions if "envs" in code else versions | {"gymnasium": ""}
        stages[stage] = fingerprint([used, {name: digest(PACKAGE / name) for name in code}])
    source = {"version": __version__, "source_sha256": digest(PACKAGE, ("template",))}
    return source | {"libraries": versions, "stages": stages}


def _read_pin(project: Path) -> Tree:
    """Empty if it is missing or damaged."""
    try:
        pinned: Tree = json.loads((project / PIN_FILE).read_bytes())
        return pinned if _label(pinned) and isinstance(pinned.get("files", {}), dict) else {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _label(pin: Tree) -> str:
    libraries = "".join(f", {name} {version}" for name, version in pin.get("libraries", {}).items())
    return f"rollcast {pin['version']} (source {pin['source_sha256'][:8]}{libraries})"
