"""What `rollcast export` writes, what it refuses, and what it may replace."""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import rollcast
from rollcast.errors import RollcastError, suggest
from rollcast.storage.files import digest
from rollcast.storage.project import PRIVATE
from rollcast.workflow.provenance import NOT_JUDGED, Provenance

log = logging.getLogger(__name__)

FORMATS = ("onnx", "c", "parquet", "minari")
REFUSED_VERDICTS = ("worse", "cannot tell")
EXPORTED = PRIVATE / "exported"  # an empty file for each export, named by its hash


def export_to(path: Path, form: str | None, force: bool, is_model: bool = False) -> str:
    """Export from the project in the current folder. Returns what was written, in words."""
    form = _checked_format(path, form, is_model)
    what = "model" if is_model else "policy" if form in ("onnx", "c") else "rollouts"
    source, written = Provenance(what), path / "data" if form == "minari" else path
    # All at once, so that --force overrides nothing that the user has not been told of.
    objections = [*_objections(source), *_objections_to_replacing(written)]
    if objections and not force:
        raise RollcastError("\n".join([*objections, "Add --force to export all the same."]))
    words = _write(source, form, path)
    for objection in objections:
        log.warning("Forced, although %s", objection.partition(". ")[0])
    with suppress(OSError):  # a read-only project still exports
        EXPORTED.mkdir(parents=True, exist_ok=True)
        (EXPORTED / digest(written)).touch()
    return words


def _checked_format(path: Path, form: str | None, is_model: bool) -> str:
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
    if (path / "params.yaml").exists():
        raise RollcastError(f"{path} is a project, whose data/ would be lost. Name another.")
    return form


def _write(source: Provenance, form: str, path: Path) -> str:
    if source.what == "policy":
        from rollcast.exporters.c import export_c
        from rollcast.exporters.onnx import export_policy

        policy = rollcast.load_policy(".")
        (export_c if form == "c" else export_policy)(policy, path, source.stamp(policy.spec))
        _name_wrappers()
        return "the policy"
    rollouts = rollcast.open_rollouts(".")
    if source.what == "model":
        from rollcast.exporters.onnx_model import export_model

        model = rollcast.load_model(".")
        export_model(model, rollouts, path, source.stamp(model.spec))
        return "the model"
    from rollcast.exporters.minari import export_minari
    from rollcast.exporters.parquet import export_parquet

    if rollouts.spec.images:
        raise RollcastError("no export keeps these rollouts' images. Read the Zarr store.")
    export = export_parquet if form == "parquet" else export_minari
    export(rollouts, path, source.stamp(rollouts.spec))
    return f"{len(rollouts):,} transitions"


def _objections(source: Provenance) -> Iterator[str]:
    if changes := source.changes:
        named = ", ".join(changes[:5]) + (", and more" if changes[5:] else "")
        yield f"these have changed since the {source.what} came about: {named}. Run `rollcast run`."
    if source.what != "policy":
        return
    if source.verdict == NOT_JUDGED:
        yield "this policy has not been evaluated. Run `rollcast run` to its end."
    if source.verdict in REFUSED_VERDICTS:
        yield f"the verdict is `{source.verdict}`. {source.scores.get('verdict_reasons', '')}"
    if "NormalizeObservation" in _normalisers():
        yield (
            "the policy reads observations that NormalizeObservation has scaled, by statistics "
            "that were never saved. Remove that wrapper and run again."
        )


def _objections_to_replacing(path: Path) -> Iterator[str]:
    is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
    if not (is_free or (EXPORTED / digest(path)).exists()):
        yield (
            f"{path} was not exported from this project, or has been edited since. What it holds "
            "would be lost, so name another."
        )


def _normalisers() -> list[str]:
    from rollcast.envs.factory import make_env, running_normalisers

    # The simulator need not be installed where one exports.
    with suppress(RollcastError), closing(make_env(rollcast.load_settings().env)) as env:
        return running_normalisers(env)  # a factory may add some of its own
    return _wrappers()


def _wrappers() -> list[str]:
    with suppress(RollcastError):
        return [wrapper.name for wrapper in rollcast.load_settings().env.wrapper_list()]
    return []


def _name_wrappers() -> None:
    """They stay outside the file, which expects what comes out of them."""
    if names := _wrappers():
        log.warning(
            "The file holds none of env.wrappers (%s). Apply those that change observations or "
            "actions yourself, with any state that they keep.",
            ", ".join(names),
        )
