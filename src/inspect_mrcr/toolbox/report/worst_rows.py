"""A model's worst replies, each beside its right answer, for the page."""

import re
from collections import defaultdict
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from inspect_mrcr._util.console import printable
from inspect_mrcr.toolbox.analysis.causes import worst_first
from inspect_mrcr.toolbox.analysis.table import Line
from inspect_mrcr.toolbox.ledger.records import Result, Status, Texts
from inspect_mrcr.toolbox.ledger.texts import load_texts

ROWS_SHOWN = 10
# The longest official answer has 867 tokens, but a loop may have a million characters.
CHARACTERS_SHOWN = 6000
# Unrelated texts share a word here and there, and marking round each of those would be noise.
FEWEST_WORDS_ALIKE = 3


class Piece(NamedTuple):
    text: str
    differs: bool


class WorstRow(NamedTuple):
    result: Result
    score: float
    texts: Texts
    reply: list[Piece]
    answer: list[Piece]


def worst_rows(lines: list[Line]) -> dict[Line, list[WorstRow]]:
    """For each run that lost points, and whose replies are at hand."""
    worst = {line: _worst_results(line) for line in lines}
    load_texts([(line.run, result) for line, results in worst.items() for result in results])
    rows = defaultdict(list)
    for line, results in worst.items():
        for result in results:
            if result.texts:
                rows[line].append(_worst_row(result, result.scores[line.scores.metric], result.texts))
    return dict(rows)


def _worst_results(line: Line) -> list[Result]:
    """A row is shown once, by its worst epoch."""
    metric = line.scores.metric
    short = [result for result in line.whole.results if result.status is Status.SCORED and result.scores[metric] < 1]
    by_row: dict[str, Result] = {}
    for result in worst_first(short, metric):
        by_row.setdefault(result.row, result)
    return list(by_row.values())[:ROWS_SHOWN]


def _worst_row(result: Result, score: float, texts: Texts) -> WorstRow:
    whole_reply = texts.reply or ""
    reply, answer = _words(whole_reply, texts.prefix), _words(texts.answer, texts.prefix)
    alike_in_reply: set[int] = set()
    alike_in_answer: set[int] = set()
    for start, other_start, size in SequenceMatcher(None, reply, answer, autojunk=False).get_matching_blocks():
        is_at_an_end = start == other_start == 0 or (start + size, other_start + size) == (len(reply), len(answer))
        if size >= FEWEST_WORDS_ALIKE or is_at_an_end:
            alike_in_reply.update(range(start, start + size))
            alike_in_answer.update(range(other_start, other_start + size))
    shown_reply = _pieces(reply, alike_in_reply, whole_reply)
    return WorstRow(result, score, texts, shown_reply, _pieces(answer, alike_in_answer, texts.answer))


def _words(text: str, prefix: str) -> list[str]:
    """Each with the spaces after it. The prefix is a word of its own, though no space follows it."""
    return [word for part in text[:CHARACTERS_SHOWN].partition(prefix) for word in re.findall(r"\S+\s*|\s+", part)]


def _pieces(words: list[str], alike: set[int], whole: str) -> list[Piece]:
    pieces = []
    for differs, group in groupby(enumerate(words), lambda each: each[0] not in alike):
        lines = "".join(word for _, word in group).split("\n")
        line_end = "↵\n" if differs else "\n"  # or a marked line end could not be seen
        pieces.append(Piece(line_end.join(map(printable, lines)), differs))
    if (more := len(whole) - CHARACTERS_SHOWN) > 0:
        pieces.append(Piece(f"\n[and {more:,} more characters]", differs=False))
    return pieces
