"""Finds code that is named as `module:name`: the user's own, and kinds imported late."""

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from rollcast.errors import RollcastError, describe, suggest


def resolve(reference: str, key: str) -> Any:
    """The callable that `reference` names. `key` is the setting to blame."""
    module_name, _, name = reference.partition(":")
    # Last, so that a file in the project never hides an installed package.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = import_module(module_name)
    except Exception as error:
        raise RollcastError(
            f"{key}: cannot import {module_name!r} ({describe(error)}). Mend or install that "
            "module. The file custom/env.py, for example, is named custom.env."
        ) from error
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
