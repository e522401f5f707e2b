"""A side that lacks rows holds the verdict, and one whose server was replaced stays fixed."""

from pathlib import Path

import pytest
from support.rows import file_of, row_of, rows_in_bins, write_rows
from support.running import PLENTY, mrcr_command, run, save_table
from support.scripted_logs import write_log
from support.scripted_runs import OVERFLOW
from support.servers import BAD_LUCK, ModelServer

from inspect_mrcr import MrcrError, compare_runs, mrcr, resume_runs

GOOD, BROKEN = [1] * 6, [0] * 6
SHORT, LONG = "4k-8k", "8k-16k"


def cut(location, keep):
    Path(location).write_bytes(Path(location).read_bytes()[:keep])


@pytest.mark.parametrize("long_rows", [[None] * 6, [1] + [None] * 5])
def test_a_bin_in_which_the_baseline_failed_holds_the_verdict(long_rows):
    write_log({SHORT: GOOD, LONG: long_rows}, folder="old")
    write_log({SHORT: GOOD, LONG: [1, *BROKEN[1:]]}, folder="new")
    save_table("old", "old.csv")
    for baseline in ("old", "old.csv"):
        result = mrcr_command("compare", baseline, "new", "--margin", 0.9)
        assert result.exit_code == 3
        assert LONG in result.stdout.splitlines()[0]
    assert compare_runs("old", "new", margin=0.9).advice[0].command == "mrcr resume old"
    assert compare_runs("old", "new", margin=0.9, figure=SHORT).verdict == "pass"


def test_a_top_up_buys_the_bin_in_which_the_baseline_failed(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([6, 6])))
    server.script = lambda request: BAD_LUCK if request.size > 9000 else request.answer
    run(task, **server.model(), log_dir="old")
    server.script = lambda request: request.answer
    with ModelServer() as broken:
        broken.script = lambda request: "No." if request.size > 9000 else request.answer
        run(task, **broken.model(), log_dir="new")
        assert compare_runs("old", "new", margin=0.5, bin_margin=0, **PLENTY).by_needles[0].rows == 12


def test_a_top_up_that_would_pass_first_buys_what_the_baseline_lacks(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([16, 3])))
    server.script = lambda request: BAD_LUCK if row_of(request) < 2 else request.answer
    run(task, **server.model(), log_dir="old")
    run(task, log_dir="new")
    server.script = lambda request: request.answer
    comparison = compare_runs("old", "new", margin=0.9, figure="mean_all", **PLENTY)
    assert comparison.verdict == "pass"
    assert comparison.by_needles[0].rows == 19


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_damaged_log_of_one_bin_holds_the_verdict(side):
    write_log({SHORT: GOOD}, folder="old")
    write_log({SHORT: GOOD}, folder="new")
    long_logs = {"old": write_log({LONG: GOOD}, folder="old"), "new": write_log({LONG: BROKEN}, folder="new")}
    cut(long_logs[side], 100)
    comparison = compare_runs("old", "new", margin=0.5)
    assert comparison.verdict == "undecided"
    assert long_logs[side] in comparison.gaps[0]


@pytest.mark.parametrize(("old_long", "new_long"), [(GOOD, None), (None, BROKEN), ([OVERFLOW] * 6, BROKEN)])
def test_a_pass_on_fewer_bins_says_on_which(old_long, new_long):
    for folder, long_rows in (("old", old_long), ("new", new_long)):
        write_log({SHORT: GOOD} | ({LONG: long_rows} if long_rows else {}), folder=folder)
    result = mrcr_command("compare", "old", "new", "--margin", 0.5)
    assert result.stdout.startswith("Pass: the candidate is no more than 0.5 worse, judged only on 4k-8k.")


def test_a_top_up_of_the_baseline_alone_is_remembered_for_that_candidate():
    data = file_of(30)
    run(mrcr(data=data, per_bin=2), log_dir="old")
    run(mrcr(data=data), log_dir="new")
    topped_up = compare_runs("old", "new", margin=0.25, top_up=True, budget_tokens=5000)
    assert topped_up.verdict == "undecided"
    assert len(list(Path("new").glob("*.eval"))) == 1
    save_table("old", "old.csv")
    for baseline in ("old", "old.csv"):
        assert compare_runs(baseline, "new", margin=0.25).by_needles == topped_up.by_needles
    run(mrcr(data=data), log_dir="next")
    assert compare_runs("old", "next", margin=0.25).verdict == "pass"


def test_a_baseline_that_cannot_be_written_is_refused_only_if_it_needs_rows():
    data = file_of(12)
    for folder, per_bin in (("whole", None), ("sample", 1), ("new", 1)):
        run(mrcr(data=data, per_bin=per_bin), log_dir=folder)
    for folder in ("whole", "sample"):
        Path(folder, ".mrcr-resume.lock").mkdir()  # unlike a folder's permissions, this stops root too
    assert resume_runs("whole")[0].lacking == 0
    assert compare_runs("whole", "new", margin=0.4, **PLENTY).verdict == "pass"
    with pytest.raises(MrcrError, match="a folder that can be written"):
        compare_runs("sample", "new", margin=0.4, **PLENTY)
