"""`mrcr compare`, the gate."""

import json
import shlex
from pathlib import Path

import pytest
from support.rows import file_of, make_row, prose, write_rows
from support.running import PLENTY, mrcr_command, run, save_table
from support.scripted_logs import write_log
from support.scripted_runs import OVERFLOW

from inspect_mrcr import compare_runs, mrcr, plan_sweep, report_table

BASE = [1] * 9 + [0] * 3
WIDE = ["--margin", 0.25]


def gate(baseline, candidate, *flags, **record):
    write_log(baseline, folder="old")
    write_log(candidate, folder="new", **record)
    result = mrcr_command("compare", "old", "new", *flags)
    return result.exit_code, " ".join(result.output.split())


@pytest.mark.parametrize(
    ("candidate", "status", "verdict"), [(BASE, 0, "Pass"), ([0] * 12, 1, "Fail"), ([None, *BASE[1:]], 3, "Undecided")]
)
def test_each_verdict_has_its_exit_status(candidate, status, verdict):
    found, output = gate({"4k-8k": BASE}, {"4k-8k": candidate}, *WIDE)
    assert found == status
    assert output.startswith(verdict)


def test_a_candidate_that_lacks_rows_is_told_to_resume():
    gate({"4k-8k": BASE}, {"4k-8k": [None, *BASE[1:]]})
    assert compare_runs("old", "new").advice[0].command == "mrcr resume new"


def test_rows_or_bins_that_a_length_filter_dropped_count_as_zero():
    too_long = [f"8needle_8k-16k_{n:03d}" for n in range(12)]
    assert gate({"4k-8k": BASE, "8k-16k": BASE}, {"4k-8k": BASE}, too_long=too_long)[0] == 1


def test_the_figures_of_a_comparison():
    write_log({"4k-8k": [1, 1, 0, 0], "8k-16k": [1, 1, 1, 1], "16k-32k": [1, 1, 1, 0], "32k-64k": [1]}, folder="old")
    write_log({"4k-8k": [1, 1, 1, 0], "8k-16k": [1, 1, 0.995, 1], "16k-32k": [0.2, 0, 1]}, folder="new")
    [found] = json.loads(mrcr_command("compare", "old", "new", "--format", "json").stdout)["by_needles"]
    before, after = (4 * 0.5 + 12 * 1 + 8 * 1) / 24, (4 * 0.75 + 12 * 0.99875 + 8 * 0.4) / 24
    expected = {"figure": "auc_to_32k", "rows": 11, "wins": 1, "losses": 2, "ties": 8, "bins_left_out": "32k-64k"}
    expected |= {"baseline": before, "candidate": after, "difference": after - before, "recovery": 100 * after / before}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert [(row["id"], row["candidate_outcome"]) for row in found["regressions"]] == [
        (f"8needle_16k-32k_00{n}", "wrong_needle") for n in (1, 0)
    ]
    assert compare_runs("old", "new", figure="8K-16K", metric="exact").by_needles[0].difference == -0.25
    assert "Bins where it fell" in mrcr_command("compare", "old", "new", "--format", "md").stdout


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_saved_table_is_as_good_as_its_logs(format):
    gate({"4k-8k": [1, 0.5, OVERFLOW], "8k-16k": [1, 1]}, {"4k-8k": [0.25, 1, 1], "8k-16k": [OVERFLOW, 1]})
    Path(f"rows.{format}").write_text(mrcr_command("report", "old", "--rows", "--format", format).stdout, "utf-8")
    assert compare_runs(f"rows.{format}", "new").by_needles == compare_runs("old", "new").by_needles


def test_the_printed_command_adds_the_rows_that_decide_it():
    data = file_of(12)
    for side in ("old", "new"):
        run(mrcr(data=data, per_bin=3), log_dir=side)
    undecided = compare_runs("old", "new", margin=0.25)
    assert undecided.verdict == "undecided"
    assert mrcr_command(*shlex.split(undecided.advice[0].command)[1:]).exit_code == 0
    assert compare_runs("old", "new", margin=0.25).verdict == "pass"


def test_every_needle_count_must_pass():
    write_log({"4k-8k": BASE}, folder="old", needles=2)
    assert gate({"4k-8k": BASE}, {"4k-8k": BASE}, *WIDE)[0] == 3
    assert mrcr_command("compare", "old", "new", "--needles", 8, *WIDE).exit_code == 0
    write_log({"4k-8k": [0] * 12}, folder="new", needles=2)
    assert [each.verdict for each in compare_runs("old", "new", margin=0.25).by_needles] == ["fail", "pass"]
    assert mrcr_command("compare", "old", "new").exit_code == 1


@pytest.mark.parametrize(
    ("flags", "record", "words"),
    [
        ([], {"revision": "original"}, "differ in revision"),
        ([], {"needles": 4}, "needle counts"),
        (["--figure", "auc_to_128k"], {}, "did not both run"),
        (["--figure", "best"], {}, "not a figure"),
        (["--margin", "3"], {}, "such as 0.03"),
    ],
)
def test_what_cannot_be_compared(flags, record, words):
    status, output = gate({"4k-8k": [1]}, {"4k-8k": [1]}, *flags, **record)
    assert status == 2
    assert words in output


def test_sides_that_cannot_be_read():
    gate({"4k-8k": [1]}, {"4k-8k": [1]})
    write_log({"4k-8k": [1]}, "lab/other", folder="new")
    Path("summary.csv").write_text(mrcr_command("report", "old", "--format", "csv").stdout, "utf-8")
    for side, words in (("new", "several runs"), ("missing", "no file or folder"), ("summary.csv", "--rows")):
        result = mrcr_command("compare", "old", side)
        assert result.exit_code == 2
        assert words in result.stderr


@pytest.mark.parametrize("bins", [["4k-8k"], ["4k-8k", "8k-16k"], ["8k-16k", "16k-32k"]])
def test_plan_report_and_compare_use_one_figure_and_one_test(bins):
    gate(dict.fromkeys(bins, BASE), {bin: [0] * 2 + BASE[2:] for bin in bins}, label="new")
    [compared] = compare_runs("old", "new").by_needles
    table = report_table(["old", "new"], baseline="lab/model").query("label == 'new' and figure == ranked_by")
    assert plan_sweep(data="demo", bins=bins).figure == compared.figure
    assert table["figure"].item() == compared.figure
    assert table["difference_high"].item() == pytest.approx(compared.high)


def test_the_printed_command_keeps_the_users_flags():
    gate({"4k-8k": [1, 0]}, {"4k-8k": [0, 1]})
    advice = compare_runs("old", "new", bin_margin=0.5, metric="exact", force=True).advice[-1]
    assert advice.command.startswith("mrcr compare old new --bin-margin 0.5 --metric exact --force --margin ")


def with_needles_that_differ_in_a_word(**options):
    rows = [make_row(n, [f"{prose(n, 60)} In {days} days." for days in range(4)], 1 + n % 4) for n in range(24)]
    return mrcr(data=write_rows("rows.jsonl", rows), **options)


@pytest.mark.parametrize("are_saved", [False, True])
def test_a_random_needle_never_passes_however_alike_the_needles_are(are_saved):
    run(with_needles_that_differ_in_a_word(), "mrcr/oracle", "old")
    run(with_needles_that_differ_in_a_word(), "mrcr/random-needle", "new")
    sides = [save_table(side, f"{side}.csv") if are_saved else side for side in ("old", "new")]
    failed = mrcr_command("compare", *sides, *WIDE)
    assert failed.exit_code == 1
    assert "(right-needle share) went from 1.000" in failed.stdout
    by_ratio = compare_runs(*sides, margin=0.25, metric="official")
    assert (by_ratio.verdict, by_ratio.by_needles[0].obstacle) == ("undecided", "baseline_guesses")
    assert by_ratio.by_needles[0].guessing > 0.95
    assert compare_runs(sides[0], sides[0], margin=0.25).verdict == "pass"


def test_a_top_up_judges_needles_that_are_alike_by_the_right_needle_share():
    run(with_needles_that_differ_in_a_word(per_bin=1), "mrcr/oracle", "old")
    run(with_needles_that_differ_in_a_word(per_bin=1), "mrcr/random-needle", "new")
    comparison = compare_runs("old", "new", margin=0.25, **PLENTY)
    assert (comparison.verdict, comparison.metric) == ("fail", "right-needle")


@pytest.mark.parametrize(("per_bin", "options"), [(None, {}), (1, PLENTY)])
def test_the_right_needle_without_its_prefix_still_fails(server, per_bin, options):
    server.script = lambda request: request.answer.removeprefix(request.prefix)
    run(with_needles_that_differ_in_a_word(per_bin=per_bin), "mrcr/oracle", "old")
    run(with_needles_that_differ_in_a_word(per_bin=per_bin), **server.model(), log_dir="new")
    comparison = compare_runs("old", "new", margin=0.25, **options)
    assert (comparison.verdict, comparison.metric) == ("fail", "official")
    assert compare_runs("old", "new", margin=0.25, metric="right-needle").verdict == "pass"
