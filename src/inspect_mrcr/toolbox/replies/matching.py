"""Which row each reply answers."""

import re
from collections import defaultdict

from inspect_ai.model import ModelOutput

from inspect_mrcr._util.console import first_few, notify, printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.replies.endings import Imported
from inspect_mrcr.toolbox.replies.reply_files import FoundReply

MOST_NAMED = 10


class _UnmatchedError(Exception):
    pass


def match_replies(replies: list[FoundReply], entries: list[Entry], skip_unmatched: bool) -> dict[Key, list[FoundReply]]:
    """The replies to each row and epoch. There may be several, such as a failed try and one that worked."""
    index: dict[tuple[str, object], list[Entry]] = defaultdict(list)
    for entry in entries:
        names = [("id", entry.id), ("index", entry.index), ("prefix", entry.prefix), ("question", entry.question)]
        for name in (*names, *(("answer", gold) for gold in _spellings(entry))):
            index[name].append(entry)
    named = [reply for reply in replies if reply.id]
    if named and not any(re.match(r"\d+needle_", str(reply.id)) for reply in named):
        raise MrcrError(printable(_about_own_ids(named[0])))

    matched: dict[Key, list[FoundReply]] = defaultdict(list)
    problems = []
    for reply in replies:
        try:
            entry = _row_of(reply, index)
            matched[entry.id, reply.epoch].append(reply.for_answer(entry.answer))
        except _UnmatchedError as problem:
            problems.append(printable(f"{reply.where}: {problem}."))

    if problems:
        listing = first_few(problems, MOST_NAMED)
        if not skip_unmatched:
            cure = "Check --data, --needles and --revision, or leave these out with --skip-unmatched."
            raise MrcrError("\n".join([*listing, cure]))
        notify("Left out:", *listing)
    return matched


def _about_own_ids(reply: FoundReply) -> str:
    example = str(reply.id)[:40]
    cures = "If the file has each row's prefix or right answer, name it with --hash-column or --gold-column."
    if example[-1].isdecimal():
        cures = f"If each ends in its row's place in the set, from 0, add --index-column {reply.id_column}. {cures}"
    return f"The ids in this file, such as {example}, are your own, and not those of `mrcr export`. {cures}"


def refuse_wrong_places(results: dict[Key, Imported], entries: list[Entry]) -> None:
    """Checks `--index-column` by the replies' prefixes, since any number fits some row, even if it is off by one."""
    prefixes = {entry.id: entry.prefix for entry in entries}
    for (row, _), each in results.items():
        if each.reply.place is None or not isinstance(each.result, ModelOutput):
            continue
        text = each.result.completion.lstrip()
        if text.startswith(prefixes[row]):
            continue
        if other := next((entry for entry in entries if text.startswith(entry.prefix)), None):
            raise MrcrError(
                f"{each.reply.where} has the place {each.reply.place}, but answers the row at {other.index}. "
                "--index-column takes places in the whole set, counted from 0. Fix them, or name the rows otherwise."
            )


def _spellings(entry: Entry) -> set[str]:
    """The forms of the right answer that a file may have: with or without its prefix, and with any spacing."""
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
