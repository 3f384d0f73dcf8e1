"""Holds each stage's dependencies in dvc.yaml against what its script imports."""

import ast
import re
import subprocess
import sys

import pytest

import rollcast
from rollcast.settings.reader import read_yaml
from rollcast.storage.project import STAGES
from support import CHECKOUT

SOURCE = CHECKOUT / "pipeline"
# These check, find, show, track or resume, and cannot change a byte of an output.
HARMLESS = re.compile(
    r"rollcast(\.(errors|machine|plugins|progress)"
    r"|\.settings\.(fields|memory|pairings|reader|trees)"
    r"|\.workflow\.(checks|display|exits|finished|loaders|pin|redaction|resume|start|watch)"
    r"|\.workflow\.tracking\..*)?"
)
# They name every section or kind, of which a stage uses only its own.
TABLES = ("rollcast.settings.params", "rollcast.settings.kinds")
# What a stage may load by name, as `module:Class`. `collect` refuses planners.
ACTING = ("models", "plant/identify", "actors", "planning", "plant/control")
LOADED_BY_NAME = {
    "collect": ("envs", "actors"),
    "neighbors": (),
    "model": ("models", "plant/identify"),
    "policy": (*ACTING, "learners", "off_policy", "bonuses"),
    "online": (*ACTING, "learners", "off_policy", "bonuses", "envs"),
    "evaluate": (*ACTING, "envs"),
}


def path_of(module):
    path = SOURCE / module.replace(".", "/")
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def imports_of(module):
    """At any depth."""
    for node in ast.walk(ast.parse(path_of(module).read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def modules_in(package):
    paths = SOURCE.glob(f"rollcast/{package}/**/[a-z]*.py")
    return [".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in paths]


def code_of(stage, sections):
    script = (CHECKOUT / f"stages/{stage}.py").read_text()
    waiting = [rollcast._HOMES[name] for name in re.findall(r"rollcast\.(\w+)", script)]
    waiting += [f"rollcast.settings.{section.split('.')[0]}" for section in sections]
    waiting += [module for package in LOADED_BY_NAME[stage] for module in modules_in(package)]
    found = set()
    while waiting:
        module = waiting.pop()
        is_ours = module.startswith("rollcast") and path_of(module).exists()
        if is_ours and module not in found and not HARMLESS.fullmatch(module):
            found.add(module)
            waiting += () if module in TABLES else imports_of(module)
    return {path_of(module).relative_to(CHECKOUT) for module in found}


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_lists_the_code_that_it_imports_and_no_other(stage):
    declared = read_yaml(CHECKOUT / "dvc.yaml")["stages"][stage]
    listed = [path for path in declared["deps"] if path.startswith("pipeline/")]
    imported = code_of(stage, declared["params"])
    assert {path for path in imported if not any(map(path.is_relative_to, listed))} == set()
    assert [dep for dep in listed if not any(path.is_relative_to(dep) for path in imported)] == []


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_lists_the_users_file_beside_each_package_that_loads_it(stage):
    listed = read_yaml(CHECKOUT / "dvc.yaml")["stages"][stage]["deps"]
    for package, file in (("envs", "env"), ("models", "model"), ("learners", "policy")):
        assert (f"pipeline/rollcast/{package}" in listed) == (f"custom/{file}.py" in listed)


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(output.stdout.split())


def test_commands_settings_and_collecting_need_no_torch():
    code = "import rollcast.cli.main; from rollcast import Stage, collect, find_neighbors"
    assert not imported_by(code) & {"torch", "mlflow", "matplotlib"}


def test_an_idle_stage_imports_nothing_heavy():
    assert not imported_by("from rollcast import Stage") & {"numpy", "torch", "mlflow", "zarr"}


def test_only_a_plants_log_waits_for_polars_and_scipys_parts():
    found = imported_by("import rollcast.cli.init; from rollcast import evaluate")
    assert not found & {"polars", "scipy.special", "scipy.linalg"}


def test_training_imports_on_a_bare_host():
    modules = (
        "models.ensemble.trainer",
        "learners.svg",
        "workflow.loaders",
        "workflow.steps.model",
        "workflow.steps.policy",
    )
    found = imported_by("\n".join(f"import rollcast.{module}" for module in modules))
    assert not found & {"pydantic", "zarr", "gymnasium", "polars", "mlflow", "ruamel", "rich"}
