"""Imports point one way, and only `tasks.py` joins the benchmark to a live run."""

import ast
import re
import subprocess
import sys
from collections import Counter

import pytest
from support.imports import PACKAGE, files_reached_from, imports_of
from support.running import ROOT

import inspect_mrcr

LAYERS = ["_registry", "cli", "toolbox", "tasks", "reference_models", "guard", "trust", "dataset", "outcome_scorer"]
LAYERS += ["scorer", "metrics", "earlier_releases", "scoring", "providers", "data", "log_schema", "options", "rules"]
LAYERS += ["_util"]
PURE = {"collections", "dataclasses", "difflib", "enum", "functools", "math", "re", "statistics", "typing", "zlib"}
FILES = sorted(PACKAGE.rglob("*.py"))


def layer_of(path):
    return layer_named(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))


def layer_named(name):
    return "guard" if name == "batches" else name  # a run opens its batches, and they send through its guard


def imported_by(folder):
    files = list((PACKAGE / folder).rglob("*.py"))
    assert files
    return [name for path in files for name in imports_of(path)]


def test_a_layer_imports_only_itself_and_those_below():
    imports = [(layer_of(path), name) for path in FILES if layer_of(path) != "__init__" for name in imports_of(path)]
    inner = {(layer, layer_named(name[1])) for layer, name in imports if name[0] == "inspect_mrcr" and name[1:]}
    assert ("data", "options") in inner
    assert [(a, b) for a, b in inner if LAYERS.index(b) < LAYERS.index(a)] == []


def test_the_rules_are_pure():
    assert {name[0] for name in imported_by("rules")} <= {*PURE, "inspect_mrcr"}


@pytest.mark.parametrize("folder", ["toolbox/report", "toolbox/analysis", "toolbox/ledger"])
def test_a_report_reads_no_dataset(folder):
    layers = {name[1] for name in imported_by(folder) if name[0] == "inspect_mrcr"}
    assert "rules" in layers
    assert "data" not in layers


def test_only_tasks_knows_of_a_live_run():
    live = {path for path in FILES if layer_of(path) == "guard"}
    benchmark = ["tasks.py", "dataset.py", "scorer.py", "outcome_scorer.py", "metrics.py"]
    assert [name for name in benchmark if live & files_reached_from(name)] == ["tasks.py"]


def test_a_reward_needs_nothing_of_inspect():
    program = "import sys; sys.modules['inspect_ai'] = None; "
    program += "from inspect_mrcr import grade; print(grade('pab', 'pac', 'p'))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.5\n"


def test_no_two_classes_share_a_name():
    nodes = [node for path in FILES for node in ast.parse(path.read_bytes()).body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert names["Run"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_only_one_file_speaks_of_earlier_releases():
    release = re.compile(r"(?i)(?:release|up to) 0\.\d|(?:earlier|early|first) release")
    assert [path.name for path in FILES if release.search(path.read_text("utf-8"))] == ["earlier_releases.py"]


def test_the_root_file_uses_only_public_names():
    assert [name for name in imports_of(ROOT / "mrcr.py") if name[0] == "inspect_mrcr"] == [["inspect_mrcr"]]
    nodes = ast.walk(ast.parse((ROOT / "mrcr.py").read_bytes()))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if ast.unparse(node.value) == "inspect_mrcr"}
    assert "mrcr" in used
    assert used <= set(inspect_mrcr.__all__)
