"""A whole sweep: check, run what is missing, compare and track."""

import logging
import tempfile
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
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

RUNS, REPORT = SWEEP / "runs.csv", SWEEP / "report.html"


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
        cache = Cache(sweep.cells)
        runs: dict[Cell, CellRun] = {}
        for name in (RUNS, REPORT):  # or a sweep that is killed would seem to have made them
            name.unlink(missing_ok=True)
        try:
            with closing(_run_cells(sweep.cells, cache, address, resources)) as endings:
                for ended in endings:
                    runs |= ended
                    write_runs(RUNS, [runs[cell] for cell in sweep.cells if cell in runs])
        except (KeyboardInterrupt, SystemExit):
            if runs:
                log.info("Stopped. %d finished cell(s) are in %s.", len(runs), RUNS)
                _conclude(sweep, cache, runs)
            raise
        return _conclude(sweep, cache, runs)


def _conclude(sweep: Sweep, cache: Cache, ended: dict[Cell, CellRun]) -> Comparison:
    runs = [ended[cell] for cell in sweep.cells if cell in ended]
    comparison = Comparison(runs, sweep.metric, sweep.references, len(sweep.cells) - len(runs))
    REPORT.write_text(render_report(sweep.name, comparison), encoding="utf-8")
    key = fingerprint([sweep.name, *(cache.folder(cell).name for cell in sweep.cells)])
    cells = [(r.cell.label, str(r.folder), r.error, cache.seconds_of(r.cell)) for r in runs]
    send_sweep(sweep.name, key, cells, [RUNS, REPORT], is_whole=not comparison.unfinished)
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


def _run_cells(
    cells: list[Cell], cache: Cache, address: str | None, resources: Resources
) -> Generator[dict[Cell, CellRun], None, None]:
    """Yields those that have ended, as soon as there are any."""

    def read(errors: dict[Cell, str]) -> dict[Cell, CellRun]:
        for cell in errors:
            cache.fill(cell)
        return {cell: CellRun.read(cell, cache.folder(cell), errors[cell]) for cell in errors}

    waiting = [cell for cell in cells if cache.missing(cell)]
    log.info("%d of %d cells have stages to run.", len(waiting), len(cells))
    if len(waiting) < len(cells):
        yield read({cell: "" for cell in cells if not cache.missing(cell)})
    if waiting:
        with ExitStack() as afterwards, ray_cluster(address) as ray:
            scheduler = Scheduler(ray, cache, waiting, resources)
            afterwards.callback(scheduler.tidy_up)
            yield from map(read, scheduler.run())
