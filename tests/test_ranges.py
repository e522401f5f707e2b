"""Any range of lengths."""

import random

import pytest
from helpers import ids, make_row, panel, run, write_rows

from inspect_mrcr import MrcrError, compare_runs, generate_set, mrcr, plan_sweep, report_table, resume_runs

SIZES = [0, 5000, 7000, 9000, 11_000, 13_000, 15_000, 18_000]


@pytest.fixture
def data():
    return write_rows("rows.jsonl", [make_row(n, tokens=size) for n, size in enumerate(SIZES)])


def figures(line=""):
    table = report_table("logs")
    return table[table["line"].str.contains(line)].set_index("figure")


def test_any_ranges_select_exactly_the_rows_within_them(data):
    rng = random.Random(0)
    lengths = {s.id: s.metadata["prompt_tokens"] + s.metadata["answer_tokens"] for s in mrcr(data=data).dataset}
    for _ in range(30):
        spans = [
            (low := rng.randrange(4097, 15_000), low + rng.randrange(3100, 9000)) for _ in range(rng.randint(1, 2))
        ]
        within = {row for row, length in lengths.items() if any(low < length <= high for low, high in spans)}
        assert set(ids(mrcr(data=data, bins=",".join(f"{low}-{high}" for low, high in spans)))) == within


def test_a_bin_that_is_covered_in_part_is_marked_until_the_rest_is_run(data):
    log = run(mrcr(data=data, bins="4k-12k"), "mrcr/random-needle")
    found = figures()
    assert found["partial"][["4k-8k", "8k-16k", "auc_to_16k", "mean_all"]].tolist() == [False, True, True, True]
    assert not found["sampled"].any()
    assert found["score"]["mean_all"] == pytest.approx(panel(log)["mean"])
    assert set(found["ranked_by"]) == {plan_sweep(data=data, bins="4k-12k").figure} == {"auc_to_16k_shared"}

    assert resume_runs("logs", task_args={"bins": "4k-14k"})[0].requests == 1
    assert figures()["partial"]["8k-16k"]
    assert resume_runs("logs", task_args={"bins": "14k-20k"})[0].requests == 2
    assert not figures()["partial"]["8k-16k"]
    assert figures()["rows_scored"]["mean_all"] == len(SIZES)


def test_a_sample_is_drawn_within_the_range_and_a_plan_keeps_it(data):
    assert len(ids(mrcr(data=data, bins="12k-16k", per_bin=2))) == 2
    assert "bins=6k-8k,8k-12k " in plan_sweep(data=data, bins="6k-12k", budget_tokens="1m").command


def test_lines_with_different_length_filters_are_ranked_on_the_rows_that_they_share(data):
    run(mrcr(data=data), "mrcr/random-reply")
    run(mrcr(data=data, max_row_tokens="12k"))
    shared = report_table("logs").query("figure == ranked_by")
    assert shared[["line", "rank", "rows_scored"]].to_numpy().tolist() == [
        ["mrcr/oracle", 1, 5],
        ["mrcr/random-reply", 2, 5],
    ]
    assert figures("reply")["rows_scored"]["auc_to_32k"] == len(SIZES)


def test_only_whole_bins_can_be_generated():
    with pytest.raises(MrcrError, match="ends inside a bin"):
        generate_set("set.parquet", bins="4k-24k")


def test_the_run_and_the_gate_say_that_a_bin_is_covered_in_part(data, warnings):
    run(mrcr(data=data), log_dir="whole")
    run(mrcr(data=data, bins="4k-12k"), log_dir="part")
    assert warnings("only part of 8k-16k") == 1
    assert compare_runs("whole", "part").by_needles[0].bins_in_part == "8k-16k"
