"""Inspect's entry point. Importing it registers the tasks, their solvers and scorers, and the `mrcr/` models."""

from importlib import import_module
from typing import Any, NoReturn

from inspect_ai import task

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.inspect_adapter.versions import changes_explained


def _register_refusing_tasks(problem: MrcrError) -> None:
    """If this file failed to import, Inspect would say only that it found no tasks."""

    def refuse(**options: Any) -> NoReturn:
        raise problem

    for name in ("mrcr", "mrcr_2needle", "mrcr_4needle", "mrcr_8needle", "deepmind_mrcr_v2"):
        task(name=name)(refuse)


try:
    with changes_explained():
        import_module("inspect_mrcr.runtime.reference_models")
        import_module("inspect_mrcr.tasks")
except MrcrError as problem:
    _register_refusing_tasks(problem)
