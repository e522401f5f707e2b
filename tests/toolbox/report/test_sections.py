"""The report for people. Here the wording is the behaviour: each kind of finding has one case."""

import re

import pytest
from rich.cells import cell_len
from support.scripted_runs import BINS, OVERFLOW, findings, make_run, study, text_of

from inspect_mrcr.toolbox.report.layout import FOR_PEOPLE
from inspect_mrcr.toolbox.report.sections import full_section, short_report
from inspect_mrcr.toolbox.report.wording import PARTIAL

WHOLE = {"4k-8k": [1] * 20}
DEAR_AND_CHEAP = {"lab/dear": (900, 0), "lab/cheap": (100, 0)}


def nights(count):
    return [
        make_run({"4k-8k": [0] * 9 * n + [1] * 9 * (count - n)}, when=f"2026-12-{n + 1:02d}T03:00")
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("runs", "options", "sentence"),
    [
        (
            {"good": WHOLE, "bad": {"4k-8k": [0] * 20}},
            {},
            "good is the best: it scores 1.000 (95% interval 0.839 to 1.000) on rows of 4k-8k, clearly ahead of bad.",
        ),
        (
            {"a": WHOLE, "b": {"4k-8k": [1] * 17 + [0] * 3}},
            {},
            "a (1.000) and b (0.850) tie for the lead on rows of 4k-8k: these rows can't tell them apart. More rows",
        ),
        (
            {"dear": WHOLE, "cheap": WHOLE},
            {"prices": DEAR_AND_CHEAP},
            "choose cheap: its run cost $0.20, against $1.80 for dear.",
        ),
        (
            {"dear": WHOLE, "cheap": {"4k-8k": [1] * 40}},
            {"prices": DEAR_AND_CHEAP},
            "choose cheap: 100 rows cost $1.00, against $9.00 for dear.",
        ),
        (
            {"short": WHOLE | {"8k-16k": [OVERFLOW]}, "long": {"4k-8k": [1, 0] * 10, "8k-16k": [1]}},
            {},
            "short can't take all the longer rows, but is the best up to 8k, with 1.000 against 0.500.",
        ),
        (
            {"stopped": {"4k-8k": [1, 1, None]}, "done": {"4k-8k": [1, 0, 0]}},
            {},
            "That may change once stopped is finished.",
        ),
        ({"a": {"4k-8k": [1, None]}, "b": {"4k-8k": [None, 1]}}, {}, "so none is ranked."),
        ({"dear": WHOLE, "other": WHOLE}, {"prices": DEAR_AND_CHEAP}, "No price is known for other. `--price"),
        (
            {"m": {"4k-8k": [1, 0.96, 0.2, OVERFLOW]}},
            {"overflow_is_zero": True},
            "m loses 0.460: 0.250 by overflowing its window (as in 8needle_4k-8k_003), 0.200 by returning another",
        ),
        ({"a": WHOLE, "b": {"4k-8k": [0] * 20}}, {"baseline": "lab/a"}, "b -1.000 -1.000 to -0.735 worse"),
        (
            {"whole": {bin: [1] for bin in BINS[:3]}, "short": {"4k-8k": [1], "8k-16k": [None], "16k-32k": [OVERFLOW]}},
            {},
            "short 1.00 no result too long too long",
        ),
    ],
)
def test_each_kind_of_finding_is_said(runs, options, sentence):
    assert sentence in text_of(*(make_run(rows, f"lab/{name}") for name, rows in runs.items()), **options)


def test_the_top_score_is_a_caveat():
    assert "A top score may be about 0.96." in text_of(make_run({"4k-8k": [1] * 50}, first_row=440))


def test_a_difference_that_is_not_paired_says_so():
    runs = [
        make_run(WHOLE, f"lab/{name}", source_rows={"4k-8k": 80}, first_row=row) for name, row in (("a", 0), ("b", 40))
    ]
    assert "b has few of those rows" in text_of(*runs, baseline="lab/a")


def test_a_series_is_its_trend_and_its_runs_in_order():
    text = text_of(*nights(5))
    assert "model has fallen: from its first 2 runs to its last 2, the score on rows of 4k-8k moved by -0.600" in text
    assert "The latest run is worse than 2026-12-01" in text
    assert re.findall(r"2026-12-0(\d) (\d\.\d)00", text) == list(
        zip("12345", ["1.0", "0.8", "0.6", "0.4", "0.2"], strict=True)
    )
    assert text.count(" loses ") == 1


def test_models_that_lose_in_the_same_way_share_a_sentence():
    text = text_of(*(make_run({"4k-8k": [1] * n + [0] * 4}, f"lab/{name}") for n, name in enumerate("cba")))
    assert "a, b and c lose the most by returning the needle just after the right one." in text
    assert " loses " not in text


def test_the_scores_by_needle_and_by_kind():
    run = make_run({"4k-8k": [1, 0.5, 0, 0, 1, 1, 1, 1, 0]})
    for result in run.results.values():
        result.kind = "poem" if result.asked_needle < 3 else "email"
    by_needle, by_kind = full_section(findings(run)).details[1:3]
    assert by_needle.header[1:3] == ["1st", "2nd"]
    assert by_needle.cells[0][1:3] == ["0.50 (2)", "0.50 (1)"]
    assert by_kind.header[1:] == ["email", "poem"]
    assert by_kind.cells[0][1:] == ["0.67 (6)", "0.50 (3)"]


@pytest.mark.parametrize(("rows", "marks"), [([1, OVERFLOW], 2), ([1, 0], 0)])
def test_a_mark_comes_with_its_note(rows, marks):
    assert text_of(make_run({"4k-8k": rows})).count(PARTIAL) == marks


@pytest.mark.parametrize(("dataset", "title"), [("openai/mrcr", "Official score"), ("custom", "Score")])
def test_only_the_published_data_has_an_official_score(dataset, title):
    assert full_section(findings(make_run(WHOLE, dataset=dataset))).main_grids[0].title == title


def test_a_context_that_reaches_no_bin_is_below_the_first():
    grids = full_section(findings(make_run({"4k-8k": [0, 0.1], "8k-16k": [0, 0]}))).details
    assert [grid.cells[0][-1] for grid in grids if grid.header[-1] == "Effective context"] == ["below 8k"]


@pytest.mark.parametrize(("protocol", "has_column"), [("openai", False), ("deepmind", True)])
def test_only_a_grade_with_a_strict_reading_has_that_column(protocol, has_column):
    grids = full_section(findings(make_run(WHOLE, protocol=protocol))).details
    assert any("Strict" in grid.header for grid in grids) == has_column


def test_a_caveat_about_the_same_models_is_said_once_however_they_rank():
    runs = [
        make_run({"4k-8k": [1 - rank] * 2}, f"lab/{model}", needles=needles)
        for needles, ranking in ((2, "ab"), (8, "ba"))
        for rank, model in enumerate(ranking)
    ]
    assert text_of(*runs).count("No price is known") == 1


def test_a_terminal_shows_twelve_models_and_every_warning(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    runs = [make_run({bin: [1 - n / 20] for bin in BINS}, f"lab/a-model-with-a-long-name-{n}") for n in range(19)]
    whole = study(*runs, make_run({bin: [OVERFLOW] for bin in BINS}, "lab/last"))
    text = short_report(whole, "table")
    assert len(re.findall(r"(?m)^\d+=? +a-model", text)) == 12
    assert "These are the first 12 of 20 models." in text
    assert max(map(cell_len, text.splitlines())) <= 100
    assert "window of last" in text
    assert len(re.findall(r"\| a-model", short_report(whole, "md"))) == 19


def test_a_month_of_nights_fits_one_screen_with_its_ends(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    month = study(*nights(30))
    text = short_report(month, "table")
    assert len(text.splitlines()) <= 40
    assert re.search(r"(?m)^2026-12-01 .* baseline", text)
    assert re.search(r"(?m)^2026-12-30 .* worse", text)
    assert len(full_section(month.findings[0]).main_grids[0].cells) == 30


@pytest.mark.parametrize("columns", [80, 120])
def test_long_names_are_wrapped_and_no_figure_is_lost(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    runs = [
        make_run({bin: [number / 7, 1] for bin in BINS}, f"openai-api/local/{'long-name-' * 7}{number}", "ラベル" * 4)
        for number in range(3)
    ]
    text = FOR_PEOPLE["table"]([full_section(findings(*runs, baseline="name-0", prices={"": (2, 8)}))])
    assert max(map(cell_len, text.splitlines())) <= columns
    assert all(words in text for words in ("AUC to 256k", "AUC to 1M", "Reasoning", "0.571"))
