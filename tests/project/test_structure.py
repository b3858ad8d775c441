"""The rules of structure that docs/architecture.md states."""

import ast
import graphlib
import sys

from support.servers import ROOT

PACKAGE = ROOT / "src" / "dynaferry"
LAYERS = [
    *("base", "model", "spec", "aws", "state", "runtime", "formats", "connectors", "engine"),
    *("commands", "api", "cli"),
]
ENTRY_FILES = ["aio", "aws_lambda", "__main__"]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}


def imports(tree):
    """Wherever they stand: inside a function, an import hides a cycle but does not remove it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(tree):
    for name in imports(tree):
        name = name.removeprefix("dynaferry.")
        yield from MODULES.keys() & {name, name.rpartition(".")[0]}


def test_there_are_twelve_packages_and_three_entry_files():
    assert {name.partition(".")[0] for name in MODULES} == {*LAYERS, *ENTRY_FILES}


def test_a_package_imports_only_from_those_below_it():
    height = {name: index for index, name in enumerate(LAYERS + ENTRY_FILES)}
    assert [
        f"{name} imports {other}"
        for name, tree in MODULES.items()
        for other in own_imports(tree)
        if height[other.partition(".")[0]] > height[name.partition(".")[0]]
    ] == []


def test_no_modules_and_no_commands_import_each_other():
    modules = {name: set(own_imports(tree)) for name, tree in MODULES.items()}
    commands = {}
    for name, imported in modules.items():
        if name.startswith("commands."):
            others = {other.split(".")[1] for other in imported if other.startswith("commands.")}
            commands.setdefault(name.split(".")[1], set()).update(others - {name.split(".")[1]})

    for graph in (modules, commands):
        graphlib.TopologicalSorter(graph).prepare()


def test_the_model_needs_only_the_standard_library():
    used = {
        imported.partition(".")[0]
        for name, tree in MODULES.items()
        if name.rpartition(".")[0] == "model"
        for imported in imports(tree)
    }
    assert used - sys.stdlib_module_names == {"dynaferry"}


def test_every_public_class_has_a_docstring():
    assert [
        f"{name}.{node.name}"
        for name, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef) and node.name[0] != "_" and not ast.get_docstring(node)
    ] == []
