"""A dataset whose samples know which of them run. To Inspect, `--limit` is a slice and `--sample-id` a filter."""

from collections.abc import Callable
from typing import overload

from inspect_ai.dataset import Dataset, MemoryDataset, Sample

Annotate = Callable[[list[Sample]], list[Sample]]


class AnnotatedDataset(MemoryDataset):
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
