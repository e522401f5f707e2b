"""One pass over a source's files, which gives each row its entry in the index."""

from collections.abc import Iterator
from pathlib import Path

from inspect_mrcr.data.disk import text_sha256
from inspect_mrcr.data.formats import read_rows
from inspect_mrcr.data.provenance import Prepared
from inspect_mrcr.data.rows import Counts, Entry, Row, row_id
from inspect_mrcr.data.sources import Source
from inspect_mrcr.data.tokens import Measurer
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.conversation import read_conversation

QUESTION_WIDTH = 500


def index_rows(source: Source, files: list[Path], prepared: dict[Path, Prepared]) -> Iterator[tuple[Entry, Row]]:
    measurer = Measurer()
    rows_before = 0
    for path in files:
        for place, row in enumerate(read_rows(path)):
            counts = row.counts or (prepared[path].counts[place] if path in prepared else _count(row, measurer))
            # Bands are fetched one by one, so a row's index can't depend on the other files.
            index = place if source.bands else rows_before
            yield _entry(row, counts, index, path.name, source), row
            rows_before += 1


def _count(row: Row, measurer: Measurer) -> Counts:
    prompt = measurer.measure(message.content for message in row.messages)
    answer = measurer.measure([row.answer])
    return Counts(prompt.tokens + answer.tokens, prompt.tokens, answer.tokens, prompt.words)


def _entry(row: Row, counts: Counts, index: int, file: str, source: Source) -> Entry:
    conversation = read_conversation(row.messages)
    question, wanted, last = conversation.question, conversation.wanted, row.messages[-1].content
    needles = source.needles or row.needles or len(conversation.needles)
    transcript = None
    if question and len(row.messages) == 1:
        transcript = text_sha256(last[: last.rindex(question.text)])[:16]
    return Entry(
        id=row_id(needles, Bin.of(counts.length), index, source.bands.get(file)),
        index=index,
        file=file,
        needles=needles,
        **counts._asdict(),
        question=question.text if question else last[-QUESTION_WIDTH:],
        answer=row.answer,
        prefix=row.prefix,
        asked_needle=question.needle if question else None,
        depth=round(wanted.offset / conversation.length, 6) if wanted else None,
        transcript=transcript,
        declared=row.declared,
    )
