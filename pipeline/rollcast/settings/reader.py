"""Turns YAML into checked settings."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rollcast.errors import RollcastError
from rollcast.settings.data import LIST_KEYS, MAPPING_KEYS, TEXT_KEYS
from rollcast.settings.magnitudes import check_magnitudes
from rollcast.settings.messages import explain
from rollcast.settings.pairings import check_pairings
from rollcast.settings.params import Settings
from rollcast.settings.trees import Tree, merge, nest

FREE_FORM_KEYS = ("kwargs", "custom")
ADAPTER = TypeAdapter(Settings)


def load_settings(path: str | Path | Mapping[str, Any] = "params.yaml") -> Settings:
    """Read and check a `params.yaml`, or a mapping. Keys that it leaves out keep their defaults."""
    if isinstance(path, str | os.PathLike):
        return check_settings(read_yaml(Path(path)), str(path))
    return check_settings(as_tree(path))


def as_tree(settings: Mapping[str, Any]) -> Tree:
    """Nested or dotted settings from Python, with the values that YAML would have given."""
    if not (isinstance(settings, Mapping) and all(isinstance(key, str) for key in settings)):
        raise RollcastError(
            f'the settings are {settings!r:.60}. Give a mapping, such as {{"policy.gamma": 0.99}}.'
        )
    return nest({key: _as_written(value, key) for key, value in settings.items()})


def check_settings(
    values: Mapping[str, Any], source: str = "settings", has_rollouts: bool = False
) -> Settings:
    """With rollouts at hand, they need name neither files nor an environment."""
    # The defaults are merged in first, because each kind has its own for the keys that they share.
    merged = merge(asdict(Settings()), values)
    if isinstance(data := merged["data"], dict):
        spelt = (*TEXT_KEYS, *LIST_KEYS, *MAPPING_KEYS)
        merged["data"] = data | {key: _as_text(data[key]) for key in spelt}
    complete = _plain(merged)
    try:
        settings = ADAPTER.validate_json(json.dumps(complete, default=str))
        check_pairings(settings, has_rollouts)
        check_magnitudes(settings)
    except ValidationError as error:
        lines = dict.fromkeys(f"{source}: {explain(problem)}" for problem in error.errors())
        raise RollcastError("\n".join(lines)) from None
    except RollcastError as error:
        raise RollcastError(f"{source}: {error}") from None
    return settings


def read_yaml(path: Path) -> Tree:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise RollcastError(
            f"{path}: {error.strerror}. Work in a project's folder, or make one with "
            "`rollcast init DIR`."
        ) from None
    tree = parse_yaml(content, str(path))
    if not isinstance(tree, dict):
        raise RollcastError(f"{path} holds no settings. Write lines such as `seed: 0`.")
    return tree


def parse_yaml(content: str | bytes, source: str) -> Any:
    try:
        # YAML 1.2, as DVC reads it. PyYAML would take 1e-3 for text.
        return YAML(typ="safe", pure=True).load(content)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise RollcastError(
            f"{place}: not valid YAML ({problem}). Save it as UTF-8, indent with spaces, "
            "write each key once, and quote text that holds ': '."
        ) from None


def require_readable_by_dvc(value: Any, key: str = "") -> None:
    """DVC hashes parameters as sorted JSON, and crashes on what YAML reads as anything else."""
    if isinstance(value, dict):
        if not _is_json(dict.fromkeys(value)):
            raise RollcastError(
                f"params.yaml: {key} has keys that are not all text, which DVC cannot hash. "
                "Put each of them in quotes."
            )
        for name, inner in value.items():
            require_readable_by_dvc(inner, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for inner in value:
            require_readable_by_dvc(inner, key)
    elif not _is_json(value):
        raise RollcastError(
            f"params.yaml: {key} holds {value}, which YAML reads as a {type(value).__name__} and "
            f'DVC cannot hash. Put it in quotes, as "{value}".'
        )


def parse_assignments(assignments: Iterable[str]) -> Tree:
    """`KEY=VALUE` arguments as a tree. Each value is read as YAML."""
    dotted = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise RollcastError(f"--set {assignment}: write KEY=VALUE, such as policy.gamma=0.99.")
        # YAML would stumble over a bare comma, a format such as %d.%m. or a name with a #.
        is_text = key.strip() in [f"data.{name}" for name in TEXT_KEYS]
        is_bare = is_text and text != "null" and not text.startswith(("'", '"'))
        dotted[key.strip()] = text if is_bare else parse_yaml(text, f"--set {key}")
    return nest(dotted)


def _as_written(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        return {name: _as_written(inner, f"{key}.{name}") for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(inner, key) for inner in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__qualname__"):  # a function or a class
        if value.__qualname__.isidentifier():
            return f"{value.__module__}:{value.__qualname__}"
    elif _is_json(value := value.tolist() if hasattr(value, "tolist") else value):
        return value
    raise RollcastError(
        f"settings: {key} is {value!r:.60}. Give numbers, text, lists and mappings, or a function "
        "or class that is defined by its name at the top level."
    )


def _is_json(value: Any) -> bool:
    try:
        return bool(json.dumps(value, sort_keys=True))
    except TypeError:
        return False


def _as_text(value: Any) -> Any:
    """Column names and codes that YAML took for numbers or booleans."""
    if isinstance(value, dict):
        return {_as_text(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    return json.dumps(value) if isinstance(value, int | float) else value


def _plain(value: Any) -> Any:
    """Text for keys, and 1e4 as a whole number. The user's own arguments stay as written."""
    if isinstance(value, dict):
        return {str(k): v if k in FREE_FORM_KEYS else _plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value
