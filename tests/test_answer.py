"""The report gives the answer first, on one screen, and says one thing."""

import math
import random
import re

import pytest
from rich.cells import cell_len
from support.scripted_logs import BINS, OVERFLOW, write_log

from inspect_mrcr import report_table, write_report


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
    assert any(line.lstrip("#= ").startswith("Model") for line in lines)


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
    assert ("choose cheap: its run cost $0.20, against $1.80 for dear" in text) == is_chosen
    assert text.count("$0.20") == 1 + is_chosen


def test_the_cost_in_the_answer_is_in_the_table_when_the_models_ran_different_rows():
    write_log({BINS[0]: [1] * 20}, "lab/dear")
    write_log({BINS[0]: [1] * 40}, "lab/cheap")
    text = said(prices={"dear": (900, 0), "cheap": (100, 0)})
    assert "choose cheap: 100 rows cost $1.00, against $9.00 for dear" in text
    assert "Cost 100 rows" in text
    assert "$0.40 $1.00" in text


def test_a_model_with_no_price_gets_a_hint():
    write_log({BINS[0]: [1]}, "lab/priced")
    write_log({BINS[0]: [1]}, "lab/other")
    assert "No price is known for other. `--price" in said(prices={"priced": (1, 1)})


def test_the_answer_the_ranks_and_the_verdicts_never_disagree():
    """A noisy leader ties with two close rivals, of which one is surely better than the other."""
    write_log({BINS[0]: [0] * 19 + [1] * 81}, "lab/a")
    write_log({BINS[0]: [1] * 80 + [0] * 20}, "lab/b")
    write_log({BINS[0]: [1] * 72 + [0] * 28}, "lab/c")
    text = said(baseline="lab/b")
    assert "a (0.810) and b (0.800) tie for the lead" in text
    assert re.search(r"c -0.080 \S+ to \S+ worse", text)
    assert "3 c 0.720" in text


@pytest.mark.parametrize("seed", range(4))
def test_no_line_beats_one_of_the_same_or_a_better_rank(seed):
    rng = random.Random(seed)
    names = [f"lab/model-{number}" for number in range(6)]
    hardness = [rng.random() for _ in range(60)]
    for name in names:
        skill, noise = rng.uniform(0.5, 0.9), rng.choice([0, 0, 1])
        write_log({BINS[0]: [float(hard + noise * rng.uniform(-1, 1) < skill) for hard in hardness]}, name)
    beaten = 0
    for name in names:
        found = report_table("logs", baseline=name).query("figure == ranked_by").set_index("line")
        worse = found[found["difference_high"] < 0]
        assert (worse["shared_rank"] > found["shared_rank"][name]).all()
        beaten += len(worse)
    assert beaten > 0


def test_lines_that_ran_other_rows_get_the_verdict_that_ranks_them():
    write_log({BINS[0]: [1] * 40 + [0] * 2}, "lab/good", source_rows={BINS[0]: 80})
    write_log({BINS[0]: [0] * 42}, "lab/bad", source_rows={BINS[0]: 80}, first_row=38)
    text = said(baseline="good")
    assert "good is the best" in text
    assert re.search(r"bad -0.952 \S+ to \S+ worse bad has few of those rows", text)


def test_a_cell_says_why_it_has_no_score():
    write_log({BINS[0]: [1], BINS[1]: [1], BINS[2]: [1]}, "lab/whole")
    write_log({BINS[0]: [1], BINS[1]: [None], BINS[2]: [OVERFLOW]}, "lab/short")
    assert "short 1.00 no result too long too long" in said()


def test_the_top_score_allows_for_the_unfair_official_rows():
    write_log({BINS[0]: [1] * 50}, first_row=440)
    assert "A top score may be about 0.96. The official answer looks unfair in 2 of these rows" in said()
    assert report_table("logs")["rows_scored"][0] == 50
    log = write_log({BINS[0]: [1] * 50}, first_row=440, revision="original")
    assert "top score" not in write_report(log)


def test_phrases_say_what_a_stranger_would_take_them_for():
    write_log({BINS[0]: [0, 0.1], BINS[1]: [0, 0]}, dataset="custom")
    text = said(show_all=True)
    assert "below 8k" in text
    assert "Official" not in text
    assert "†" not in text


def test_a_mark_comes_with_its_note():
    write_log({BINS[0]: [1, math.nan]})
    assert said().count("†") == 2
