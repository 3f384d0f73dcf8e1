"""Reads a sweep file, and makes a cell of each combination in it."""

import itertools
import json
import math
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from rollcast.errors import RollcastError, suggest
from rollcast.recipes import read_recipe
from rollcast.recipes.overrides import override
from rollcast.settings.params import Settings
from rollcast.settings.reader import check_settings, parse_yaml, read_yaml
from rollcast.settings.trees import Tree, flatten, nest
from rollcast.sweeps.references import References
from rollcast.workflow.redaction import redacted

KEYS = ("grid", "seeds", "metric", "published", "scale")
MAX_CELLS = 10_000
EXAMPLE = "such as `grid: {policy.kind: [svg, mbpo]}` and `seeds: [0, 1, 2, 3, 4]`"
# These say what is to be solved. Every other key says how.
TASK_KEYS = ("env.id", "env.kwargs", "env.time_limit", "env.wrappers", "data.files")

Axis = dict[str, Tree]  # each value's name, and the dotted settings that it stands for


@dataclass(frozen=True, eq=False)
class Cell:
    choices: dict[str, str]  # each key of the grid, and its value here as text
    settings: Settings
    varied: dict[str, str]  # the choices that are not the same in every cell
    task: str
    method: str

    @property
    def label(self) -> str:
        return _listed(self.varied | {"seed": str(self.settings.seed)})


@dataclass(frozen=True)
class Sweep:
    name: str
    cells: list[Cell]
    metric: str | None  # the key of metrics.json that is compared
    references: References


def read_sweep(path: Path) -> Sweep:
    """Cells start from the `params.yaml` in the current folder, or from their recipe."""
    try:
        content = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise RollcastError(f"{path}: {error.strerror}. Name a sweep file.") from None
    try:
        axes, seeds, metric = _parts(content)
        cells = _cells(axes, seeds)
        tasks = dict.fromkeys(cell.task for cell in cells)
        references = References.of(content.get("published"), content.get("scale"), tasks)
        return Sweep(path.stem, cells, metric, references)
    except RollcastError as error:
        raise RollcastError(f"{path}: {error}") from None
    except RecursionError:
        raise RollcastError(f"{path}: a YAML anchor holds itself. Write the values out.") from None


def _parts(content: Any) -> tuple[dict[str, Axis], list[int], str | None]:
    if not isinstance(content, dict):
        raise RollcastError(f"it holds no sweep. Write its two keys, {EXAMPLE}.")
    for key in content:
        if key not in KEYS:
            raise RollcastError(f"there is no key {key!r}. {suggest(key, KEYS)}")
    grid, seeds, metric = (content.get(key) for key in KEYS[:3])
    if not isinstance(grid, dict):
        raise RollcastError(f"grid must give each setting a list of values, {EXAMPLE}.")
    is_list = isinstance(seeds, list) and seeds and all(type(s) is int and s >= 0 for s in seeds)
    if not is_list or len(set(content["seeds"])) < len(content["seeds"]):
        raise RollcastError(f"seeds is {_text(seeds)}. List different whole numbers, as [0, 1, 2].")
    if not isinstance(metric, str | None):
        raise RollcastError("metric must be a key of metrics.json, such as return_mean.")
    return {str(k): _axis(str(k), values) for k, values in grid.items()}, content["seeds"], metric


def _axis(key: str, values: Any) -> Axis:
    is_named = isinstance(values, dict) and all(isinstance(v, dict) for v in values.values())
    if not values or not (is_named or isinstance(values, list)):
        raise RollcastError(
            f"grid.{key} is {_text(values)}. Give a dotted setting a list of values in [ ], or "
            "give a name of your own some named groups of settings."
        )
    if is_named:
        options = {_text(name): flatten(group) for name, group in values.items()}
    else:
        options = dict(zip(_names(key, values), (flatten({key: v}) for v in values), strict=True))
    if len(options) < len(values):
        raise RollcastError(f"grid.{key} holds a value twice. Remove one.")
    if key == "seed" or any("seed" in option for option in options.values()):
        raise RollcastError(f"grid.{key} sets the seed. List it under `seeds` instead.")
    return options


def _names(key: str, values: list[Any]) -> list[str]:
    """The values as text. One that holds a password is told from the others by its number."""
    texts = [_text(value) for value in values]
    shown = (_text(redacted(value, key)) for value in values)
    return [
        text if name == text else f"{name} #{texts.index(text) + 1}"
        for text, name in zip(texts, shown, strict=True)
    ]


def _cells(axes: dict[str, Axis], seeds: list[int]) -> list[Cell]:
    if (count := math.prod(map(len, axes.values())) * len(seeds)) > MAX_CELLS:
        raise RollcastError(f"it has {count:,} cells. Split it into sweeps of {MAX_CELLS:,}.")
    project = read_yaml(Path("params.yaml"))
    product = itertools.product(*axes.values())
    combinations = [dict(zip(axes, names, strict=True)) for names in product]
    checked = [_settings(project, axes, choices) for choices in combinations]
    tasks = _task_names(combinations, checked)
    cells = []
    for choices, settings, task in zip(combinations, checked, tasks, strict=True):
        varied = {key: name for key, name in choices.items() if len(axes[key]) > 1}
        how = {key: name for key, name in varied.items() if not _is_task(key, axes[key])}
        usual = f"{settings.model.kind}+{settings.policy.kind}"
        method = _listed(how) if len(how) > 1 else next(iter(how.values()), usual)
        cells += [Cell(choices, replace(settings, seed=s), varied, task, method) for s in seeds]
    return cells


def _settings(project: Tree, axes: dict[str, Axis], choices: dict[str, str]) -> Settings:
    dotted: Tree = {}
    for key, name in choices.items():
        for setting, value in axes[key][name].items():
            if setting in dotted:
                raise RollcastError(f"two keys of the grid set {setting}. Leave it to one.")
            dotted[setting] = value
    base = read_recipe(str(dotted.pop("recipe")), "recipe") if "recipe" in dotted else project
    return check_settings(override(base, nest(dotted)), f"the cell {_listed(choices)}")


def _task_names(combinations: list[dict[str, str]], checked: list[Settings]) -> list[str]:
    """The environment or the files, and whatever tells two tasks of that name apart."""
    pairs = zip(combinations, checked, strict=True)
    names = [c.get("task") or s.env.id or " ".join(s.data.files) for c, s in pairs]
    trees = [{"env": asdict(own.env), "data": asdict(own.data)} for own in checked]
    columns = [_names(k, [reduce(getitem, k.split("."), t) for t in trees]) for k in TASK_KEYS]
    facts = [dict(zip(TASK_KEYS, row, strict=True)) for row in zip(*columns, strict=True)]
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, own in zip(names, facts, strict=True):
        for key, text in own.items():
            seen[name, key].add(text)
    apart = (
        _listed({key: text for key, text in own.items() if len(seen[name, key]) > 1})
        for name, own in zip(names, facts, strict=True)
    )
    return [f"{name} ({more})" if more else name for name, more in zip(names, apart, strict=True)]


def _is_task(key: str, axis: Axis) -> bool:
    starts = tuple(f"{known}." for known in TASK_KEYS)
    return key == "task" or all(f"{s}.".startswith(starts) for one in axis.values() for s in one)


def _listed(choices: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in choices.items())


def _text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, default=str)
    except (TypeError, ValueError):  # an odd key, or a YAML anchor that holds itself
        return type(value).__name__
