"""The cells' folders, and which stage outputs lie in them already."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rollcast.settings.reader import read_yaml
from rollcast.settings.writer import render
from rollcast.storage.files import digest, fingerprint, publishing, write_json
from rollcast.storage.project import OUT, STAGES, WATCHED
from rollcast.sweeps.grid import Cell
from rollcast.sweeps.worker import pack, unpack
from rollcast.workflow.pin import PIN_FILE, check_pin
from rollcast.workflow.records import settings_read_by
from rollcast.workflow.watch import ProjectFiles

SWEEP = OUT / "sweep"
CELLS = SWEEP / "cells"
LEDGER = "stages.json"  # in a cell's folder: each output's key, hash and seconds


class Cache:
    """A stage's key hashes all that went into it. Cells whose keys agree share its files."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.declared = read_yaml(Path("dvc.yaml"))["stages"]
        self.library = check_pin(Path())
        needs = {s: [Path(path) for path in self.declared[s]["deps"]] for s in STAGES}
        outputs = OUT, WATCHED
        self.sources = {
            stage: [path for path in needs[stage] if not any(map(path.is_relative_to, outputs))]
            for stage in STAGES
        }
        paths = {path for sources in self.sources.values() for path in sources}
        self.hashes = {path: digest(path) for path in paths}
        self.project_files = ProjectFiles()
        self.keys = {cell: self._keys(cell) for cell in cells}
        self.outputs: dict[str, tuple[Path, str]] = {}  # by key: where one is, and its hash
        self.seconds: dict[str, float | None] = {}  # by key
        wanted = {key for keys in self.keys.values() for key in keys.values()}
        for ledger in sorted(CELLS.glob(f"*/{LEDGER}")):
            with suppress(OSError, ValueError):  # what is lost or damaged is made again
                for stage, (key, made, *seconds) in json.loads(ledger.read_bytes()).items():
                    path = ledger.parent / OUT / stage
                    is_needed = key in wanted and key not in self.outputs
                    if is_needed and path.exists() and digest(path) == made:
                        self.outputs[key], self.seconds[key] = (path, made), (seconds or [None])[0]

    def folder(self, cell: Cell) -> Path:
        words = "-".join([*cell.varied.values(), f"seed{cell.settings.seed}"])
        name = re.sub(r"[^A-Za-z0-9_.]+", "-", words).strip("-.")[-80:]
        return CELLS / f"{name}-{self.keys[cell][STAGES[-1]][:8]}"

    def missing(self, cell: Cell) -> list[str]:
        return [stage for stage, key in self.keys[cell].items() if key not in self.outputs]

    def seconds_of(self, cell: Cell) -> dict[str, float]:
        """That its stages took, whichever cell or sweep they were run for."""
        return {stage: s for stage, key in self.keys[cell].items() if (s := self.seconds.get(key))}

    def project(self) -> bytes:
        """What a worker needs of the project, apart from `params.yaml`."""
        tops = {Path(path.parts[0]) for path in self.hashes}
        for pattern in ("dvc.yaml", "custom", "data", ".dvcignore", PIN_FILE, "*.py"):
            tops.update(Path().glob(pattern))
        return pack(Path(), sorted(tops))

    def finished(self, cell: Cell) -> bytes:
        self.fill(cell)
        stages = [stage for stage in STAGES if stage not in self.missing(cell)]
        return pack(self.folder(cell), [OUT / stage for stage in stages])

    def add(self, cell: Cell, stage: str, packed: bytes, seconds: float | None) -> None:
        path, key = self.folder(cell) / OUT / stage, self.keys[cell][stage]
        shutil.rmtree(path, ignore_errors=True)
        unpack(packed, self.folder(cell))
        self.outputs[key], self.seconds[key] = (path, digest(path)), seconds
        self.fill(cell)

    def fill(self, cell: Cell) -> None:
        """Give the cell's folder its settings, and every output that there is for it."""
        folder, ledger = self.folder(cell), {}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "params.yaml").write_text(render(cell.settings), encoding="utf-8")
        for stage, key in self.keys[cell].items():
            if key in self.outputs:
                (source, made), path = self.outputs[key], folder / OUT / stage
                if source != path and not (path.exists() and digest(path) == made):
                    with publishing(path) as draft:
                        shutil.copytree(source, draft, copy_function=_link, dirs_exist_ok=True)
                ledger[stage] = key, made, self.seconds[key]
        write_json(folder / LEDGER, ledger)

    def _keys(self, cell: Cell) -> dict[str, str]:
        keys: dict[str, str] = {}
        for stage in STAGES:
            declared = self.declared[stage]
            read = {Path(*Path(path).parts[:2]) for path in declared["deps"]}
            earlier = [key for name, key in keys.items() if OUT / name in read]
            own = settings_read_by(declared, cell.settings)
            files = [self.hashes[path] for path in self.sources[stage]]
            imported = self.project_files.unlisted(stage, cell.settings)
            self.hashes |= {Path(path): value for path, value in imported.items()}
            code = [declared["cmd"], self.library.get(stage), imported]
            keys[stage] = fingerprint([own, files, code, earlier])
        return keys


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)
