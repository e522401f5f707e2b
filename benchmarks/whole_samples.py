"""A user's own task, with whole conversations in its samples."""

from inspect_ai import Task, task
from inspect_ai.solver import generate

from inspect_mrcr import mrcr_samples, mrcr_scorer


@task
def whole_samples(data: str) -> Task:
    return Task(dataset=mrcr_samples(4, data=data), solver=generate(), scorer=mrcr_scorer())
