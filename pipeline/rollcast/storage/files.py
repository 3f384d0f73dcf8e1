"""Atomic folders, content hashes and the manifest that every stored thing carries."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollcast.errors import RollcastError, describe

# Raise a version when its layout changes, and keep reading the older ones.
FORMAT_VERSIONS = {
    "rollouts": 2,
    "neighbors": 1,
    "model": 2,
    "trainer": 3,
    "policy": 2,
    "learner": 2,
    "checkpoint": 1,
    "record": 1,
    "vae": 2,
}


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Yield an empty draft that replaces `folder` by a rename, unless the block fails."""
    draft, previous = _aside(folder, "partial"), _aside(folder, "previous")

    def settle() -> None:
        if (standing := published(folder)) != folder:
            standing.rename(folder)
        for leftover in (draft, previous):
            remove_folder(leftover)

    settle()
    draft.mkdir(parents=True)
    try:
        yield draft
        if folder.exists():
            folder.rename(previous)
        draft.rename(folder)
    finally:
        settle()


def published(folder: Path) -> Path:
    """`folder`, or its old copy if a kill fell between the two renames that replace it."""
    is_between = not folder.exists() and _aside(folder, "previous").exists()
    return _aside(folder, "previous") if is_between else folder


def remove_folder(folder: Path) -> None:
    """Renamed first, so that a kill half-way leaves nothing that passes for it."""
    shutil.rmtree(doomed := _aside(folder, "removed"), ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(doomed), ignore_errors=True)


def _aside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{role}")


@contextmanager
def publishing_file(path: Path) -> Iterator[Path]:
    """The same for one file, whose draft does not exist yet."""
    draft = _aside(path, "partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def digest(path: Path, skip: tuple[str, ...] = ()) -> str:
    """SHA-256 of a file, or of a folder's names and contents apart from those named in `skip`."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    ignored = {"__pycache__", *skip}
    entries = sorted(entry for entry in path.iterdir() if entry.name not in ignored)
    listing = "".join(f"{entry.name}\0{digest(entry)}\0" for entry in entries)
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def fingerprint(content: Any) -> str:
    """A short hash of plain data."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:20]


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    text = json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def stamp(name: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"rollcast.{name}", "version": FORMAT_VERSIONS[name], **content}


def check_stamp(name: str, manifest: Any, path: Path) -> None:
    if not isinstance(manifest, Mapping) or manifest.get("format") != f"rollcast.{name}":
        raise damaged(path, f"it is not marked as rollcast's {name}")
    if manifest.get("version") not in range(1, FORMAT_VERSIONS[name] + 1):
        raise RollcastError(
            f"{path} has format version {manifest.get('version')}, and this rollcast reads up to "
            f"{FORMAT_VERSIONS[name]}. Upgrade rollcast."
        )


def write_manifest(folder: Path, name: str, content: Mapping[str, Any]) -> None:
    write_json(folder / f"{name}.json", stamp(name, content))


def read_manifest(folder: Path, name: str) -> dict[str, Any]:
    path = folder / f"{name}.json"
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(path, describe(error)) from None
    check_stamp(name, manifest, path)
    return manifest


def damaged(path: Path, cause: str) -> RollcastError:
    return RollcastError(
        f"{path} is damaged or incomplete: {cause}. If it lies in a project's out/, `rollcast run` "
        "restores it or makes it again. Otherwise, copy it again from its source."
    )
