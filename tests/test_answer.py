"""The report gives the answer first, on one screen, and a table for a paper."""

import math
import random
import re

import pytest
from helpers import make_row, run, write_rows
from rich.cells import cell_len
from scripted_logs import BINS, OVERFLOW, write_log
from servers import Reply

from inspect_mrcr import mrcr, write_report


def said(**options):
    return " ".join(write_report("logs", **options).split())


@pytest.mark.parametrize(("models", "needle_counts"), [(1, [8]), (3, [8]), (3, [2, 4, 8]), (20, [8])])
def test_it_fits_one_screen(monkeypatch, models, needle_counts):
    monkeypatch.setenv("COLUMNS", "100")
    rng = random.Random(models)
    for needles in needle_counts:
        for number in range(models):
            rows = {bin: [rng.choice([0, 1, 1, 1, 1, OVERFLOW])] for bin in BINS} | {BINS[-1]: [1, OVERFLOW]}
            write_log(rows, f"lab/a-model-with-a-long-name-{number}", needles=needles)
    lines = write_report("logs", prices={"": (2e4, 0)}).splitlines()
    assert len(lines) <= 40
    assert max(map(cell_len, lines)) <= 100
    assert "--overflow" in said()


def test_a_model_that_overflows_does_not_lead_and_is_named_as_best_up_to_its_window():
    write_log({bin: [1] * 20 for bin in BINS[:2]} | {bin: [OVERFLOW] * 20 for bin in BINS[2:4]}, "lab/short")
    write_log({bin: [1, 0] * 10 for bin in BINS[:4]}, "lab/long")
    write_log({bin: [0] * 20 for bin in BINS[:4]}, "lab/weak")
    assert "long is the best: it scores 0.500" in said()
    assert "short can't take all the longer rows, but is the best up to 16k, with 1.000 against 0.500." in said()


def test_an_unfinished_rival_is_named():
    write_log({BINS[0]: [1, 1, None]}, "lab/stopped")
    write_log({BINS[0]: [1, 0, 0]}, "lab/done")
    assert "That may change once stopped is finished." in said()


@pytest.mark.parametrize(("cheaps_rows", "is_chosen"), [([1] * 19 + [0.5], True), ([1] * 17 + [0] * 3, False)])
def test_cost_decides_only_a_close_tie(cheaps_rows, is_chosen):
    write_log({BINS[0]: [1] * 20}, "lab/dear")
    write_log({BINS[0]: cheaps_rows}, "lab/cheap")
    text = said(prices={"lab/dear": (900, 0), "lab/cheap": (100, 0)})
    assert "tie for the lead" in text
    assert ("choose cheap: 100 rows cost $1.00, against $9.00 for dear" in text) == is_chosen


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (lambda r, n: r.prefix + r.needle(1), "by returning the needle just after the right one."),
        (lambda r, n: r.prefix + r.needle(-1), "by returning the needle just before the right one."),
        (lambda r, n: r.prefix + r.needle(1 if n % 2 else -1), "by returning a needle next to the right one."),
        (lambda r, n: r.prefix + r.needle(3), "by returning another of the needles."),
        (lambda r, n: r.needle() if n else r.prefix, "mostly by not starting with the prefix."),
        (lambda r, n: Reply("h", "length") if n % 2 else "", "most often by being cut off before the end of its"),
    ],
)
def test_a_sentence_says_how_a_model_fails(server, reply, words):
    server.script = lambda request: reply(request, int(request.prefix[1:]))
    run(mrcr(data=write_rows("rows.jsonl", [make_row(n, 8, asked=2 + n) for n in range(4)])), **server.model())
    assert f"m misses 4 of 4 rows, {words}" in said()


def test_phrases_say_what_a_stranger_would_take_them_for():
    write_log({BINS[0]: [0, 0.1], BINS[1]: [0, 0]}, dataset="custom")
    text = said(show_all=True)
    assert "below 8k" in text
    assert "Official" not in text
    assert "†" not in text


def test_a_mark_comes_with_its_note():
    write_log({BINS[0]: [1, math.nan]})
    assert said().count("†") == 2


def test_the_paper_table_is_one_table_with_labels_bold_values_and_the_methods():
    for needles in (2, 8):
        write_log({BINS[0]: [1, 0], BINS[1]: [1, 1]}, f"lab/{'x' * 30}", label="Ours", needles=needles)
        write_log({BINS[0]: [1, 1], BINS[1]: [0, OVERFLOW]}, "lab/theirs", needles=needles)
    text = write_report("logs", format="latex")
    assert text.count(r"\begin{tabular}") == 1
    assert r"Ours & 50.0 & \textbf{100.0} & \textbf{75.0} \\" in text
    assert r"theirs & \textbf{100.0} & 0.0\rlap{$^\dagger$}" in text
    caption = re.search(r"\\caption.*", text)[0]
    assert "revision fixed) with 2 and 8 needles, scoring 3 to 4 rows per model in the bins 4k-16k" in caption
    assert re.search(r"temperature 0.0, using inspect-mrcr \d", caption)


def test_latex_keeps_names_as_text():
    write_log({BINS[0]: [1, 0]}, r"[a_b]&\input{x}%")
    assert r"{[}a\_b{]}\&\textbackslash{}input\{x\}\% & 50.0" in write_report("logs", format="latex")
