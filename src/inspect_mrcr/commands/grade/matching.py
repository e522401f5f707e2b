"""Which row each reply answers."""

import re
from collections import defaultdict

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.commands.grade.replies import FoundReply
from inspect_mrcr.data.entries import Entry
from inspect_mrcr.ledger.records import Key

MOST_NAMED = 10


class _UnmatchedError(Exception):
    pass


def match_replies(replies: list[FoundReply], entries: list[Entry], skip_unmatched: bool) -> dict[Key, list[FoundReply]]:
    """A row and epoch may have several, since a failed try may stand beside the one that worked."""
    index: dict[tuple[str, object], list[Entry]] = defaultdict(list)
    for entry in entries:
        names = [("id", entry.id), ("index", entry.index), ("prefix", entry.prefix), ("question", entry.question)]
        for name in (*names, *(("answer", gold) for gold in _spellings(entry))):
            index[name].append(entry)
    ids = [reply.id for reply in replies if reply.id]
    if ids and not any(re.match(r"\d+needle_", id) for id in ids):
        raise MrcrError(
            f"The ids in this file, such as {printable(ids[0][:40])}, are your own, and not those of `mrcr export`. "
            "Find each row by its prefix with --hash-column, by its right answer with --gold-column, or by its place "
            "in the set with --index-column."
        )

    matched: dict[Key, list[FoundReply]] = defaultdict(list)
    problems = []
    for reply in replies:
        try:
            matched[_row_of(reply, index).id, reply.epoch].append(reply)
        except _UnmatchedError as problem:
            problems.append(printable(f"{reply.where}: {problem}."))

    if problems:
        more = [f"And {len(problems) - MOST_NAMED:,} more."] if len(problems) > MOST_NAMED else []
        listing = [*problems[:MOST_NAMED], *more]
        if not skip_unmatched:
            cure = "Check --data, --needles and --revision, or leave these out with --skip-unmatched."
            raise MrcrError("\n".join([*listing, cure]))
        notify("Left out:", *listing)
    return matched


def _spellings(entry: Entry) -> set[str]:
    """Of the right answer: with or without its prefix, and whatever happened to its spacing on the way."""
    return {" ".join(text.split()) for text in (entry.answer, entry.answer.removeprefix(entry.prefix))}


def _row_of(reply: FoundReply, index: dict[tuple[str, object], list[Entry]]) -> Entry:
    gold = reply.gold and " ".join(reply.gold.split())
    names = [("id", reply.id), ("index", reply.place), ("prefix", reply.prefix), ("question", reply.question)]
    names.append(("answer", gold))
    given = [(kind, value) for kind, value in names if value is not None]
    if not given:
        raise _UnmatchedError("it does not say which row it answers")
    (kind, value), *others = given
    if not (rows := index.get((kind, value))):
        hint = "" if kind in ("id", "index") else ", so it may be from the other revision"
        raise _UnmatchedError(f"no row has the {kind} {str(value)[:40]!r}{hint}")
    for name in others:
        if not (agreeing := [row for row in rows if row in index.get(name, ())]):
            raise _UnmatchedError(
                f"its {name[0]} differs from that of {rows[0].id}, so it may be from the other revision"
            )
        rows = agreeing
    if len(rows) > 1:
        raise _UnmatchedError(f"it fits several rows ({rows[0].id}, {rows[1].id}). Add its id or its right answer")
    return rows[0]
