"""One pass over a source's files, which gives each row its entry in the index."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.data.provenance import Prepared
from inspect_mrcr.data.sources.labs import read_rows
from inspect_mrcr.data.sources.source import Counts, Lab, Source, SourceRow
from inspect_mrcr.data.tokens import Measurer
from inspect_mrcr.rules.bins import Bin, bin_of_id, row_id
from inspect_mrcr.rules.conversation import question_text, read_conversation


@dataclass(frozen=True)
class Entry:
    """All that is known of a row without reading its conversation."""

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
    """Shared by rows that ask different questions of one transcript."""
    declared: dict[str, Any]
    # These wait for the tokens to be counted.
    id: str = ""
    length: int = 0
    prompt_tokens: int = 0
    answer_tokens: int = 0
    words: int = 0

    @property
    def is_solvable(self) -> bool:
        """It has a question, and the needle that it asks for."""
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
    counts: dict[str, Counts] = {}
    being_counted: dict[str, Callable[[], Counts]] = {}
    first_in_chat: dict[int, int] = {}
    chats: list[int] = []
    with ThreadPoolExecutor(1) as worker:
        measurer = Measurer(worker)
        for path in files:
            for place, row in enumerate(read_rows(lab, path)):
                # Bands are fetched one by one, so a row's index can't depend on the other files.
                index, member = place if source.bands else len(entries), str(len(entries))
                entries.append(_uncounted_entry(row, source, index, path.name, member))
                chats.append(first_in_chat.setdefault(hash(tuple(row.messages[:-1])), index))
                keep(member, row.prompt)
                if row.counts:
                    counts[member] = row.counts
                elif path in prepared:
                    counts[member] = prepared[path].counts[place]
                else:
                    being_counted[member] = _start_counting(row, measurer)
        counts |= {member: wait() for member, wait in being_counted.items()}
    # A chance repeat doesn't make a set one of shared chats.
    if 2 * sum(rows for rows in Counter(chats).values() if rows > 1) > len(chats):
        entries = [
            replace(e, transcript=e.transcript or f"chat-{chat}") for e, chat in zip(entries, chats, strict=True)
        ]
    return [_counted(entry, counts[entry.member], source) for entry in entries]


def _start_counting(row: SourceRow, measurer: Measurer) -> Callable[[], Counts]:
    prompt, answer = measurer.start(message.content for message in row.messages), measurer.start([row.answer])

    def counts() -> Counts:
        (prompt_tokens, words), answer_tokens = prompt(), answer().tokens
        return Counts(prompt_tokens + answer_tokens, prompt_tokens, answer_tokens, words)

    return counts


def _uncounted_entry(row: SourceRow, source: Source, index: int, file: str, member: str) -> Entry:
    conversation = read_conversation(row.messages)
    question, wanted, last = conversation.question, conversation.wanted, row.messages[-1].content
    before_question = last[: last.rfind(question.text)] if question else last
    return Entry(
        index=index,
        file=file,
        member=member,
        needles=source.needles or row.needles or len(conversation.needles),
        question=question_text(conversation, last),
        answer=row.answer,
        prefix=row.prefix,
        asked_needle=question.needle if question else None,
        depth=round(wanted.offset / conversation.length, 6) if wanted else None,
        transcript=text_sha256(before_question)[:16] if len(row.messages) == 1 else None,
        declared=row.declared,
    )


def _counted(entry: Entry, counts: Counts, source: Source) -> Entry:
    name = row_id(entry.needles, Bin.of(counts.length), entry.index, source.bands.get(entry.file))
    return replace(entry, id=name, **counts._asdict())
