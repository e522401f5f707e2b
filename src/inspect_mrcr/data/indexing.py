"""One pass over a source's files, which gives each row its entry in the index."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from inspect_mrcr.data.disk import text_sha256
from inspect_mrcr.data.formats import read_rows
from inspect_mrcr.data.provenance import Prepared
from inspect_mrcr.data.rows import Counts, Entry, Row, row_id
from inspect_mrcr.data.sources import Source
from inspect_mrcr.data.tokens import Measurer
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.conversation import read_conversation

QUESTION_WIDTH = 500


def index_rows(
    source: Source, files: list[Path], prepared: dict[Path, Prepared], keep: Callable[[str, str], None]
) -> list[Entry]:
    """`keep` is given each row's `Entry.member` and prompt, as the row is read."""
    rows: list[tuple[dict[str, Any], Counts | Callable[[], Counts]]] = []
    with ThreadPoolExecutor(1) as worker:
        measurer = Measurer(worker)
        for path in files:
            for place, row in enumerate(read_rows(path)):
                # Bands are fetched one by one, so a row's index can't depend on the other files.
                facts = {"index": place if source.bands else len(rows), "member": str(len(rows)), "file": path.name}
                known = row.counts or (prepared[path].counts[place] if path in prepared else None)
                rows.append((facts | _read_facts(row, source), known or _start_counting(row, measurer)))
                keep(str(facts["member"]), row.prompt)
        return [_entry(facts, counts() if callable(counts) else counts, source) for facts, counts in rows]


def _start_counting(row: Row, measurer: Measurer) -> Callable[[], Counts]:
    prompt, answer = measurer.start(message.content for message in row.messages), measurer.start([row.answer])

    def counts() -> Counts:
        (prompt_tokens, words), answer_tokens = prompt(), answer().tokens
        return Counts(prompt_tokens + answer_tokens, prompt_tokens, answer_tokens, words)

    return counts


def _read_facts(row: Row, source: Source) -> dict[str, Any]:
    conversation = read_conversation(row.messages)
    question, wanted, last = conversation.question, conversation.wanted, row.messages[-1].content
    before_question = last[: last.rfind(question.text)] if question else last
    return {
        "needles": source.needles or row.needles or len(conversation.needles),
        "question": question.text if question else last[-QUESTION_WIDTH:],
        "answer": row.answer,
        "prefix": row.prefix,
        "asked_needle": question.needle if question else None,
        "depth": round(wanted.offset / conversation.length, 6) if wanted else None,
        "transcript": text_sha256(before_question)[:16] if len(row.messages) == 1 else None,
        "declared": row.declared,
    }


def _entry(facts: dict[str, Any], counts: Counts, source: Source) -> Entry:
    name = row_id(facts["needles"], Bin.of(counts.length), facts["index"], source.bands.get(facts["file"]))
    return Entry(id=name, **facts, **counts._asdict())
