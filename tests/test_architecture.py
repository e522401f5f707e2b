"""Imports point one way, and only `tasks.py` joins the benchmark to a live run."""

import ast

from support.imports import PACKAGE, files_reached_from, imports_of
from support.running import ROOT

import inspect_mrcr

TOOLBOX = ["cli", "toolbox"]
LAYERS = [*TOOLBOX, "tasks", "dataset", "outcome_scorer", "scorer", "runtime", "metrics", "data"]
LAYERS += ["log_schema", "options", "rules", "_util"]
PURE = {"collections", "dataclasses", "difflib", "enum", "functools", "math", "re", "statistics", "typing"}


def test_a_layer_imports_only_itself_and_those_below():
    imports = [
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), name)
        for path in PACKAGE.rglob("*.py")
        for name in imports_of(path)
    ]
    assert {name[0] for layer, name in imports if layer == "rules"} <= {*PURE, "inspect_mrcr"}
    inner = {
        (layer, name[1]) for layer, name in imports if name[0] == "inspect_mrcr" and name[1:] and layer != "__init__"
    }
    assert ("data", "options") in inner
    assert [(a, b) for a, b in inner if LAYERS.index(b) < LAYERS.index(a)] == []
    assert ("report", "data") not in inner
    assert ("analysis", "data") not in inner


def test_only_tasks_knows_of_a_live_run():
    live = {PACKAGE / "runtime" / "watch.py", PACKAGE / "runtime" / "retries.py"}
    benchmark = ["tasks.py", "dataset.py", "scorer.py", "outcome_scorer.py", "metrics.py"]
    assert [name for name in benchmark if live & files_reached_from(name)] == ["tasks.py"]


def test_the_root_file_uses_only_public_names():
    assert [name for name in imports_of(ROOT / "mrcr.py") if name[0] == "inspect_mrcr"] == [["inspect_mrcr"]]
    nodes = ast.walk(ast.parse((ROOT / "mrcr.py").read_bytes()))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if ast.unparse(node.value) == "inspect_mrcr"}
    assert "mrcr" in used
    assert used <= set(inspect_mrcr.__all__)
