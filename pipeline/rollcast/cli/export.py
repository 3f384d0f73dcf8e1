"""What `rollcast export` writes, and what it may replace."""

import logging
from contextlib import closing, suppress
from pathlib import Path

import rollcast
from rollcast.errors import RollcastError, suggest
from rollcast.storage.project import STAGES
from rollcast.workflow.records import changed_settings

log = logging.getLogger(__name__)

FORMATS = ("onnx", "c", "parquet", "minari")


def export_to(path: Path, form: str | None, force: bool, is_model: bool = False) -> str:
    """Export from the project in the current folder. Returns what was written, in words."""
    if form is None and path.suffix.lower() not in (".onnx", ".c", ".parquet"):
        raise RollcastError(
            f"{path.name} does not tell the format. End it in .onnx or .c for the policy, or in "
            ".parquet for the rollouts, or name a folder and add --format minari."
        )
    form = form or path.suffix.lower()[1:]
    if form not in FORMATS:
        raise RollcastError(f"--format: there is no {form!r}. {suggest(form, FORMATS)}")
    if is_model and form != "onnx":
        raise RollcastError(f"--model writes ONNX, and not {form}. End the name in .onnx.")
    if path.exists() and path.is_dir() != (form == "minari"):
        is_now, needs = ("folder", "file") if path.is_dir() else ("file", "folder")
        raise RollcastError(f"{path} is a {is_now}, and {form} needs a {needs}. Name another.")
    if form in ("onnx", "c"):
        from rollcast.exporters.c import export_c
        from rollcast.exporters.onnx import export_policy
        from rollcast.exporters.onnx_model import export_model

        what = "model" if is_model else "policy"
        if not force:
            _require_current(what)
        # Either file names its producer within its first bytes.
        _require_room(path, force or not path.exists() or b"rollcast" in path.read_bytes()[:64])
        if is_model:
            export_model(rollcast.load_model("."), rollcast.open_rollouts("."), path)
        else:
            policy = rollcast.load_policy(".")
            _check_wrappers(force)
            (export_c if form == "c" else export_policy)(policy, path)
        return f"the {what}"
    from rollcast.exporters.minari import export_minari, is_our_minari
    from rollcast.exporters.parquet import export_parquet, is_our_parquet

    if form == "parquet":
        _require_room(path, force or not path.exists() or is_our_parquet(path))
    else:
        if (path / "params.yaml").exists():
            raise RollcastError(f"{path} is a project, whose data/ would be lost. Name another.")
        _require_room(path, force or not any(path.glob("*")) or is_our_minari(path))
    rollouts = rollcast.open_rollouts(".")
    if rollouts.spec.images:
        raise RollcastError("no export keeps these rollouts' images. Read the Zarr store.")
    (export_parquet if form == "parquet" else export_minari)(rollouts, path)
    return f"{len(rollouts):,} transitions"


def _require_current(what: str) -> None:
    stages = STAGES[: STAGES.index("model") + 1] if what == "model" else STAGES[:-1]
    if changed := changed_settings(Path(), stages):
        raise RollcastError(
            f"params.yaml has changed since the {what} was trained: {', '.join(changed[:5])}. "
            f"Run `rollcast run` first, or add --force to export the older {what}."
        )


def _check_wrappers(force: bool) -> None:
    """They stay outside the file, which expects what comes out of them."""
    from rollcast.envs.factory import make_env, running_normalisers

    names: list[str] = []
    normalisers: list[str] = []
    with suppress(RollcastError):  # the simulator need not be installed where one exports
        settings = rollcast.load_settings().env
        names = normalisers = [wrapper.name for wrapper in settings.wrapper_list()]
        with closing(make_env(settings)) as env:
            normalisers = running_normalisers(env)  # a factory may add some of its own
    if "NormalizeObservation" in normalisers and not force:
        raise RollcastError(
            "the policy reads observations that NormalizeObservation has scaled, by statistics "
            "that were never saved. Remove that wrapper and run again, or add --force."
        )
    if names:
        log.warning(
            "The file holds none of env.wrappers (%s). Apply those that change observations or "
            "actions yourself, with any state that they keep.",
            ", ".join(names),
        )


def _require_room(path: Path, has_room: bool) -> None:
    if not has_room:
        raise RollcastError(
            f"{path} exists and is no export of rollcast's. Name another, or add --force."
        )
