"""Which row each reply answers."""

from collections import defaultdict

from inspect_mrcr._util.console import notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.commands.grade.replies import FoundReply
from inspect_mrcr.store.entries import Entry

MOST_NAMED = 10


class _UnmatchedError(Exception):
    pass


def match_replies(
    replies: list[FoundReply], entries: list[Entry], skip_unmatched: bool
) -> dict[tuple[str, int], FoundReply]:
    """By row and epoch."""
    index: dict[tuple[str, object], list[Entry]] = defaultdict(list)
    for entry in entries:
        names = [("id", entry.id), ("index", entry.index), ("prefix", entry.prefix)]
        for name in (*names, *(("answer", gold) for gold in _spellings(entry))):
            index[name].append(entry)

    matched: dict[tuple[str, int], FoundReply] = {}
    problems = []
    for reply in replies:
        try:
            key = _row_of(reply, index).id, reply.epoch
        except _UnmatchedError as problem:
            problems.append(printable(f"{reply.where}: {problem}."))
            continue
        earlier = matched.get(key)
        if earlier and earlier.output and reply.output:
            raise MrcrError(
                f"{reply.where} answers {key[0]}, and so does {earlier.where}. Keep one, or add a column epoch."
            )
        if reply.output or not earlier:  # a failed try may stand beside the one that worked
            matched[key] = reply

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
    names = [("id", reply.id), ("index", reply.place), ("prefix", reply.prefix), ("answer", gold)]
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
