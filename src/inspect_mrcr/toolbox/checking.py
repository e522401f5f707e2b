"""`mrcr check`: every row of a source, solved from its text and compared with its columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inspect_mrcr._util.console import counts_grid, plain_grid, progress
from inspect_mrcr.data.loading import open_store
from inspect_mrcr.data.selection import select
from inspect_mrcr.data.sources.labs import task_for
from inspect_mrcr.data.sources.source import choose_needles
from inspect_mrcr.options.task_options import Data, parse_options
from inspect_mrcr.options.values import Typed
from inspect_mrcr.rules.bins import count_by_bin
from inspect_mrcr.rules.conversation import Message, ordinal, read_conversation


@dataclass(frozen=True)
class RowFault:
    index: int
    id: str
    file: str
    kind: str
    detail: str


@dataclass(frozen=True)
class Audit:
    dataset: str
    revision: str
    sha256: str
    needles: list[int]
    rows: dict[str, int]
    """By bin."""
    findings: list[RowFault]


def check_data(
    *,
    task: str | None = None,
    data: Data = None,
    needles: Typed = None,
    revision: str | None = None,
    bins: Typed = None,
) -> Audit:
    """Solve each row from its text and list what is wrong. The arguments are the flags of `mrcr check`."""
    options = parse_options(task or task_for(data), data=data, needles=needles, revision=revision, bins=bins)
    store = open_store(options)
    entries = store.entries
    if options.needles:
        choose_needles(options.needles, {entry.needles for entry in entries}, "The data")
        entries = [entry for entry in entries if entry.needles == options.needles]
    if bins is not None:
        entries = sorted(select(entries, options.selection)[0], key=lambda entry: (entry.file, entry.index))

    findings = []
    first_with: dict[int, str] = {}
    with progress("Checking rows", len(entries)) as advance:
        for entry in entries:
            messages = store.messages(entry)
            problems = list(_row_problems(messages, entry.answer, entry.prefix, entry.needles, entry.declared))
            if (first := first_with.setdefault(hash(tuple(messages)), entry.id)) != entry.id:
                problems.append(("duplicate_row", f"its prompt is that of {first}"))
            findings += [RowFault(entry.index, entry.id, entry.file, *problem) for problem in problems]
            advance(1)
    provenance = store.provenance
    counts = sorted({entry.needles for entry in entries})
    rows = count_by_bin(entry.bin for entry in entries)
    return Audit(provenance.dataset, provenance.revision, provenance.sha256, counts, rows, findings)


def _row_problems(
    messages: Sequence[Message], answer: str, prefix: str, needles: int, declared: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Each problem's kind, and its detail. `declared` is the row's other columns, None where absent."""
    conversation = read_conversation(messages)
    question, found, wanted = conversation.question, conversation.needles, conversation.wanted

    counts = {"n_needles": needles, "total_messages": len(messages), "n_chars": conversation.length}
    for column, actual in counts.items():
        if declared.get(column) not in (None, actual):
            yield "wrong_count", f"{column} is {declared[column]} and should be {actual}"
    if question is None:
        yield "no_question", "the conversation does not end in an MRCR question"
        return

    if len(found) != needles:
        kind = "too_many_needles" if len(found) > needles else "too_few_needles"
        yield kind, f"{len(found)} replies are a {question.key[:100]}, not {needles}"
    texts = [turn.text.strip() for turn in found]
    for place, text in enumerate(texts):
        if (first := texts.index(text)) != place:
            yield (
                "identical_needles",
                f"the {ordinal(first + 1)} and {ordinal(place + 1)} needles are the same",
            )

    if conversation.unit == "turn":  # a transcript doesn't show where a reply's whitespace ends
        gold, needle = answer.strip()[len(prefix) :].strip(), wanted and wanted.text.strip()
        answer = answer.strip()
    else:
        gold, needle = answer[len(prefix) :], wanted and wanted.text
    in_column = re.search(r"Prepend (\S+)", declared.get("view_ops") or "")
    prefixes = question.prefix, in_column[1] if in_column else prefix, answer[: len(prefix)]
    if len(set(prefixes)) > 1:
        yield "prefix_mismatch", "the question has {!r}, the column {!r} and the answer {!r}".format(*prefixes)

    if gold != needle and answer != f"{question.prefix}{needle}":
        what = f"the {ordinal(texts.index(gold.strip()) + 1)} needle" if gold.strip() in texts else "no needle"
        if wanted and gold.strip() == wanted.text.strip():
            what = "that needle with other whitespace around it"
        yield "wrong_gold", f"the question asks for the {ordinal(question.needle)}, and the answer is {what}"
    if wanted and declared.get("desired_msg_index") not in (None, wanted.position - 1):
        yield (
            "wrong_index",
            f"desired_msg_index is {declared['desired_msg_index']}, not {wanted.position - 1}",
        )


def audit_text(audit: Audit) -> str:
    needles = ", ".join(map(str, audit.needles))
    blocks = [f"{audit.dataset} (revision {audit.revision}), {needles} needles", counts_grid(audit.rows)]
    if not audit.findings:
        return "\n\n".join([*blocks, "No findings."])
    cells = [[str(finding.index), finding.id, finding.kind, finding.detail] for finding in audit.findings]
    rows = len({finding.id for finding in audit.findings})
    blocks += [
        plain_grid(["Index", "Id", "Finding", "Detail"], cells),
        f"Findings: {len(cells)}. Rows affected: {rows}.",
    ]
    return "\n\n".join(blocks)
