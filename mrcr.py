"""MRCR from a checkout: `inspect eval mrcr.py -T needles=4 --model openai/gpt-5.4`.

The task itself is at the top of src/inspect_mrcr/tasks.py, and its options are in docs/reference/running.md.
"""

from typing import Any

from inspect_ai import Task, task
from inspect_ai.scorer import Scorer, scorer

import inspect_mrcr


@task
def mrcr(**options: Any) -> Task:
    """OpenAI's MRCR: return the i-th of several look-alike writings in a long chat, behind a hash."""
    if isinstance(options.get("data"), str | int):  # Inspect has moved to this file's folder
        options["data"] = inspect_mrcr.TypedPath(options["data"])
    return inspect_mrcr.mrcr(**options)


# `inspect score LOG` looks for a log's scorers by name in the file of its task.
@scorer(metrics=inspect_mrcr.score_metrics())
def mrcr_scorer() -> Scorer:
    return inspect_mrcr.mrcr_scorer()


@scorer(metrics=inspect_mrcr.outcome_metrics())
def mrcr_outcome() -> Scorer:
    return inspect_mrcr.mrcr_outcome()
