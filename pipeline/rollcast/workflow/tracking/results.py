"""The run that stands for a whole pipeline: its scores, its learning curve and its artifacts."""

import base64
import json
import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rollcast.settings.trees import Tree, flatten, merge
from rollcast.storage.project import OUT
from rollcast.storage.tables import Curves
from rollcast.workflow.records import StageRecord
from rollcast.workflow.tracking.policy import log_policy
from rollcast.workflow.tracking.store import Store, TrackedRun
from rollcast.workflow.tracking.video import filming

# CleanRL's names, so that its runs can share a chart with these.
TRAINING_RETURN, EVALUATION_RETURN = "charts/episodic_return", "eval/episodic_return"
PICTURE = re.compile(r'<img id="(\w+)" src="data:image/svg\+xml;base64,([^"]*)"')
RESULTS = OUT / "evaluate"


def result_run(
    store: Store,
    records: Mapping[str, StageRecord],
    runs: Mapping[str, str],
    name: str = "",
    more_tags: Mapping[str, str] = {},
) -> TrackedRun:
    """`runs` holds the id of each stage's run."""
    settings: Tree = reduce(merge, (record.settings for record in records.values()))
    scores = flatten(json.loads((RESULTS / "metrics.json").read_bytes()))
    kinds = (settings[part]["kind"] for part in ("model", "policy", "bonus"))
    method = "+".join(kind for kind in kinds if kind != "none") or "none"
    task = settings["env"]["id"] or "data"
    links = [f"[{stage}](#/experiments/{store.stages}/runs/{run})" for stage, run in runs.items()]
    tags = {f"rollcast.run.{stage}": run for stage, run in runs.items()}
    tags |= {key: value for key, value in scores.items() if isinstance(value, str)}
    tags |= {"method": method, "task": task, "mlflow.note.content": f"Stages: {', '.join(links)}"}
    name = name or f"{task} {method} seed {settings['seed']}"
    with TemporaryDirectory() as drafts, filming() as add_video:
        run = store.create(store.results, name, settings, {**tags, **more_tags})
        run.add([(k, 0, v) for k, v in scores.items() if isinstance(v, int | float)])
        run.add(_learning_curves(scores))
        log_policy(store, run, settings)
        _unpack_report(Path(drafts))
        add_video(Path(drafts))
        store.client.log_artifacts(run.id, drafts)
    return run


def _learning_curves(scores: Mapping[str, Any]) -> list[tuple[str, int, float]]:
    """Against environment steps. The evaluation ends at the final score."""
    online = Curves.load(OUT / "online")
    evaluations = dict(online.series("online/evaluation_return"))
    if "return_mean" in scores:
        evaluations[scores["env_steps"]] = scores["return_mean"]
    points = [(TRAINING_RETURN, *point) for point in online.series("online/return")]
    return points + [(EVALUATION_RETURN, *point) for point in evaluations.items()]


def _unpack_report(folder: Path) -> None:
    for file in ("report.html", "metrics.json"):
        (folder / file).write_bytes((RESULTS / file).read_bytes())
    (folder / "pictures").mkdir()
    for name, content in PICTURE.findall((folder / "report.html").read_text("utf-8")):
        (folder / "pictures" / f"{name}.svg").write_bytes(base64.b64decode(content))
