"""Finds the earlier model and policy that `start_from` names, and checks that they fit the task."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.errors import RollcastError, describe
from rollcast.settings.kinds import LATENT
from rollcast.settings.params import Settings
from rollcast.storage.files import read_manifest
from rollcast.storage.project import NOTE_FILE, OUT
from rollcast.storage.state import State
from rollcast.workflow.finished import finished_folder

if TYPE_CHECKING:
    from rollcast.data.spec import Spec

STATES = {"model": "trainer", "policy": "learner"}  # the training state beside each part
DESIGNED = ("planner", "controller")  # stored policies with no weights to go on from


def starting_points(settings: Settings) -> dict[str, Path]:
    """The folder of each part that `start_from` holds, and that the method can go on from."""
    if settings.start_from is None:
        return {}
    path, policy = Path(settings.start_from), settings.policy
    found = stored_parts(path)
    # A plant's model is chosen on folds of its own log, which no fit may have seen.
    if settings.model.kind == "none" or "statespace" in settings.model.facts.blocks:
        found.pop("model", None)
    is_learned = policy.kind not in ("none", "mpc") and not settings.reward.is_control
    if not is_learned or (policy.facts.needs == LATENT and "model" not in found):
        found.pop("policy", None)
    if "policy" in found and _stored(found, "policy")["kind"] in DESIGNED:
        del found["policy"]
    if not found:
        raise RollcastError(
            f"start_from: {path} holds nothing that model.kind {settings.model.kind} with "
            f"policy.kind {policy.kind} can go on from. A plant's identified model, a controller "
            "and a planner are always made anew, so list the earlier logs in data.files instead."
        )
    for part, folder in found.items():
        if not (folder / f"{STATES[part]}.json").exists():
            raise RollcastError(
                f"start_from: {folder} holds a {part} without its {STATES[part]}.json. Name a "
                "project, and run `rollcast run --repin` there if an earlier release trained it."
            )
    return found


def stored_parts(path: Path) -> dict[str, Path]:
    """In a project, or in a stage's folder."""
    if (path / "params.yaml").exists() or (path / OUT).is_dir():
        trained = (part for part in STATES if not (path / OUT / part / NOTE_FILE).exists())
        return {part: finished_folder(path, f"{part}.json", part) for part in trained}
    if not (found := {part: path for part in STATES if (path / f"{part}.json").exists()}):
        raise RollcastError(
            f"start_from: there is no model or policy in {path}. Name a project that has run, or "
            "a folder of its out/."
        )
    return found


def stored_history(parts: dict[str, Path]) -> int | None:
    if "model" in parts:
        return int(_stored(parts, "model")["history"])
    return _stored(parts, "policy")["config"].get("history") if parts else None


def stored_ensemble(parts: dict[str, Path]) -> State | None:
    """The configuration of its elites, if the model is an ensemble."""
    model = _stored(parts, "model") if "model" in parts else {}
    return model["config"] if model.get("kind") == "ensemble" else None


def start_files(settings: Settings, *parts: str) -> list[Path]:
    found = starting_points(settings)
    stems = [found[p] / name for p in parts if p in found for name in (p, STATES[p])]
    return [stem.with_suffix(suffix) for stem in stems for suffix in (".json", ".safetensors")]


def earlier_rollouts(settings: Settings) -> Path | None:
    """The store that the earlier model has learned from, if it is at hand."""
    folder = starting_points(settings).get("model")
    places = (folder, folder.absolute().with_name("collect")) if folder else ()
    return next(filter(Path.exists, (place / "rollouts.zarr" for place in places)), None)


def checked_start(settings: Settings, spec: "Spec") -> dict[str, Path]:
    """`starting_points`, if they have the columns and the window of this task."""
    for part in (found := starting_points(settings)):
        earlier, where = (
            spec.from_dict(_stored(found, part)["spec"]),
            f"the {part} in {found[part]}",
        )
        for what, value in _columns(spec).items():
            if (theirs := _columns(earlier)[what]) != value:
                raise RollcastError(
                    f"start_from: the {what} of {where} are {theirs}, and this task's are {value}. "
                    "Give this task the same, in the same order, or set start_from to null."
                )
        history = stored_history({part: found[part]})
        if history not in (None, settings.history) and settings.model.kind != "rssm":
            raise RollcastError(f"start_from: {where} reads {history} rows. Set history to that.")
    return found


@contextmanager
def loading(part: str, folder: Path) -> Iterator[None]:
    """Networks of another kind or size fail to load, each in its own way."""
    try:
        yield
    except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = " ".join(describe(error).split())[:200]
        raise RollcastError(
            f"start_from: the {part} in {folder} is of another kind or size ({cause}). Give the "
            f"section `{part}` the kind and the sizes that it was trained with."
        ) from None


def _stored(parts: dict[str, Path], part: str) -> State:
    return dict(read_manifest(parts[part], part)["state"])


def _columns(spec: "Spec") -> dict[str, list[object]]:
    return {
        "states": list(spec.states),
        "outside inputs": list(spec.outside),
        "actions": list(spec.action_names),
        "levels of the actions": [list(action.levels) for action in spec.actions],
        "sizes of the images": list(spec.image_shape),
    }
