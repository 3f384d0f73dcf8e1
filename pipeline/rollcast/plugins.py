"""Finds code that is named as `module:name`: the user's own, and kinds imported late."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rollcast.errors import RollcastError, describe, install_advice, suggest

_INSIDE = ContextVar("inside a project", default=Path())


@contextmanager
def project_code(inside: Path) -> Iterator[None]:
    """Import the modules of the project around `inside`, though another's have the same names."""
    project = next(filter(_is_project, (inside.resolve(), *inside.resolve().parents)), Path.cwd())
    # Last, so that a file in the project never hides an installed package.
    path = list(dict.fromkeys([*sys.path, str(project), str(Path.cwd())]))
    installed = [entry for entry in path if not _is_project(Path(entry))]
    names = {"custom", *(file.stem for file in project.glob("*.py"))} - sys.stdlib_module_names
    names = {name for name in names if not PathFinder.find_spec(name, installed)}
    files = filter(None, (getattr(module, "__file__", None) for module in _loaded(names).values()))
    are_ours = all(Path(file).resolve().is_relative_to(project) for file in files)
    displaced = {} if are_ours else {name: sys.modules.pop(name) for name in _loaded(names)}
    token, sys.path[:] = _INSIDE.set(project), [*installed, str(project)]
    try:
        yield
    finally:
        _INSIDE.reset(token)
        sys.path[:] = dict.fromkeys([*path, *sys.path])
        for name in _loaded(names) if displaced else ():
            del sys.modules[name]
        sys.modules.update(displaced)


def _is_project(folder: Path) -> bool:
    signs = ("dvc.yaml", "custom/model.py", "custom/policy.py")
    return any(os.path.exists(folder / sign) for sign in signs)  # noqa: PTH110


def _loaded(names: set[str]) -> dict[str, Any]:
    return {name: m for name, m in sys.modules.copy().items() if name.partition(".")[0] in names}


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A module that comes with one of the package's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise RollcastError(f"{purpose} needs {error.name}. {install_advice(extra)}") from None


def import_named(module_name: str, key: str) -> Any:
    """An installed module, or one of the project's. `key` is the setting to blame."""
    try:
        with project_code(_INSIDE.get()):
            return import_module(module_name)
    except Exception as error:
        raise RollcastError(
            f"{key}: cannot import {module_name!r} ({describe(error)}). Mend or install that "
            "module. The file custom/env.py, for example, is named custom.env."
        ) from error


def resolve(reference: str, key: str) -> Any:
    """The callable that `reference` names."""
    module_name, _, name = reference.partition(":")
    module = import_named(module_name, key)
    found = getattr(module, name, None)
    if not callable(found):
        public = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        advice = suggest(name, public) if public else "Define it there."
        raise RollcastError(f"{key}: {module_name} has no function or class {name!r}. {advice}")
    return found


def resolve_kind(kind: str, kinds: Mapping[str, str], base: type, key: str) -> Any:
    """The subclass of `base` for a built-in kind or for a user's `module:Class`."""
    if kind not in kinds and ":" not in kind:
        raise RollcastError(f"{key}: there is no kind {kind!r}. {suggest(kind, kinds)}")
    found = resolve(kinds.get(kind, kind), key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise RollcastError(
            f"{key}: {kind} must be a subclass of {base.__module__}.{base.__name__}."
        )
    return found


def kind_of(thing: object, kinds: Mapping[str, str]) -> str:
    """The name under which `resolve_kind` finds the class of `thing` again."""
    reference = f"{type(thing).__module__}:{type(thing).__name__}"
    return next((kind for kind, known in kinds.items() if known == reference), reference)
