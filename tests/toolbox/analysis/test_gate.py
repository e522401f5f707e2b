"""The error rate holds over all a top-up's looks."""

import random

from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.toolbox.analysis.gate import Gate
from inspect_mrcr.toolbox.analysis.statistics import RowMean, Spread, spread_of


def test_a_look_after_every_row_keeps_the_error_rate():
    rng, bin = random.Random(0), Bin(8192)
    gate = Gate(0.1, 0.15, {bin: 150})

    def passes():
        total = squares = 0
        for rows in range(1, 151):
            [change] = rng.choices([-1, 0, 1], [0.15, 0.8, 0.05])
            total, squares = total + change, squares + change**2
            spread = Spread(rows, total / rows, squares / rows - (total / rows) ** 2, rows)
            if (verdict := gate.verdict({bin: 1}, {bin: spread})) != "undecided":
                return verdict == "pass"
        return False

    assert sum(passes() for _ in range(600)) <= 0.06 * 600


def test_damage_to_whole_chats_keeps_the_error_rate():
    """The candidate is worse by the margin. A struck chat loses just over half its rows: a correlation of 0.5."""
    rng, bin, margin, chats, questions = random.Random(0), Bin(8192), 0.05, 80, 20
    gate = Gate(margin, 0.15, {bin: chats * questions}, draws_chats=True)
    share_if_struck = margin + 0.5 * (1 - margin)

    def passes():
        rows = []
        for chat in range(chats):
            share = share_if_struck if rng.random() < margin / share_if_struck else 0
            rows += [RowMean(-float(rng.random() < share), str(chat)) for _ in range(questions)]
            if chat % 4 == 3 and (verdict := gate.verdict({bin: 1}, {bin: spread_of(rows)})) != "undecided":
                return verdict == "pass"
        return False

    assert sum(passes() for _ in range(200)) <= 0.07 * 200
