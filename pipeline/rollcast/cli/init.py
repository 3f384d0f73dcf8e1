"""The settings of a new project, and the files that it starts from."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rollcast.data.spec import Spec
from rollcast.defaults import choose_settings, recipe_for_simulator, tracked_in
from rollcast.errors import RollcastError
from rollcast.recipes import SAMPLE_LOGS, read_recipe, write_sample_logs
from rollcast.settings.data import DataSettings
from rollcast.settings.limits import as_number, split_range
from rollcast.settings.params import Settings
from rollcast.settings.reader import as_tree, check_settings
from rollcast.settings.trees import Tree, flatten, merge
from rollcast.workflow.checks import check_rollouts, check_simulator, check_spec
from rollcast.workflow.start import (
    STATES,
    earlier_rollouts,
    start_files,
    starting_points,
    stored_ensemble,
    stored_history,
    stored_parts,
)

if TYPE_CHECKING:
    from rollcast.cli.simulator import Simulator
    from rollcast.importers.episodes import Imported

log = logging.getLogger(__name__)

START_FOLDER = "data/start"


def with_goal(chosen: Tree, track: Sequence[str], limits: Sequence[str]) -> Tree:
    """`chosen`, with what `--track` and `--limit` say."""
    setpoints: Tree = {}
    zones: Tree = {}
    for text in track:
        state, _, setpoint = (part.strip() for part in text.partition("="))
        if not (state and setpoint) or re.fullmatch(r"[-+]?\d+,\d+|[-+]?\d[\d.]* +\S+", setpoint):
            raise RollcastError(
                f"--track {text}: write STATE=X, as in level=sp or level=12.5. A number takes a "
                "decimal point and no unit."
            )
        if state in setpoints:
            raise RollcastError(f"--track names {state!r} twice. Give it one setpoint.")
        setpoints[state] = setpoint if (number := as_number(setpoint)) is None else number
        _, low, high = _with_range("--track", text)
        if low is not None and high is not None:
            setpoints[state], zones[state] = (low + high) / 2, (high - low) / 2
    goal = {"track": setpoints, "zones": zones, "limits": list(limits)}
    return merge({"reward": {key: value for key, value in goal.items() if value}}, chosen)


def with_ranges(chosen: Tree) -> Tree:
    """`chosen`, with each range of `--action NAME=LOW..HIGH` moved to the policy's settings."""
    data = chosen["data"]
    ranges = [_with_range("--action", text) for text in data.get("actions", ())]
    if all(low is None for _, low, _ in ranges):
        return chosen
    names, low, high = map(list, zip(*ranges, strict=True))
    others = [None for name in data.get("discrete", ()) if name not in names]
    policy = {"action_low": low + others, "action_high": high + others}
    named = {"actions": names, "continuous": [name for name, end, _ in ranges if end is not None]}
    return merge(chosen, {"data": named, "policy": policy})


def _with_range(option: str, text: str) -> tuple[str, float | None, float | None]:
    try:
        return split_range(text)
    except ValueError as error:
        raise RollcastError(f"{option} {error}") from None


def plan_project(
    sources: Sequence[Path], recipe: str | None, chosen: Tree, folder: Path = Path("project")
) -> tuple[Settings, dict[str, Path]]:
    """The settings, and each file to copy by its place. Files are read, and nothing is written."""
    simulator = _simulator(recipe, chosen, folder, has_files=bool(sources))
    if simulator and "env.id" in flatten(chosen):
        chosen = merge(chosen, {"env": {"id": simulator.id}})
    spec, code = (simulator.spec, simulator.files) if simulator else (None, {})
    if spec and not (sources or recipe) and (recipe := recipe_for_simulator(chosen, spec)):
        log.info("The environment gets the recipe %s.", recipe)
    if isinstance(start := chosen.get("start_from"), str):
        chosen = merge(_sizes_of_start(stored_parts(Path(start)), recipe, chosen), chosen)
    settings, copies = _plan(sources, recipe, chosen, spec)
    if started := _copies_of_start(settings):
        settings = replace(_with_brief_first_pass(settings, chosen), start_from=START_FOLDER)
    return settings, code | copies | started


def _sizes_of_start(parts: dict[str, Path], recipe: str | None, chosen: Tree) -> Tree:
    """Its history, and its ensemble's sizes for a recipe whose members are all elites."""
    sizes: Tree = {"history": history} if (history := stored_history(parts)) else {}
    own = read_recipe(recipe).get("model", {}).get("ensemble", {}) if recipe else {}
    has_only_elites = "members" in own and own["members"] == own.get("elites")
    is_scaled = "compute.scale" in flatten(chosen)
    if has_only_elites and not is_scaled and (stored := stored_ensemble(parts)):
        count, hidden = stored["members"], stored["hidden"]
        ensemble = {"members": count, "elites": count, "width": hidden[0], "layers": len(hidden)}
        ensemble["rms_norm"] = stored.get("rms_norm", False)
        ensemble["linear"] = stored["has_linear"] and own.get("linear", True)
        sizes["model"] = {"ensemble": ensemble}
    return sizes


def _with_brief_first_pass(settings: Settings, chosen: Tree) -> Settings:
    """A recipe's many first steps are for networks that know nothing, so a round's will do."""
    online, is_open = settings.online, "collect.steps" not in flatten(chosen)
    needed = {"policy"} if settings.model.kind == "none" else {"policy", "model"}
    if not (is_open and online.is_on and needed <= starting_points(settings).keys()):
        return settings
    steps = min(settings.collect.steps, online.steps_per_round)
    return replace(settings, collect=replace(settings.collect, steps=steps))


def _copies_of_start(settings: Settings) -> dict[str, Path]:
    """The project keeps its own, so that it can be moved and shared."""
    copies = {f"{START_FOLDER}/{path.name}": path for path in start_files(settings, *STATES)}
    if settings.data.files and (store := earlier_rollouts(settings)):
        for path in filter(Path.is_file, store.rglob("*")):
            copies[f"{START_FOLDER}/{path.relative_to(store.parent).as_posix()}"] = path
    return copies


def _simulator(
    recipe: str | None, chosen: Tree, folder: Path, has_files: bool
) -> "Simulator | None":
    """A recipe's own environment goes with its own method, so only the user's choices are tried."""
    given = flatten(chosen)
    has_env = any(key.startswith("env.") for key in given)
    has_kind = given.keys() & {"model.kind", "policy.kind"}
    if not ("env.id" in given if has_files else has_env or has_kind):
        return None
    values = merge(read_recipe(recipe) if recipe else {}, chosen)
    env = check_settings({"env": values.get("env", {})}, "--set", has_rollouts=True).env
    if env.id is None:
        return None
    from rollcast.cli.simulator import try_simulator

    return try_simulator(env, folder)


def _plan(
    sources: Sequence[Path], recipe: str | None, chosen: Tree, of_env: Spec | None
) -> tuple[Settings, dict[str, Path]]:
    if not sources:
        settings = choose_settings(chosen, recipe=recipe, source="--set")
        if not settings.data.files and (settings.data.states or settings.data.all_actions):
            raise RollcastError("columns have roles, but there is no file. Add --from FILE.")
        files = [*settings.data.files, *settings.data.test_files]
        if files and set(files) <= set(SAMPLE_LOGS):
            _try_on_sample_logs(settings)
        elif of_env and not files:
            check_spec(settings, of_env)
        return settings, {}
    from rollcast.importers.files import read_files
    from rollcast.importers.splitting import split_parts

    # Only this section is checked yet, since the others may need the defaults that follow.
    first = check_settings({"data": chosen["data"]}, "--set")
    if setpoints := _logged_setpoints(chosen, replace(first.data, files=tuple(map(str, sources)))):
        chosen = merge(chosen, {"data": {"setpoints": setpoints}})
        first = check_settings({"data": chosen["data"]}, "--set")
    copies: dict[str, Path] = {}
    files = [_place(source, copies, "--from") for source in sources]
    tests = [
        name if name in files else _place(Path(name), copies, "data.test_files")
        for name in first.data.test_files
    ]
    # The same settings, naming the files where they lie now.
    origins = dict(zip([*tests, *files], [*first.data.test_files, *map(str, sources)], strict=True))
    now = [tuple(origins[name] for name in names) for names in (files, tests)]
    data = replace(first.data, files=now[0], test_files=now[1])
    parts = read_files(data)
    # A simulator gives no setpoints, which the settings will say.
    if of_env and not setpoints and (acting := _acting_as(of_env, parts, chosen)):
        chosen = merge(chosen, {"data": acting})
        data = replace(data, **acting)
        parts = read_files(data) if acting.keys() & {"discrete", "continuous"} else parts
    rollouts = split_parts(parts, data, first.collect)
    listed = {"files": [name for name in dict.fromkeys(files) if name not in tests]}
    chosen = merge(merge({"data": listed}, chosen), {"data": {"test_files": tests}})
    is_log = parts[0].is_log
    settings = choose_settings(chosen, rollouts, is_log=is_log, recipe=recipe, source="--set")
    check_rollouts(settings, rollouts)
    if of_env:
        check_simulator(settings, rollouts, of_env)
    return settings, copies


def _acting_as(simulator: Spec, parts: Sequence["Imported"], chosen: Tree) -> Tree:
    """Settings of `data` that give the recorded actions the simulator's kinds and limits."""
    spec, own = parts[0].rollouts.spec, chosen["data"]
    spec.require_fit(simulator, "--from", f"env.id {chosen['env']['id']!r}")
    pairs = list(zip(spec.actions, simulator.actions, strict=True))
    found: Tree = {}
    if discrete := [mine.name for mine, theirs in pairs if theirs.levels and not mine.levels]:
        found["discrete"] = (*own.get("discrete", ()), *discrete)
    switched = [mine.name for mine, theirs in pairs if mine.levels and not theirs.levels]
    if continuous := [name for name in switched if name not in own.get("discrete", ())]:
        found["continuous"] = (*own.get("continuous", ()), *continuous)
    if not own.get("action_low") and not any(action.levels for action in simulator.actions):
        found["action_low"] = tuple(action.low for action in simulator.actions)
        found["action_high"] = tuple(action.high for action in simulator.actions)
    return found


def _logged_setpoints(chosen: Tree, data: DataSettings) -> list[str]:
    """The columns that `reward.track` names, beside any in `data.setpoints`."""
    from rollcast.importers.files import logged_among

    names = [name for name in tracked_in(chosen).values() if isinstance(name, str)]
    if not names or not all(Path(name).exists() for name in data.files):
        return []
    logged = logged_among(dict.fromkeys(names), data)
    for name in dict.fromkeys(names):
        if name not in logged:
            log.warning(
                "The log has no column %r, so that setpoint is only an input of act(), and the "
                "verdict has no logged error to compare with.",
                name,
            )
    return [*data.setpoints, *(name for name in logged if name not in data.signals)]


def _try_on_sample_logs(settings: Settings) -> None:
    from rollcast.importers.files import import_files

    with TemporaryDirectory() as scratch, chdir(scratch):
        write_sample_logs(Path(), settings.data.files)
        check_rollouts(settings, import_files(settings.data, settings.collect))


def _place(source: Path, copies: dict[str, Path], option: str) -> str:
    """Add what `source` needs to `copies`, and return its name in the project."""
    from rollcast.importers.formats import MINARI_FILE, companions, files_in

    if not source.exists():
        raise RollcastError(f"{option} {source}: there is no such file. Check the path.")
    if source.name == MINARI_FILE and companions(source):
        source = source.parent
    found = files_in(source) if source.is_dir() else [source]
    found += [companion for path in found for companion in companions(path)]
    # Paths keep the names that the user gave, so links are not followed.
    whole, *paths = (Path(os.path.abspath(path)) for path in (source, *found))  # noqa: PTH100
    root = Path(os.path.commonpath([whole, *paths]))
    real = root.resolve() if root.is_dir() else root
    # Every Minari set keeps its files in a folder called data.
    top = Path("data", real.parent.name if real.name == "data" and real.is_dir() else real.name)
    members = {(top / path.relative_to(root)).as_posix(): path for path in paths}
    for place, path in members.items():
        if copies.setdefault(place, path).resolve() != path.resolve():
            raise RollcastError(f"{option}: two files are called {path.name}. Rename one.")
    return (top / whole.relative_to(root)).as_posix()


def init_project(folder: str | Path, frame: Any, settings: Mapping[str, Any]) -> None:
    """Make a project from a polars or pandas frame, which it keeps as `data/frame.parquet`.

    `settings` are written as for `--set`, such as `{"data.states": ["room"]}`.
    """
    from rollcast.cli.scaffold import create_project
    from rollcast.importers.frames import write_draft

    with TemporaryDirectory() as drafts:
        path = write_draft(frame, Path(drafts, "frame"))
        chosen = merge({"data": {}}, as_tree(settings))
        create_project(Path(folder), *plan_project([path], None, chosen, Path(folder)))
