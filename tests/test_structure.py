"""The library's shape: no import cycle, no deep inheritance, and no name used twice."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module

from support import CHECKOUT

SOURCE = CHECKOUT / "pipeline"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): path
    for path in SOURCE.glob("rollcast/**/[a-z]*.py")
}


def imports_of(path):
    """Those inside functions and those for type checking too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_module_imports_itself_through_others():
    graph = {name: MODULES.keys() & imports_of(path) for name, path in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES) > 100


def test_no_class_is_more_than_three_deep():
    classes = {
        c for name in MODULES for c in vars(import_module(name)).values() if isinstance(c, type)
    }
    depths = {c: sum(b.__module__.startswith("rollcast") for b in c.__mro__) for c in classes}
    assert depths and {cls for cls, depth in depths.items() if depth > 3} == set()


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert homes and {name: found for name, found in homes.items() if len(found) > 1} == {}
