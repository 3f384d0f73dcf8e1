"""What a stage's output says of itself: the settings and inputs that made it."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import reduce
from operator import attrgetter
from pathlib import Path
from typing import Any

from rollcast.errors import RollcastError
from rollcast.settings.params import Settings
from rollcast.settings.reader import check_settings, read_yaml
from rollcast.settings.trees import Tree, flatten, merge, nest
from rollcast.storage.files import digest, fingerprint, read_manifest, write_manifest
from rollcast.storage.project import DATA, OUT, PRIVATE
from rollcast.workflow.pin import PIN_FILE, check_pin
from rollcast.workflow.redaction import redacted
from rollcast.workflow.start import STATES
from rollcast.workflow.watch import ProjectFiles, list_of

log = logging.getLogger(__name__)

KIND_KEYS = ("model.kind", "policy.kind", "bonus.kind")
CODE_KEYS = ("env.id", "reward.function", "reward.termination", *KIND_KEYS)


@dataclass(frozen=True)
class StageRecord:
    """It holds no time or hash of code, so equal work leaves equal bytes."""

    stage: str
    settings: Tree
    inputs: dict[str, str]

    def save(self, folder: Path) -> None:
        """Without passwords, since `dvc push` shares it."""
        write_manifest(folder, "record", asdict(self) | {"settings": redacted(self.settings)})

    def changed_inputs(self) -> Iterator[str]:
        """The outputs of earlier stages, in the current folder, that are no longer what it read."""
        for name, recorded in self.inputs.items():
            path = Path(name)
            if path.is_relative_to(OUT) and not (path.exists() and digest(path) == recorded):
                yield name

    @classmethod
    def load(cls, folder: Path) -> "StageRecord":
        saved = read_manifest(folder, "record")
        return cls(saved["stage"], saved["settings"], saved["inputs"])


def settings_read_by(declared: Tree, settings: Settings) -> dict[str, Any]:
    """The values of the keys of `params.yaml` that a stage of `dvc.yaml` lists."""
    keys = [entry for entry in declared["params"] if isinstance(entry, str)]
    return {key: reduce(dict.__getitem__, key.split("."), asdict(settings)) for key in keys}


def code_references(settings: Settings) -> list[tuple[str, str]]:
    """Each `module:name` in the settings, after its key."""
    named = [(key, attrgetter(key)(settings)) for key in CODE_KEYS]
    named += [("env.wrappers", wrapper.name) for wrapper in settings.env.wrapper_list()]
    return [(key, name) for key, name in named if name and ":" in name]


def changed_settings(project: Path, stages: Iterable[str]) -> list[str]:
    """The keys of `params.yaml` that have changed since those stages ran, valid or not."""
    written, defaults = read_yaml(project / "params.yaml"), asdict(Settings())
    with suppress(RollcastError):
        written = asdict(check_settings(written))
    plain = json.loads(json.dumps(merge(defaults, written), default=str, skipkeys=True))
    now = flatten(redacted(plain))
    # A key that is no setting lies in a mapping such as env.kwargs, or else is misspelt.
    added, changed = sorted(now.keys() - flatten(defaults).keys()), []
    for folder in (project / OUT / stage for stage in stages):
        if (folder / "record.json").exists():
            sections = StageRecord.load(folder).settings
            then = flatten(redacted(sections))
            keys = [*then, *(key for key in added if key.partition(".")[0] in sections)]
            changed += [key for key in keys if now.get(key) != then.get(key)]
    return list(dict.fromkeys(changed))


@dataclass(frozen=True)
class Declaration:
    """A stage as `dvc.yaml` declares it, which is the one list of what it depends on."""

    record: StageRecord
    hashes: dict[str, str]  # of every dependency, code too

    @classmethod
    def read(cls, stage: str, settings: Settings) -> "Declaration":
        declared = read_yaml(Path("dvc.yaml")).get("stages", {}).get(stage)
        if not declared:
            raise RollcastError(f"dvc.yaml has no stage {stage!r}. Copy it from another project's.")
        library = check_pin(Path()).get(stage, "")
        deps = [path for path in declared["deps"] if Path(path) != list_of(stage)]
        for path in deps:
            if not Path(path).exists():
                raise RollcastError(f"{path} is missing, and {stage} needs it. Run `rollcast run`.")
        hashes = {path: digest(Path(path)) for path in deps} | {PIN_FILE: library}
        unlisted = ProjectFiles().unlisted(stage, settings)
        hashes |= unlisted
        inputs = {k: v for k, v in hashes.items() if Path(k).parts[0] in (OUT.name, DATA.name)}
        if unlisted and deps == declared["deps"]:
            log.warning(
                "Edits to %s go unnoticed, since your dvc.yaml lacks %s among the deps of %s. Take "
                "it and the stage `watch` from %s.",
                *(", ".join(unlisted), list_of(stage), stage, PRIVATE / "new" / "dvc.yaml"),
            )
        own = nest(settings_read_by(declared, settings))
        if stage == "neighbors" and not settings.model.needs_neighbors:
            own.pop("neighbors", None)  # or a setting that nothing uses would train the model anew
        if settings.start_from and stage in STATES:  # which DVC hears of through `watch`
            own["start_from"] = settings.start_from
        return cls(StageRecord(stage, own, inputs), hashes)

    def resume_key(self) -> str:
        settings = dict(self.record.settings)
        if "online" in settings:
            # Checkpoints are numbered by rounds, which do not tell what the scores have cost.
            is_steered = settings["online"]["target_return"] is not None
            limits = {"rounds": None} if is_steered else {"rounds": None, "env_steps": None}
            settings["online"] = settings["online"] | limits
        return f"{self.record.stage}-{fingerprint([settings, self.hashes])}"
