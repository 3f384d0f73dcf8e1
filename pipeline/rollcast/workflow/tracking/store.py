"""Runs in MLflow: all that rollcast asks of its client."""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy.engine import make_url

from rollcast.settings.relevance import applying
from rollcast.storage.files import fingerprint
from rollcast.storage.project import PRIVATE, real_root
from rollcast.version import __version__
from rollcast.workflow.records import StageRecord
from rollcast.workflow.redaction import redacted
from rollcast.workflow.tracking.moves import follow_move
from rollcast.workflow.tracking.target import ARTIFACTS, DATABASE, chosen_uri, tracking_uri

OUTPUT_TAG = "rollcast.output"
RESUME_TAG = "rollcast.resume_key"
MAX_FOUND = 20_000  # more than a sweep has cells


class TrackedRun:
    def __init__(self, client: MlflowClient, run: Any) -> None:
        self.client = client
        self.id: str = run.info.run_id
        self.started: int = run.info.start_time
        # A resumed stage sends its whole curves again, and only the new points count.
        self.last_steps = {
            name: max(point.step for point in client.get_metric_history(self.id, name))
            for name in run.data.metrics
        }

    def add(self, points: Iterable[tuple[str, int, float]]) -> None:
        now = int(time.time() * 1000)
        metrics = (Metric(_key(name), value, now, step) for name, step, value in points)
        unsent = [metric for metric in metrics if metric.step > self.last_steps.get(metric.key, -1)]
        self.client.log_batch(self.id, unsent)

    def finish(self, output_hash: str, seconds: float | None = None) -> None:
        """`seconds` become its duration, if the work was done before it was sent."""
        # The hash goes last: a run that has it is whole, and any other is sent again.
        self.end("FINISHED", {OUTPUT_TAG: output_hash}, seconds)

    def end(
        self, status: str, tags: Mapping[str, str] | None = None, seconds: float | None = None
    ) -> None:
        ended = self.started + round(1000 * seconds) if seconds else None
        self.client.set_terminated(self.id, status, ended)
        if tags:
            self.client.log_batch(self.id, tags=[RunTag(*pair) for pair in tags.items()])


class Store:
    """Two experiments: a row per result, and a run per stage."""

    def __init__(self) -> None:
        root, uri = real_root(), tracking_uri()
        (root / PRIVATE).mkdir(exist_ok=True)
        shared_file = chosen_uri() and uri.startswith("sqlite:///") and make_url(uri).database
        lock = f"{shared_file}.lock" if shared_file else PRIVATE / "lock"
        artifacts = None if chosen_uri() else (root.resolve() / ARTIFACTS).as_uri()
        # Two processes that create one SQLite file's tables at once would ruin it.
        with chdir(root), FileLock(lock):
            self.client = MlflowClient(uri)
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "rollcast"
            self.results = self._experiment(name, artifacts)
            self.stages = self._experiment(f"{name} stages", artifacts)
            if artifacts:
                follow_move(Path(DATABASE), artifacts)

    def begin_stage(
        self, record: StageRecord, resume_key: str | None, at: float | None = None
    ) -> TrackedRun:
        """A new run, or the unfinished one that did the same work under the same settings."""
        tags = {"rollcast.stage": record.stage}
        tags |= {f"rollcast.input.{path}": value for path, value in record.inputs.items()}
        if resume_key is None:
            tags["rollcast.sent_later"] = "true"
        else:
            tags[RESUME_TAG] = resume_key
            for run in self.find(self.stages, RESUME_TAG, resume_key):
                if OUTPUT_TAG not in run.data.tags and run.data.params == _params(record.settings):
                    self.client.update_run(run.info.run_id, status="RUNNING")
                    return TrackedRun(self.client, run)
        return self.create(self.stages, record.stage, record.settings, tags, at)

    def create(
        self,
        experiment: str,
        name: str,
        settings: Mapping[str, Any],
        tags: Mapping[str, str],
        at: float | None = None,
    ) -> TrackedRun:
        common = {"rollcast.version": __version__, "mlflow.source.name": real_root().name}
        started = int((at or time.time()) * 1000)
        run = self.client.create_run(experiment, started, common | _git_tags() | dict(tags), name)
        params = [Param(*pair) for pair in _params(settings).items()]
        self.client.log_batch(run.info.run_id, params=params)
        return TrackedRun(self.client, run)

    def find(self, experiment: str, tag: str, value: str) -> list[Any]:
        """Newest first. `value` is one of our own hashes, never a user's text."""
        wanted = f"tags.`{tag}` = '{value}'"
        return list(self.client.search_runs([experiment], wanted, max_results=MAX_FOUND))

    def _experiment(self, name: str, artifacts: str | None) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is None:
            try:
                kind = {"mlflow.experimentKind": "custom_model_development"}
                return str(self.client.create_experiment(name, artifacts, kind))
            except MlflowException:  # another machine may have been quicker
                if (found := self.client.get_experiment_by_name(name)) is None:
                    raise
        if found.lifecycle_stage == "deleted":
            raise MlflowException(
                f"the experiment {name!r} is deleted; restore it or set MLFLOW_EXPERIMENT_NAME"
            )
        return str(found.experiment_id)


def _params(settings: Mapping[str, Any]) -> dict[str, str]:
    return {
        _key(key): (value if isinstance(value, str) else json.dumps(value))[:6000]
        for key, value in applying(redacted(settings)).items()
    }


def _key(name: str) -> str:
    """MLflow takes few characters in a name, and nothing that looks like a way out of a folder.

    A name that must change gets a hash, which keeps it apart from others that differ only there.
    """
    key = re.sub(r"[^\w\-. /]", "_", name)[:240]
    if Path(key).as_posix() != key or ".." in key or key.startswith("/") or key == ".":
        key = re.sub("[./]", "_", key)
    return name if key == name else f"{key} {fingerprint(name)[:6]}"


def _git_tags() -> dict[str, str]:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()

    if not (shutil.which("git") and (commit := git("rev-parse", "--verify", "HEAD"))):
        return {}
    is_dirty = bool(git("--no-optional-locks", "diff", "--name-only", "HEAD", "--", ":!dvc.lock"))
    return {"mlflow.source.git.commit": commit, "rollcast.git_dirty": json.dumps(is_dirty)}
