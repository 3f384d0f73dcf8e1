"""The stage `watch`, which shows DVC the user's files that `dvc.yaml` cannot list.

For each other stage, it writes the hashes of the project's modules that the stage imports, and of
the files that its settings name. The stage depends on that list, and so reruns when one changes.
"""

import ast
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from glob import glob
from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.importers.formats import companions, files_in
from rollcast.settings.params import Settings
from rollcast.settings.reader import load_settings, read_yaml
from rollcast.settings.trees import Tree
from rollcast.storage.files import digest, publishing_file, write_json
from rollcast.storage.project import DATA, OUT, STAGES, WATCHED
from rollcast.workflow.display import print_log
from rollcast.workflow.exits import plain_errors
from rollcast.workflow.start import STATES, earlier_rollouts, start_files

log = logging.getLogger("rollcast.workflow.watch")  # also when it runs as __main__

COMMAND = "python -P -m rollcast.workflow.watch"
# The sections whose `module:name` a stage may load, also through what an earlier stage saved.
ACTING = ("model", "reward", "policy", "bonus")
SECTIONS = {
    "collect": ("env",),
    "neighbors": (),
    "model": ("model",),
    "policy": ACTING,
    "online": ("env", *ACTING),
    "evaluate": ("env", *ACTING),
}
REFERENCE = re.compile(r"""["']([\w.]+):\w""")
# Code with one of these finds its modules as it runs, so it may import any.
COMPUTED_IMPORT = re.compile(
    r"\b(sys\.path|spec_from_file_location|SourceFileLoader|runpy|pkgutil|addsitedir)\b"
    r"|\b(import_module|__import__)\((?!'\w[\w.]*'\))"
)
NAMED_IMPORT = re.compile(r"\b(?:import_module|__import__)\('(\w[\w.]*)'\)")
# A string with the folder data/ in it, as in "data/weather.csv" or Path(root, "data", name).
DATA_PATH = re.compile(r"""["'](?:[^"'\n]*/)?(data(?:/[^"'\n]*)?)["']""")
MAX_NAMED = 5
SWITCH = re.compile(rf"({re.escape(COMMAND)}\s+always_changed: )\w+")


class ProjectFiles:
    """The files of the project in the current folder. Each is read once."""

    def __init__(self, has_pipeline: bool = True) -> None:
        self.declared = read_yaml(Path("dvc.yaml")).get("stages", {}) if has_pipeline else {}
        self.roots = _import_roots()
        self.digest, self.imports, self.parsed = cache(digest), cache(self._imports), cache(_parsed)

    def unlisted(self, stage: str, settings: Settings) -> dict[str, str]:
        """The hash of each file that the stage reads, and that is not among its `deps`."""
        listed = self.declared.get(stage, {}).get("deps", ())
        paths = sorted(self.read_by(stage, settings))
        unlisted = (path for path in paths if not any(map(path.is_relative_to, listed)))
        return {path.as_posix(): self.digest(path) for path in unlisted}

    def read_by(self, stage: str, settings: Settings) -> set[Path]:
        """Its code, the files that its settings name, and what that code may open in data/."""
        values = asdict(settings)
        code = self.code(stage, values)
        texts = [ast.unparse(self.parsed(file)) for file in code]
        texts += [repr(values[section]) for section in SECTIONS.get(stage, ())]
        spelt = DATA_PATH.findall("\n".join(texts))
        # A name that is completed as the code runs may be that of any file there.
        opened = [path for name in spelt for path in existing([name]) or existing([DATA.name])]
        return {*code, *opened, *_named_files(stage, settings)}

    def ignored_data(self, settings: Settings) -> list[Path]:
        read = {path for stage in STAGES for path in self.read_by(stage, settings)}
        listed = (dep for own in self.declared.values() for dep in own.get("deps", ()))
        read |= set(map(Path, listed)) - {DATA}
        return sorted(
            path
            for path in DATA.rglob("*")
            if path.is_file() and read.isdisjoint((path, *path.parents))
            if path.name[0] != "." and path.suffix != ".dvc" and path != DATA / "README.md"
        )

    def code(self, stage: str, settings: Tree) -> set[Path]:
        """The stage's script, the user's modules that it loads, and all that these import."""
        deps = self.declared.get(stage, {}).get("deps", ())
        own = [Path(dep).with_suffix("") for dep in deps if dep.endswith(".py")]
        names = [".".join(path.parts) for path in own if path.parts[0] in ("stages", "custom")]
        if stage == "collect" and (
            settings["collect"]["policy"] != "random" or settings["start_from"]
        ):
            names.append("custom.policy")
        names += REFERENCE.findall(repr([settings[key] for key in SECTIONS.get(stage, ())]))
        waiting = {path for name in names for path in _module_files(name, self.roots)}
        found: set[Path] = set()
        while waiting:
            found |= waiting
            waiting = {path for file in waiting for path in self.imports(file)} - found
        return found

    def _imports(self, file: Path) -> list[Path]:
        code = ast.unparse(tree := self.parsed(file))
        if COMPUTED_IMPORT.search(code):
            return list(_python_files())
        names = [*REFERENCE.findall(code), *NAMED_IMPORT.findall(code)]
        wanted = [(name, self.roots) for name in names]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                wanted += [(alias.name, self.roots) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                roots = list(file.parents[node.level - 1 : node.level]) or self.roots
                wanted += [(f"{node.module or ''}.{alias.name}", roots) for alias in node.names]
        return [path for name, roots in wanted for path in _module_files(name, roots)]


def refresh() -> None:
    settings, sources = load_settings(), ProjectFiles()
    if settings.start_from and _is_own_output(Path(settings.start_from).resolve()):
        raise RollcastError(
            "start_from names this project's own results, which each run replaces. Copy "
            "out/online, or else out/model and out/policy, into one folder of data/, and name that."
        )
    lists = {stage: sources.unlisted(stage, settings) for stage in STAGES}
    for stage, hashes in lists.items():
        with publishing_file(list_of(stage)) as draft:
            write_json(draft, hashes)
    if ignored := [path.as_posix() for path in sources.ignored_data(settings)]:
        more = f" and {len(ignored) - MAX_NAMED} more" if ignored[MAX_NAMED:] else ""
        log.info(
            "No setting names %s, so no stage reads it. To learn from a file, list it in "
            "data.files.",
            ", ".join(ignored[:MAX_NAMED]) + more,
        )
    # DVC starts this stage after an edit in these folders. Of any other, it would never hear.
    tops = {Path(path).parts[0] for own in lists.values() for path in own}
    is_scattered = bool(tops - {"custom", DATA.name})
    text = Path("dvc.yaml").read_bytes().decode()
    if (switched := set_always_changed(text, is_scattered)) != text:
        with publishing_file(Path("dvc.yaml")) as draft:
            draft.write_bytes(switched.encode())


def _is_own_output(path: Path) -> bool:
    return path == Path.cwd() or path.is_relative_to(OUT.resolve())


def list_of(stage: str) -> Path:
    return WATCHED / f"{stage}.json"


def set_always_changed(pipeline: str, value: bool) -> str:
    """The text of a `dvc.yaml`, with that switch of the stage `watch` set."""
    return SWITCH.sub(rf"\g<1>{json.dumps(value)}", pipeline)


def _named_files(stage: str, settings: Settings) -> list[Path]:
    paths = existing(map(str, start_files(settings, *STATES if stage == "collect" else [stage])))
    if stage == "collect":
        paths += filter(None, [earlier_rollouts(settings) if settings.data.files else None])
        for path in existing([*settings.data.files, *settings.data.test_files]):
            with suppress(RollcastError):  # `collect` will name a folder that holds no data
                paths += files_in(path) if path.is_dir() else [path]
        paths += existing([str(other) for path in paths for other in companions(path)])
        paths += existing([*{settings.collect.policy} - {"random"}])
    if stage in ("policy", "online"):
        paths += existing([*{settings.bonus.encoder} - {"policy", "model"}])
    return paths


def existing(patterns: Iterable[str]) -> list[Path]:
    """The paths that these name, as `data.files` does."""
    found = (name for p in patterns for name in ([p] if Path(p).exists() else glob(p)))  # noqa: PTH207
    return [Path(os.path.normpath(name)) for name in found]


def _import_roots() -> list[Path]:
    """The folders of the project in which a stage looks for modules."""
    project, installed = Path.cwd(), (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())
    entries = [Path(entry).resolve() for entry in sys.path]
    own = [e for e in entries if project in e.parents and not any(map(e.is_relative_to, installed))]
    return [Path(), Path("stages"), *(entry.relative_to(project) for entry in own)]


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    """Those that importing `name` runs: its packages' and its own."""
    parts = name.strip(".").split(".")
    for root in roots if parts[0] != "rollcast" else ():
        for count in range(1, len(parts) + 1):
            path = root.joinpath(*parts[:count])
            yield from filter(Path.is_file, (Path(f"{path}.py"), path / "__init__.py"))


def _python_files() -> Iterator[Path]:
    for folder, inner, files in os.walk("."):
        is_foreign = {"pyvenv.cfg", "conda-meta"} & {*files, *inner}
        if is_foreign or Path(folder) in (OUT, Path("mlartifacts"), Path("mlruns")):
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".")]
        yield from filter(Path.is_file, (Path(folder, f) for f in files if f.endswith(".py")))


def _parsed(file: Path) -> ast.Module:
    """With no comment and no example in it to mislead a pattern."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # the stage that imports it will say so
        return ast.parse("")
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return tree


if __name__ == "__main__":
    print_log()
    with plain_errors():
        refresh()
