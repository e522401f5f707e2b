"""`mrcr check`: every row of a source, solved from its text and compared with its columns."""

from dataclasses import dataclass

from inspect_mrcr._util.console import progress
from inspect_mrcr._util.memory import collector_paused
from inspect_mrcr.data.loading import open_store
from inspect_mrcr.data.selection import select
from inspect_mrcr.data.sources import task_for
from inspect_mrcr.data.sources.source import choose_needles
from inspect_mrcr.options import Data, parse_options
from inspect_mrcr.options.values import Typed
from inspect_mrcr.rules.bins import count_by_bin
from inspect_mrcr.rules.row_checks import row_problems


@dataclass(frozen=True)
class Finding:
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
    findings: list[Finding]


def check_data(
    *,
    task: str | None = None,
    data: Data = None,
    needles: Typed = None,
    revision: str | None = None,
    bins: Typed = None,
) -> Audit:
    """Audit the rows that a task with these options would read. A file of mixed counts is audited whole.

    Raises:
        MrcrError: The source could not be read.
    """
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
    with collector_paused(), progress("Checking rows", len(entries)) as advance:
        for entry in entries:
            messages = store.messages(entry)
            problems = list(row_problems(messages, entry.answer, entry.prefix, entry.needles, entry.declared))
            if (first := first_with.setdefault(hash(tuple(messages)), entry.id)) != entry.id:
                problems.append(("duplicate_row", f"its prompt is that of {first}"))
            findings += [Finding(entry.index, entry.id, entry.file, *problem) for problem in problems]
            advance(1)
    provenance = store.provenance
    counts = sorted({entry.needles for entry in entries})
    rows = count_by_bin(entry.bin for entry in entries)
    return Audit(provenance.dataset, provenance.revision, provenance.sha256, counts, rows, findings)
