"""Inspect's entry point. Importing it registers the tasks, their solvers and scorers, and the `mrcr/` models."""

from inspect_mrcr import reference_models, tasks  # noqa: F401
