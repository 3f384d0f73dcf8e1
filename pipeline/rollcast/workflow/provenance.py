"""What made a result of the project in the current folder, and whether that still holds."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rollcast.data.spec import Spec
from rollcast.errors import RollcastError, describe
from rollcast.settings.reader import load_settings
from rollcast.settings.trees import Tree
from rollcast.storage.files import damaged, digest
from rollcast.storage.project import OUT, STAGES
from rollcast.version import __version__
from rollcast.workflow.finished import finished_folder, goes_online
from rollcast.workflow.records import StageRecord, changed_settings
from rollcast.workflow.watch import ProjectFiles, list_of

FIRST_STAGES = {"rollouts": "collect", "model": "model", "policy": "policy"}
NOT_JUDGED, SIMULATED = "not judged", "scored in the simulator"


@dataclass
class Provenance:
    what: str  # a key of FIRST_STAGES

    def __post_init__(self) -> None:
        name = "rollouts.zarr" if self.what == "rollouts" else f"{self.what}.json"
        self.folder = finished_folder(Path(), name, FIRST_STAGES[self.what])
        is_online = self.folder.name == "online" or goes_online(Path())
        last = "online" if is_online else FIRST_STAGES[self.what]
        self.stages = STAGES[: STAGES.index(last) + 1]

    @cached_property
    def changes(self) -> list[str]:
        """The settings, data and code that are no longer what the result was made from."""
        found = changed_settings(Path(), self.stages)
        found += _changed_dependencies(self.stages)
        for stage in self.stages:
            found += _changed_imports(stage)
        # An earlier stage may have run again, in a run that was cut off before this one.
        found = found or [path for stage in self.stages for path in _changed_inputs(OUT / stage)]
        return list(dict.fromkeys(found))

    @cached_property
    def scores(self) -> Tree:
        """Empty unless they are of the very outputs that are there now."""
        folder = OUT / "evaluate"
        if _record(folder) is None or any(_changed_inputs(folder)):
            return {}
        try:
            return dict(json.loads((folder / "metrics.json").read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise damaged(folder / "metrics.json", describe(error)) from None

    @property
    def verdict(self) -> str:
        unjudged = SIMULATED if "return_mean" in self.scores else NOT_JUDGED
        return str(self.scores.get("verdict", unjudged))

    def stamp(self, spec: Spec) -> dict[str, Any]:
        """From the stages' own records, since `params.yaml` may have moved on."""
        record = _record(self.folder)
        settings = record.settings if record else {}
        limits = {
            "actions": {action.name: [action.low, action.high] for action in spec.actions},
            "max_change": settings.get("policy", {}).get("max_change", []),
            "states": settings.get("reward", {}).get("limits", []),
        }
        return {
            "rollcast": __version__,
            "verdict": self.verdict,
            **{k: self.scores[k] for k in ("verdict_reasons", "return_mean") if k in self.scores},
            "changed_since": self.changes,
            "data": self._data(record),
            "limits": limits,
            "period_s": spec.period_s,
        }

    def _data(self, record: StageRecord | None) -> Tree:
        first = OUT / "collect"
        if record is None:
            return {}
        read = {Path(k): v for k, v in record.inputs.items() if Path(k).is_relative_to(first)}
        path = next(iter(read), first / "rollouts.zarr")
        rollouts = read.get(path) or digest(path)
        if (source := _record(first)) is None or digest(path) != rollouts:
            return {"sha256": rollouts}
        data, env = source.settings["data"], source.settings["env"]
        files = [*data["files"], *data.get("test_files", ())]
        return {"files": files, "env": env["id"], "sha256": rollouts}


def _record(folder: Path) -> StageRecord | None:
    return StageRecord.load(folder) if (folder / "record.json").exists() else None


def _changed_inputs(folder: Path) -> list[str]:
    return list(record.changed_inputs()) if (record := _record(folder)) else []


def _changed_dependencies(stages: tuple[str, ...]) -> list[str]:
    """The data and code for which DVC would rerun a stage. `status` would need to write a lock."""
    if not Path("dvc.lock").exists():
        return []
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(".", uninitialized=True) as repo:
            own = [stage for stage in repo.index.stages if stage.addressing in stages]
            return [
                dep.def_path
                for stage in own
                for dep in stage.deps
                if Path(dep.def_path).parts[0] not in (OUT.name, "params.yaml")
                and dep.hash_info
                and dep.status()
            ]
    except DvcException as error:
        return [f"perhaps its data or code, which DVC cannot check ({describe(error)})"]


def _changed_imports(stage: str) -> list[str]:
    """Since the stage `watch` last ran. Until it runs again, DVC knows nothing of these."""
    with suppress(OSError, ValueError, RollcastError):  # DVC names a lost list, and we the settings
        then = json.loads(list_of(stage).read_bytes())
        now = ProjectFiles().unlisted(stage, load_settings())
        return sorted({path for path, _ in then.items() ^ now.items()})
    return []
