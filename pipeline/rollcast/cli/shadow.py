"""What `rollcast shadow` opens, runs and prints."""

import gc
import io
import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rollcast
from rollcast.cli.score import Facts, Monitor, in_words, score_file
from rollcast.errors import RollcastError, install_advice
from rollcast.importers.episodes import Imported
from rollcast.importers.notes import counted, taking_notes
from rollcast.shadow.adviser import Adviser
from rollcast.shadow.log import ShadowLog
from rollcast.shadow.project import ShadowedProject
from rollcast.shadow.replay import replay
from rollcast.shadow.scoring import WINDOW, RollingScore
from rollcast.shadow.screen import Screen
from rollcast.shadow.signals import Signals
from rollcast.shadow.stream import read_stream
from rollcast.shadow.trial import Trial

if TYPE_CHECKING:
    from rollcast.shadow.opcua import OpcUaSource

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"


@dataclass(frozen=True, kw_only=True)
class ShadowOptions:
    source: str | Path  # a server's address or `STANDARD_INPUT`, or a file
    log: Path | None
    tags: Sequence[str] = ()
    setpoints: Sequence[str] = ()
    rows: int | None = None
    login: Mapping[str, Any] = field(default_factory=dict)


def run_shadow(options: ShadowOptions) -> bool:
    """For the project in the current folder. It is false if the model no longer holds."""
    project = ShadowedProject(_assignments("--setpoint", options.setpoints))
    signals, source, actions = project.signals, options.source, project.policy.spec.action_names
    server, screen = _server(options, signals), Screen(signals.names, actions, in_words)
    with ExitStack() as stack:
        record = score = None
        if options.log:
            record = ShadowLog(options.log, signals.names, actions, WINDOW, syncs=bool(server))
            stack.enter_context(closing(record))
            log.info("Recording in %s, which has %s.", record.path, counted(record.rows, "row"))
        if record and not isinstance(source, Path):
            score = RollingScore(_scorer(), signals, project.data, record)
        adviser = Adviser(project.policy, signals, project.fixed)
        trial = Trial(adviser, signals, project.bridge_steps, record)
        if isinstance(source, Path):
            samples = replay(source, signals, project.data, project.pause)
        elif server:
            samples = stack.enter_context(closing(server.samples()))
        else:
            text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", errors="replace")
            start = max(trial.last_time + project.pause * signals.spacing, 0)
            samples = read_stream(text, signals, project.data, start)
        # A collection that went through all that torch has loaded would hold up a step.
        gc.freeze()
        stack.callback(gc.unfreeze)
        with suppress(KeyboardInterrupt):
            for sample, advice in islice(trial.steps(samples), options.rows):
                screen.show(sample, advice, score.after(sample) if score else None)
    return screen.finish(score.finish() if score else _score_whole(Path(source)))


def _server(options: ShadowOptions, signals: Signals) -> "OpcUaSource | None":
    if isinstance(options.source, Path) or options.source == STANDARD_INPUT:
        for name in (
            name for name, given in {"tag": options.tags, **options.login}.items() if given
        ):
            raise RollcastError(
                f"--{name.replace('_', '-')} is for an OPC UA server. Leave it out: a file or a "
                "stream names its columns as the project does."
            )
        return None
    if not find_spec("asyncua"):
        raise RollcastError(f"OPC UA needs asyncua. {install_advice('opcua')}")
    from rollcast.shadow.opcua import OpcUaSource
    from rollcast.shadow.security import Credentials

    tags = _assignments("--tag", options.tags)
    return OpcUaSource(options.source, tags, signals, Credentials(**options.login))


def _assignments(option: str, texts: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, _, value in (map(str.strip, text.partition("=")) for text in texts):
        if not value or name in found:
            raise RollcastError(
                f"{option} needs one value for {name!r}. Write it once, as NAME=VALUE."
            )
        found[name] = value
    return found


def _scorer() -> Callable[[Imported], Facts]:
    """It keeps the model that the trial began with, whatever is trained meanwhile."""
    model, known = rollcast.load_model("."), rollcast.open_rollouts(".")
    monitor = cache(lambda: Monitor(model, known))
    return lambda log: monitor().score(
        replace(log, rollouts=replace(log.rollouts, spec=model.spec))
    )


def _score_whole(path: Path) -> Facts | str:
    try:
        with taking_notes(is_logged=False):  # the replay has shown them
            return score_file(path)
    except RollcastError as error:
        return str(error)
