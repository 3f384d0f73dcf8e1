"""A whole sweep: check, run what is missing, compare and track."""

import logging
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock, Timeout

from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.plugins import resolve
from rollcast.recipes import write_sample_logs
from rollcast.settings.params import Settings
from rollcast.storage.files import fingerprint
from rollcast.storage.project import PRIVATE, require_writable
from rollcast.sweeps.cache import SWEEP, Cache
from rollcast.sweeps.cluster import ray_cluster
from rollcast.sweeps.comparison import CellRun, Comparison
from rollcast.sweeps.grid import Cell, Sweep, read_sweep
from rollcast.sweeps.report import render_report, write_runs
from rollcast.sweeps.scheduler import Resources, Scheduler
from rollcast.workflow.checks import check_spec
from rollcast.workflow.records import code_references
from rollcast.workflow.redaction import find_secrets, redact
from rollcast.workflow.steps.collect import collect
from rollcast.workflow.tracking.link import send_sweep

log = logging.getLogger(__name__)


def run_sweep(path: Path, address: str | None, resources: Resources) -> Comparison:
    """In the project in the current folder."""
    require_writable(Path())
    sweep = read_sweep(path)
    check_cells(sweep.cells, resources.gpus)
    PRIVATE.mkdir(exist_ok=True)
    try:
        lock = FileLock(PRIVATE / "sweep.lock").acquire(blocking=False)
    except Timeout:
        raise RollcastError("another sweep is running in this project. Wait for it.") from None
    with lock:
        comparison = Comparison(runs := _run_cells(sweep, address, resources), sweep.metric)
        write_runs(SWEEP / "runs.csv", runs)
        (SWEEP / "report.html").write_text(render_report(sweep.name, comparison), encoding="utf-8")
        key = fingerprint([sweep.name, *(run.folder.name for run in runs)])
        cells = [(run.cell.label, str(run.folder), run.error) for run in runs]
        send_sweep(sweep.name, key, cells, [SWEEP / "runs.csv", SWEEP / "report.html"])
    return comparison


def check_cells(cells: Iterable[Cell], gpus: float) -> None:
    """Find the cells that cannot run, before any does."""
    specs: dict[str, Spec] = {}
    for cell in cells:
        settings, source = cell.settings, repr((cell.settings.env, cell.settings.data))
        try:
            _check_references(settings)
            if source not in specs:
                specs[source] = _spec_of(settings)
            check_spec(settings, specs[source])
            if settings.compute.device == "cuda" and not gpus:
                raise RollcastError("compute.device is 'cuda', and it gets no GPU. Add --gpus 1.")
        except RollcastError as error:
            cause = redact(str(error), find_secrets(asdict(settings)))
            raise RollcastError(f"the cell {cell.label} cannot run: {cause}") from None


def _check_references(settings: Settings) -> None:
    folders = {settings.collect.policy, settings.bonus.encoder} - {"random", "policy", "model"}
    folders |= set(filter(None, [settings.start_from]))
    for name in (*settings.data.files, *settings.data.test_files, *folders):
        if not Path(name).is_relative_to("data") or ".." in Path(name).parts:
            raise RollcastError(f"{name} would not travel to the workers. Move it into data/.")
        if name in folders and not Path(name).is_dir():
            raise RollcastError(f"there is no folder {name}. Check the path.")
    for key, code in code_references(settings):
        if not key.startswith("env."):  # which are tried when the environment is made
            resolve(code, key)


def _spec_of(settings: Settings) -> Spec:
    """Read the files, or make the environment and take no step."""
    with tempfile.TemporaryDirectory() as scratch:
        lacking = tuple(name for name in settings.data.files if not Path(name).exists())
        write_sample_logs(Path(scratch), lacking)
        files = tuple(
            str(made) if (made := Path(scratch, name)).exists() else name
            for name in settings.data.files
        )
        idle = replace(
            settings,
            data=replace(settings.data, files=files),
            env=replace(settings.env, copies=1, workers=False),
            collect=replace(settings.collect, steps=0),
        )
        return collect(idle).spec


def _run_cells(sweep: Sweep, address: str | None, resources: Resources) -> list[CellRun]:
    cache, failures = Cache(sweep.cells), {}
    waiting = [cell for cell in sweep.cells if cache.missing(cell)]
    log.info("%d of %d cells have stages to run.", len(waiting), len(sweep.cells))
    if waiting:
        with ExitStack() as afterwards, ray_cluster(address) as ray:
            scheduler = Scheduler(ray, cache, waiting, resources)
            afterwards.callback(scheduler.tidy_up)
            failures = scheduler.run()
    for cell in sweep.cells:
        cache.fill(cell)
    return [CellRun.read(cell, cache.folder(cell), failures.get(cell, "")) for cell in sweep.cells]
