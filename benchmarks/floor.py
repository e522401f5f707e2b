"""The least that any Inspect task can cost: one sample, one request."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match


@task
def floor() -> Task:
    return Task(dataset=[Sample(input="Say yes.", target="yes")], scorer=match())
