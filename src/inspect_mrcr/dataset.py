"""Rows as Inspect samples. A row's messages are sent as the set has them, and its answer is the target."""

from collections.abc import Callable
from typing import Any, Unpack, overload

from inspect_ai.dataset import Dataset, MemoryDataset, Sample
from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageSystem, ChatMessageUser

from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.loading import SelectedRows, rows_to_run
from inspect_mrcr.data.run_record import record_in_samples, run_record, with_shares
from inspect_mrcr.data.selection import with_leaders_ahead
from inspect_mrcr.log_schema import QUESTION_ONLY_KEY, RunRecord, SampleMetadata
from inspect_mrcr.options.task_options import DataOptions, parse_run_options
from inspect_mrcr.options.values import Typed
from inspect_mrcr.rules.conversation import merge_opening_turns

_MESSAGE_TYPES: dict[str, type[ChatMessage]] = {
    "user": ChatMessageUser,
    "assistant": ChatMessageAssistant,
    "system": ChatMessageSystem,
}


def mrcr_samples(
    needles: Typed = None,
    *,
    task: str | None = None,
    label: str | None = None,
    merge_user_turns: bool = False,
    **selection: Unpack[DataOptions],
) -> Dataset:
    """The rows that `mrcr` would run with these options, as whole conversations, for a `Task` of your own.

    They are all held in memory. With `task="deepmind_mrcr_v2"`, they are from DeepMind's set.
    """
    options = parse_run_options(label=label, merge_user_turns=merge_user_turns)
    rows = rows_to_run(task, needles=needles, **selection)
    record = run_record(rows, options)
    carried = record_in_samples(record)
    samples = [
        _sample(rows, entry, chat_messages(rows, entry, options.merge_user_turns), carried)
        for entry in with_leaders_ahead(rows.entries, options.chats_ahead)
    ]
    return _Selection(samples, record, record.dataset)


def question_samples(rows: SelectedRows, chats_ahead: int) -> Dataset:
    """Samples that hold only their question, since a conversation in `Sample.input` is logged five times over."""
    samples = [
        _sample(rows, entry, entry.question, {QUESTION_ONLY_KEY: True})
        for entry in with_leaders_ahead(rows.entries, chats_ahead)
    ]
    return MemoryDataset(samples, name=rows.store.provenance.dataset)


def chat_messages(rows: SelectedRows, entry: Entry, merge_user_turns: bool) -> list[ChatMessage]:
    messages = rows.store.messages(entry)
    if merge_user_turns:
        messages = merge_opening_turns(messages)
    # Given ids, because Inspect's random ones are slow to make and don't compress.
    return [
        _MESSAGE_TYPES[role](id=f"{entry.index}-{position}", content=content)
        for position, (role, content) in enumerate(messages)
    ]


def _sample(rows: SelectedRows, entry: Entry, prompt: str | list[ChatMessage], more: dict[str, Any]) -> Sample:
    metadata = SampleMetadata(
        needles=entry.needles,
        bin=entry.bin.label,
        index=entry.index,
        prompt_tokens=entry.prompt_tokens,
        answer_tokens=entry.answer_tokens,
        random_string_to_prepend=entry.prefix,
        date_added=entry.declared.get("date_added"),
        asked_needle=entry.asked_needle,
        depth=entry.depth,
        grade=rows.options.protocol.grade,
        data=rows.store.provenance.sha256[:12],
    )
    if entry.transcript:
        metadata.transcript = entry.transcript
    return Sample(id=entry.id, input=prompt, target=entry.answer, metadata=metadata.logged() | more)


class _Selection(MemoryDataset):
    """Works out its samples' weights again whenever Inspect takes a part of it, as for `--limit` or `--sample-id`."""

    def __init__(self, samples: list[Sample], record: RunRecord, name: str | None, shuffled: bool = False) -> None:
        super().__init__(with_shares(samples, record), name, shuffled=shuffled)
        self._record = record

    @overload
    def __getitem__(self, index: int) -> Sample: ...

    @overload
    def __getitem__(self, index: slice) -> Dataset: ...

    def __getitem__(self, index: int | slice) -> Sample | Dataset:
        if isinstance(index, slice):
            return _Selection(self.samples[index], self._record, self.name, self.shuffled)
        return self.samples[index]

    def filter(self, predicate: Callable[[Sample], bool], name: str | None = None) -> MemoryDataset:
        return _Selection(list(filter(predicate, self.samples)), self._record, name or self.name, self.shuffled)
