"""A selection's rows as records: with their messages, or as flat texts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from inspect_mrcr._util.console import progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.memory import in_batches
from inspect_mrcr.data.entries import Entry
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.rules.conversation import Message, merge_opening_turns

BATCH_TOKENS = 2 * 2**20
_MESSAGES = [("messages", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())])))]
_FLAT = [("context", pa.string()), ("question", pa.string())]
_FACTS = [(name, pa.string()) for name in ("answer", "random_string_to_prepend", "bin")]
_FACTS += [(name, pa.int64()) for name in ("needles", "index", "prompt_tokens", "answer_tokens")]


@dataclass(frozen=True)
class Records:
    rows: SelectedRows
    merge_user_turns: bool
    is_flat: bool

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([("id", pa.string()), *(_FLAT if self.is_flat else _MESSAGES), *_FACTS])

    def conversations(self) -> Iterator[tuple[Entry, list[Message]]]:
        with progress("Writing rows", len(self.rows.entries)) as advance:
            for entry in self.rows.entries:
                messages = self.rows.store.messages(entry)
                yield entry, merge_opening_turns(messages) if self.merge_user_turns else messages
                advance(1)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for entry, messages in self.conversations():
            chat = _flat(messages, entry.question) if self.is_flat else {"messages": [m._asdict() for m in messages]}
            yield {
                "id": entry.id,
                **chat,
                "answer": entry.answer,
                "random_string_to_prepend": entry.prefix,
                "bin": entry.bin.label,
                "needles": entry.needles,
                "index": entry.index,
                "prompt_tokens": entry.prompt_tokens,
                "answer_tokens": entry.answer_tokens,
            }

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in in_batches(self, lambda record: record["prompt_tokens"], BATCH_TOKENS):
            try:
                yield pa.RecordBatch.from_pylist(batch, self.schema)
            except UnicodeError as error:
                raise MrcrError(
                    "A row holds half of a character, which Arrow can't store. Export it as .jsonl."
                ) from error


def _flat(messages: list[Message], question: str) -> dict[str, Any]:
    if len(messages) == 1:  # DeepMind's rows are flat already, and end in the question
        context = messages[0].content.rpartition(question)[0].removesuffix("User: ").removesuffix("\n\n")
        return {"context": context, "question": question}
    turns = [f"{role.capitalize()}: {content}" for role, content in messages[:-1]]
    return {"context": "\n\n".join(turns), "question": messages[-1].content}
