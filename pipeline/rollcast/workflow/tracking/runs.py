"""Turns the stages' events into MLflow calls, and sends what MLflow lacks."""

import contextlib
import fcntl
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rollcast.storage.files import digest
from rollcast.storage.project import OUT, STAGES
from rollcast.storage.tables import Curves
from rollcast.workflow.records import StageRecord
from rollcast.workflow.tracking.results import result_run
from rollcast.workflow.tracking.store import OUTPUT_TAG, Store, TrackedRun
from rollcast.workflow.tracking.target import SENDING, SweptCell

SWEEP_TAG = "rollcast.sweep"
PARENT_TAG = "mlflow.parentRunId"
Cell = tuple[str, Mapping[str, str]]


def follow(events: Iterable[dict[str, Any]]) -> None:
    store = Store()
    run: TrackedRun | None = None
    for event in events:
        match event["event"]:
            case "start":
                run = store.begin_stage(
                    StageRecord(**event["record"]), event["resume_key"], event["at"]
                )
            case "points" if run:
                run.add(event["points"])
            case "fail" if run:
                run.end("FAILED", {"rollcast.error": event["message"][:5000]})
                run = None
            case "finish" if run:
                run.finish(event["output_hash"])
                run = None
            case "catch_up":
                with SENDING.open("a") as lock:  # earlier stages' mirrors finish first
                    fcntl.flock(lock, fcntl.LOCK_EX)
                catch_up(store)
            case "sweep":
                send_sweep(store, **{key: event[key] for key in event if key != "event"})
    if run:
        run.end("KILLED")


def catch_up(store: Store, cell: Cell | None = None, seconds: Mapping[str, float] = {}) -> None:
    """A sweep's `cell` has a name, tags and its stages' `seconds`, and always gets its own row."""
    records = {s: StageRecord.load(OUT / s) for s in STAGES if (OUT / s / "record.json").exists()}
    hashes = {stage: digest(OUT / stage) for stage in records}
    runs = {s: _run_of(store, records[s], hashes[s], seconds.get(s)) for s in records}
    is_stale = (any(record.changed_inputs()) for record in records.values())
    is_one_result = len(records) == len(STAGES) and not any(is_stale)
    if is_one_result and (cell or not store.find(store.results, OUTPUT_TAG, hashes["evaluate"])):
        run = result_run(store, records, runs, *cell or ())
        training = sum(seconds[s] for s in STAGES[:-1]) if seconds.keys() >= {*STAGES} else None
        run.add([("seconds/training", 0, training)] if training else [])
        run.finish(hashes["evaluate"], training)


def send_sweep(
    store: Store,
    name: str,
    key: str,
    cells: Sequence[SweptCell],
    files: Sequence[str],
    is_whole: bool,
) -> None:
    """A parent run, with a row for each cell below it. Sending it again adds only what is new."""
    if found := store.find(store.results, SWEEP_TAG, key):
        parent = TrackedRun(store.client, found[0])
    else:
        parent = store.create(store.results, f"sweep {name}", {}, {SWEEP_TAG: key})
    tags = {PARENT_TAG: parent.id}
    children = store.find(store.results, PARENT_TAG, parent.id)
    sent = {child.info.run_name: child for child in children}
    for label, folder, error, seconds in cells:
        if child := sent.get(label := label[:250]):
            if OUTPUT_TAG in child.data.tags or error:
                continue
            store.client.delete_run(child.info.run_id)  # it had failed, or was sent in part
        if error:
            failed = store.create(store.results, label, {}, tags)
            failed.end("FAILED", {"rollcast.error": error[:5000]})
        else:
            with contextlib.chdir(folder):
                catch_up(store, (label, tags), seconds)
    for file in files:
        store.client.log_artifact(parent.id, file)
    has_failed = any(error for _, _, error, _ in cells)
    parent.end("KILLED" if not is_whole else "FAILED" if has_failed else "FINISHED")


def _run_of(store: Store, record: StageRecord, output_hash: str, seconds: float | None) -> str:
    if found := store.find(store.stages, OUTPUT_TAG, output_hash):
        return str(found[0].info.run_id)
    run = store.begin_stage(record, None)
    run.add(Curves.load(OUT / record.stage).points())
    run.add([("seconds/stage", 0, seconds)] if seconds else [])
    run.finish(output_hash, seconds)
    return run.id
