"""What we assume of a `Task` and its dataset as Inspect changes them."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

from inspect_ai import Task
from inspect_ai.dataset import Dataset, MemoryDataset, Sample
from inspect_ai.log import EvalSpec
from inspect_ai.model import Model, get_model
from inspect_ai.scorer import SampleScore
from inspect_ai.solver import TaskState
from inspect_ai.util import EarlyStop, EarlyStopping

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.log_schema import NO_MODEL

_DEFAULT_MODEL = "INSPECT_EVAL_MODEL"
Cleanup = Callable[[TaskState], Awaitable[None]]
Annotate = Callable[[list[Sample]], list[Sample]]


def model_being_evaluated() -> Model | None:
    """Inspect builds a task that it is given by name or as a function once for each model, with that model active."""
    # With none active, `get_model` would start the one that this variable names, and some load weights.
    default = os.environ.pop(_DEFAULT_MODEL, None)
    try:
        return get_model()
    except ValueError:
        return None
    finally:
        if default is not None:
            os.environ[_DEFAULT_MODEL] = default


def keeping_safeguards(task: Task) -> Task:
    """Lets `task_with` add a user's cleanup, early stopping or metadata to ours, where it would replace them."""
    vars(task)["_ours"] = {name: getattr(task, name) for name in ("early_stopping", "cleanup", "metadata")}
    task.__class__ = _GuardedTask
    return task


class _GuardedTask(Task):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        # Inspect asks for a task's own model after the user's last change to it, and before it starts a log.
        if name == "model" and value is None and str(model_being_evaluated()) == NO_MODEL:
            raise MrcrError("No model was given: add one such as --model openai/gpt-5.4, or mrcr/oracle for a trial.")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self)["_ours"]:
            ours = vars(self)["_ours"][name]
            if value in (None, ours):
                value = ours
            elif name == "metadata":
                value = ours | value
            elif name == "cleanup":
                value = partial(_both_cleanups, ours, value)
            else:
                value = _BothManagers(ours, value)
        super().__setattr__(name, value)


async def _both_cleanups(ours: Cleanup, theirs: Cleanup, state: TaskState) -> None:
    try:
        await theirs(state)
    finally:
        await ours(state)


@dataclass
class _BothManagers:
    ours: EarlyStopping
    theirs: EarlyStopping

    async def start_task(self, task: EvalSpec, samples: list[Sample], epochs: int) -> str:
        await self.ours.start_task(task, samples, epochs)
        return await self.theirs.start_task(task, samples, epochs)

    async def schedule_sample(self, id: str | int, epoch: int) -> EarlyStop | None:
        return await self.theirs.schedule_sample(id, epoch) or await self.ours.schedule_sample(id, epoch)

    async def complete_sample(self, id: str | int, epoch: int, scores: dict[str, SampleScore]) -> None:
        await self.ours.complete_sample(id, epoch, scores)
        await self.theirs.complete_sample(id, epoch, scores)

    async def complete_task(self) -> dict[str, Any]:
        await self.ours.complete_task()
        return await self.theirs.complete_task()


class AnnotatedDataset(MemoryDataset):
    """Updates its samples' metadata whenever Inspect takes a part of it, as for `--limit` or `--sample-id`."""

    def __init__(self, samples: list[Sample], name: str | None, annotate: Annotate, shuffled: bool = False) -> None:
        """`annotate` returns copies of the samples. It is applied anew to each part that is taken."""
        super().__init__(annotate(samples), name, shuffled=shuffled)
        self._annotate = annotate

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> Dataset: ...

    def __getitem__(self, index: int | slice) -> Sample | Dataset:
        if isinstance(index, slice):
            return AnnotatedDataset(self.samples[index], self.name, self._annotate, self.shuffled)
        return self.samples[index]

    def filter(self, predicate: Callable[[Sample], bool], name: str | None = None) -> MemoryDataset:
        kept = [sample for sample in self.samples if predicate(sample)]
        return AnnotatedDataset(kept, name or self.name, self._annotate, self.shuffled)
