"""One pass over a source's files, which gives each row its entry in the index."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.data.provenance import Prepared
from inspect_mrcr.data.sources.labs import read_rows
from inspect_mrcr.data.sources.source import Counts, Lab, Source, SourceRow
from inspect_mrcr.data.tokens import count_tokens
from inspect_mrcr.rules.bins import Bin, bin_of_id, row_id
from inspect_mrcr.rules.conversation import question_text, read_conversation
from inspect_mrcr.rules.protocols import count_words

_Sizes = dict[tuple[int, int], tuple[int, int]]
"""The tokens and words of texts, by their hash and length, so that the texts themselves aren't held in memory."""


@dataclass(frozen=True)
class Entry:
    """All that is known of a row without reading its conversation."""

    id: str
    index: int
    file: str
    member: str
    """Its name in the row store."""
    needles: int
    question: str
    answer: str
    prefix: str
    asked_needle: int | None
    depth: float | None
    transcript: str | None
    """A name shared by the rows that ask different questions about one chat."""
    declared: dict[str, Any]
    length: int
    prompt_tokens: int
    answer_tokens: int
    words: int

    @property
    def is_solvable(self) -> bool:
        """Whether it has a question, and the needle that the question asks for."""
        return self.depth is not None

    @property
    def chat(self) -> str:
        return self.transcript or self.id

    @property
    def bin(self) -> Bin:
        return bin_of_id(self.id)


def index_rows(
    lab: Lab, source: Source, files: list[Path], prepared: dict[Path, Prepared], keep: Callable[[str, str], None]
) -> list[Entry]:
    """`keep` is given each row's `Entry.member` and prompt, as the row is read."""
    entries: list[Entry] = []
    first_in_chat: dict[int, int] = {}
    chats: list[int] = []
    sizes: _Sizes = {}
    for path in files:
        for place, row in enumerate(read_rows(lab, path)):
            # DeepMind's files are fetched one by one, so there a row's index can't depend on the other files.
            index, member = place if source.bands else len(entries), str(len(entries))
            counts = row.counts or (prepared[path].counts[place] if path in prepared else _count(row, sizes))
            entries.append(_entry(row, counts, source, index, path.name, member))
            chats.append(first_in_chat.setdefault(hash(tuple(row.messages[:-1])), index))
            keep(member, row.prompt)
    # A chance repeat doesn't make a set one of shared chats.
    if 2 * sum(rows for rows in Counter(chats).values() if rows > 1) > len(chats):
        entries = [
            replace(e, transcript=e.transcript or f"chat-{chat}") for e, chat in zip(entries, chats, strict=True)
        ]
    return entries


def _count(row: SourceRow, sizes: _Sizes) -> Counts:
    """Nine in ten of the official set's turns are repeats, so each distinct text is counted only once."""
    prompt_tokens = words = 0
    for _, text in row.messages:
        key = hash(text), len(text)
        if key not in sizes:
            sizes[key] = count_tokens(text), count_words(text)
        prompt_tokens += sizes[key][0]
        words += sizes[key][1]
    answer_tokens = count_tokens(row.answer)
    return Counts(prompt_tokens + answer_tokens, prompt_tokens, answer_tokens, words)


def _entry(row: SourceRow, counts: Counts, source: Source, index: int, file: str, member: str) -> Entry:
    conversation = read_conversation(row.messages)
    question, wanted, last = conversation.question, conversation.wanted, row.messages[-1].content
    before_question = last[: last.rfind(question.text)] if question else last
    needles = source.needles or row.needles or len(conversation.needles)
    return Entry(
        id=row_id(needles, Bin.of(counts.length), index, source.bands.get(file)),
        index=index,
        file=file,
        member=member,
        needles=needles,
        question=question_text(conversation, last),
        answer=row.answer,
        prefix=row.prefix,
        asked_needle=question.needle if question else None,
        depth=round(wanted.offset / conversation.length, 6) if wanted else None,
        transcript=text_sha256(before_question)[:16] if len(row.messages) == 1 else None,
        declared=row.declared,
        **counts._asdict(),
    )
