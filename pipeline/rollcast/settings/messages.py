"""Says what is wrong with a setting in the user's terms, not pydantic's."""

import json
from collections.abc import Iterator
from dataclasses import Field, asdict, fields, is_dataclass
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from rollcast.errors import suggest
from rollcast.settings.params import Settings
from rollcast.settings.trees import flatten

NOUNS: dict[Any, str] = {int: "a whole number", float: "a number", bool: "true or false"}
NOUNS |= {str: "text", float | None: "a number or null"}
LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def allowed(field: Field[Any]) -> str:
    """The values that a setting takes, such as "a number, at least 0 and below 1"."""
    is_union = get_origin(field.type) in (Union, UnionType)
    kinds = get_args(field.type) if is_union else (field.type,)
    rules = field.metadata
    nouns = [_noun(kinds[0]), *(_noun(kind) for kind in kinds[1:] if get_origin(kind) is Literal)]
    text = "module:name" if "pattern" in rules else ", or ".join(nouns)
    if limits := [f"{words} {rules[key]:,}" for key, words in LIMITS.items() if key in rules]:
        text += ", " + " and ".join(limits)
    return text + (", or null" if NoneType in kinds else "")


def _noun(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(get_args(kind))
    if get_origin(kind) is tuple:
        item, rest = get_args(kind)
        count = "a list in [ ]" if rest is Ellipsis else "a list of two"
        is_choice = get_origin(item) is Literal
        each = _noun(item) if is_choice else NOUNS.get(item, "a name or {name, kwargs}")
        return f"{count}, each {each}"
    if get_origin(kind) is dict and get_args(kind)[1] is not Any:
        return f"a mapping in {{ }} that gives each column {_noun(get_args(kind)[1])}"
    return NOUNS.get(kind, "a mapping of keys to values")


def explain(problem: Any) -> str:
    """One sentence or two on an entry of pydantic's `errors()`."""
    path = list(_declared(problem["loc"]))
    key = ".".join(field.name for field in path)
    if problem["type"] == "value_error":
        return f"{key}.{problem['ctx']['error']}"
    owner = path[-1].type if path else Settings
    if is_dataclass(owner) and len(problem["loc"]) > len(path):
        return _unknown_key(key, str(problem["loc"][-1]), [f.name for f in fields(owner)])
    verb = "is" if len(problem["loc"]) == len(path) else "holds"
    given = json.dumps(problem["input"], ensure_ascii=False)
    return f"{key} {verb} {given}. Give {allowed(path[-1])}."


def _declared(location: tuple[str | int, ...]) -> Iterator[Field[Any]]:
    """The fields along `location`, as far as they exist."""
    owner: Any = Settings
    for name in location:
        known = {field.name: field for field in fields(owner)} if is_dataclass(owner) else {}
        if not isinstance(name, str) or name not in known:
            return
        yield known[name]
        owner = known[name].type


def _unknown_key(section: str, name: str, siblings: list[str]) -> str:
    prefix = f"{section}." if section else ""
    everywhere = list(flatten(asdict(Settings())))
    moved = [key for key in everywhere if key.endswith(f".{name}")]
    if name in everywhere:
        advice = "Write it as nested keys, each on a line of its own."
    elif moved and not get_close_matches(name, siblings, cutoff=0.8):
        advice = f"Did you mean {min(moved, key=lambda key: not key.startswith(prefix))!r}?"
    else:
        advice = suggest(name, siblings).replace("mean '", f"mean '{prefix}")
    return f"there is no setting {prefix + name!r}. {advice}"
