"""Imports point one way."""

import ast

from helpers import ROOT

LAYERS = ["cli", "commands", "report", "ledger", "synthesis", "tasks", "dataset", "scorer", "metrics", "runtime"]
LAYERS += ["data", "log_schema", "options", "rules", "_util"]
PURE = {"collections", "dataclasses", "difflib", "enum", "functools", "re", "statistics", "typing", "inspect_mrcr"}


def test_a_layer_imports_only_itself_and_those_below():
    package = ROOT / "src" / "inspect_mrcr"
    imports = [
        (path.relative_to(package).parts[0].removesuffix(".py"), name.split("."))
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names])
    ]
    assert {name[0] for layer, name in imports if layer == "rules"} <= PURE
    inner = {
        (layer, name[1]) for layer, name in imports if name[0] == "inspect_mrcr" and name[1:] and layer != "__init__"
    }
    assert ("data", "options") in inner
    assert [(a, b) for a, b in inner if LAYERS.index(b) < LAYERS.index(a)] == []
    assert ("report", "data") not in inner
