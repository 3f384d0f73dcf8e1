"""What a worker does. All that it needs arrives with the call, so no disk is shared."""

import io
import json
import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from rollcast.recipes import write_sample_logs
from rollcast.settings.reader import load_settings, read_yaml
from rollcast.storage.project import OUT
from rollcast.workflow.tools import DVC, environment
from rollcast.workflow.tracking.target import TIMINGS

DVC_CONFIG = "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"


class Result(NamedTuple):
    outputs: dict[str, bytes]  # of the stages that finished, packed
    log: str
    seconds: Mapping[str, float] = {}  # that each of them took

    @property
    def complaint(self) -> str | None:
        """What a stage had to say of its failure. None if it was killed, or never got that far."""
        lines = self.log.splitlines()
        said = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        if not said and "Traceback (most recent call last):" in lines:
            said = [line for line in lines if re.match(r"[\w.]+(Error|Exception)\b", line)]
        return said[-1] if said else None


def pack(root: Path, paths: Iterable[Path]) -> bytes:
    packed = io.BytesIO()
    # Links are followed, since DVC may have checked the data out as links to its cache.
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for path in paths:
            archive.add(root / path, path, filter=lambda m: None if "__pycache__" in m.name else m)
    return packed.getvalue()


def unpack(packed: bytes, root: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(root)


def run_stages(
    project: bytes, params: str, earlier: bytes, stages: list[str], gpu: bool, prefix: str
) -> Result:
    """`dvc repro` of `stages`, in a fresh copy of the project that holds the `earlier` outputs."""
    with tempfile.TemporaryDirectory(prefix=prefix) as scratch:
        folder = Path(scratch, "project")
        for packed in (project, earlier):
            unpack(packed, folder)
        (folder / "params.yaml").write_text(params, encoding="utf-8")
        write_sample_logs(folder, load_settings(folder / "params.yaml").data.files)
        (folder / ".dvc").mkdir()
        (folder / ".dvc" / "config").write_text(DVC_CONFIG)
        targets = ["watch"] * ("watch" in read_yaml(folder / "dvc.yaml")["stages"]) + stages
        done = subprocess.run(
            [*DVC, "repro", "--single-item", "--no-commit", "--no-run-cache", *targets],
            cwd=folder,
            env=_variables(folder, gpu),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        finished = [stage for stage in stages if (folder / OUT / stage / "record.json").exists()]
        outputs = {stage: pack(folder, [OUT / stage]) for stage in finished}
        timings = (json.loads(path.read_bytes()) for path in Path(scratch).glob("*.json"))
        seconds = {stage: time for timing in timings for stage, time in timing.items()}
        return Result(outputs, done.stdout.decode(errors="replace"), seconds)


def _variables(folder: Path, gpu: bool) -> dict[str, str]:
    # The sweep tracks its cells itself, so workers need no way to MLflow.
    own = {"ROLLCAST_TRACKING": "off", "DVC_ROOT": str(folder)}
    own[TIMINGS] = str(folder.parent)
    own["DVC_SITE_CACHE_DIR"] = str(folder.parent / "site")
    if not gpu:
        own["CUDA_VISIBLE_DEVICES"] = ""
    if (folder / "pipeline").exists():  # the checkout, whose own code is a dependency
        paths = str(folder / "pipeline"), os.environ.get("PYTHONPATH")
        own["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment() | own
