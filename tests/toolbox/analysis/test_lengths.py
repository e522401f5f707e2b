"""Scores within any range of lengths."""

import random
from pathlib import Path

import pytest
from support.rows import make_row, write_rows
from support.running import ids, mrcr_command, panel, run
from support.scripted_logs import write_log
from support.scripted_runs import OVERFLOW

from inspect_mrcr import (
    MrcrError,
    compare_runs,
    generate_set,
    mrcr,
    plan_sweep,
    report_table,
    resume_runs,
    write_report,
)

SIZES = [0, 5000, 7000, 9000, 11_000, 13_000, 15_000, 18_000]


@pytest.fixture
def eight_lengths():
    return write_rows("rows.jsonl", [make_row(n, tokens=size) for n, size in enumerate(SIZES)])


def figures_of(line="", **options):
    table = report_table("logs", **options)
    return table[table["line"].str.contains(line)].set_index("figure")


def test_any_ranges_select_exactly_the_rows_within_them(eight_lengths):
    rng = random.Random(0)
    lengths = {
        s.id: s.metadata["prompt_tokens"] + s.metadata["answer_tokens"] for s in mrcr(data=eight_lengths).dataset
    }
    for _ in range(30):
        spans = [
            (low := rng.randrange(4097, 15_000), low + rng.randrange(3100, 9000)) for _ in range(rng.randint(1, 2))
        ]
        within = {row for row, length in lengths.items() if any(low < length <= high for low, high in spans)}
        assert set(ids(mrcr(data=eight_lengths, bins=",".join(f"{low}-{high}" for low, high in spans)))) == within


def test_a_bin_that_is_covered_in_part_is_marked_until_the_rest_is_run(eight_lengths):
    log = run(mrcr(data=eight_lengths, bins="4k-12k"), "mrcr/random-needle")
    found = figures_of()
    assert found["partial"][["4k-8k", "8k-16k", "auc_to_16k", "mean_all"]].tolist() == [False, True, True, True]
    assert not found["sampled"].any()
    assert found["score"]["mean_all"] == pytest.approx(panel(log)["mean"])
    assert set(found["ranked_by"]) == {plan_sweep(data=eight_lengths, bins="4k-12k").figure} == {"auc_to_16k_shared"}

    assert resume_runs("logs", task_args={"bins": "4k-14k"})[0].requests == 1
    assert figures_of()["partial"]["8k-16k"]
    assert resume_runs("logs", task_args={"bins": "14k-20k"})[0].requests == 2
    assert not figures_of()["partial"]["8k-16k"]
    assert figures_of()["rows_scored"]["mean_all"] == len(SIZES)


def test_a_sample_is_drawn_within_the_range_and_a_plan_keeps_it(eight_lengths):
    assert len(ids(mrcr(data=eight_lengths, bins="12k-16k", per_bin=2))) == 2
    assert "bins=6k-8k,8k-12k " in plan_sweep(data=eight_lengths, bins="6k-12k", budget_tokens="1m").command


def test_lines_with_different_length_filters_are_ranked_on_the_rows_that_they_share(eight_lengths):
    run(mrcr(data=eight_lengths), "mrcr/random-reply")
    run(mrcr(data=eight_lengths, max_row_tokens="12k"))
    shared = report_table("logs").query("figure == ranked_by")
    assert shared[["line", "rank", "rows_scored"]].to_numpy().tolist() == [
        ["mrcr/oracle", 1, 5],
        ["mrcr/random-reply", 2, 5],
    ]
    assert figures_of("reply")["rows_scored"]["auc_to_32k"] == len(SIZES)


def test_only_whole_bins_can_be_generated():
    with pytest.raises(MrcrError, match="ends inside a bin"):
        generate_set("set.parquet", bins="4k-24k")


def test_the_run_and_the_gate_say_that_a_bin_is_covered_in_part(eight_lengths, warnings):
    run(mrcr(data=eight_lengths), log_dir="whole")
    assert warnings == []
    run(mrcr(data=eight_lengths, bins="4k-12k"), log_dir="part")
    [warning] = warnings
    assert "8k-16k" in warning
    assert compare_runs("whole", "part").by_needles[0].bins_in_part == "8k-16k"


def test_several_ranges_in_one_bin_say_how_they_are_sampled(eight_lengths, warnings):
    mrcr(data=eight_lengths, bins="4k-8k,8k-16k", per_bin=3)
    mrcr(data=eight_lengths, bins="8k-12k,12k-16k", per_bin=3)
    [warning] = warnings
    assert "one sample of 3 rows" in warning
    assert "--lengths 8k,12k,16k" in warning
    assert (
        "(2 in 8k-12k, 2 in 12k-16k)"
        in mrcr_command("plan", "--data", eight_lengths, "--bins", "8k-12k,12k-16k").stderr
    )


def test_lengths_show_a_cliff_and_leave_the_official_figures_alone():
    write_log({"16k-32k": [1] * 4, "32k-64k": [1] * 6 + [0] * 10})  # the last right row has 44k tokens
    official, cut = figures_of(), figures_of(lengths="32k,40k,48k,56k,64k")
    ranges = ["32k-40k", "40k-48k", "48k-56k", "56k-64k"]
    assert cut.drop(index=ranges).equals(official)
    assert cut["score"][ranges].tolist() == [1, 0.5, 0, 0]
    assert cut["rows_scored"][ranges].tolist() == [4] * 4
    text = write_report("logs", lengths="32k-40k,40k-48k", figures="charts")
    assert "model 1.00 (4) 0.50 (4) 0.00 (8)" in " ".join(text.split())
    assert "Model & 32k & 44k & 64k & AUC" in write_report("logs", lengths=[45_056], format="latex")
    for chart in ("overview", "*score-by-length", "*outcomes"):
        assert "48k<" in next(Path("charts").glob(f"{chart}.svg")).read_text("utf-8")


def test_a_range_is_marked_if_it_may_lack_rows():
    write_log({"32k-64k": [1, 1, 1, OVERFLOW]}, "lab/overflowed")
    assert figures_of(lengths="48k")["partial"][["32k-48k", "48k-64k"]].tolist() == [False, True]
    alone = write_log({"32k-64k": [1, 1, 1, None]}, "lab/stopped")
    assert figures_of("stopped", lengths="48k")["partial"][["32k-48k", "48k-64k"]].tolist() == [False, True]
    assert report_table(alone, lengths="48k")["partial"].tolist()[-2:] == [True, True]


@pytest.mark.parametrize("lengths", ["32,40k", "32,000", "wide", ",", ",".join(f"{n}k" for n in range(1, 60))])
def test_bad_lengths(lengths):
    with pytest.raises(MrcrError, match="such as 32k,40k,48k"):
        report_table("logs", lengths=lengths)


def test_lengths_that_cut_nothing_say_so():
    write_log({"4k-8k": [1]})
    assert "cut no bin that has rows" in mrcr_command("report", "logs", "--lengths", "32k,40k").stderr
