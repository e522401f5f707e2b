"""Which logs belong together, and that a part of a run is never taken for the whole."""

import itertools
import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
from inspect_ai.log import read_eval_log, write_eval_log
from support.api_bodies import Failure, Reply
from support.processes import Command
from support.rows import make_row, row_of, rows_in_bins, write_rows
from support.running import STORED, mrcr_command, run
from support.scripted_logs import OVERFLOW, write_log
from support.servers import HANG, ModelServer

from inspect_mrcr import MrcrError, compare_runs, mrcr, report_rows, report_table, resume_runs, write_report

GOOD, BROKEN = [1] * 60, [0] * 60
SHORT, LONG = "4k-8k", "8k-16k"
PLENTY = {"top_up": True, "budget_tokens": "1m"}


def lines(logs="logs"):
    """Each line's scored rows and mean."""
    return sorted(report_table(logs).query("figure == 'mean_all'")[["rows_scored", "score"]].to_numpy().tolist())


def save(logs, path):
    Path(path).write_text(write_report(logs, rows=True), "utf-8")


def cut(location, keep):
    Path(location).write_bytes(Path(location).read_bytes()[:keep])


def test_two_nights_that_drew_other_rows_are_two_lines(server):
    data = write_rows("rows.jsonl", [make_row(n) for n in range(30)])
    first = run(mrcr(data=data, per_bin=2, seed=1), **server.model())
    server.script = lambda request: "No."
    second = run(mrcr(data=data, per_bin=1, seed=2), **server.model())
    assert set(first.eval.dataset.sample_ids).isdisjoint(second.eval.dataset.sample_ids)
    assert lines() == [[1, 0], [2, 1]]
    refused = mrcr_command("compare", first.location, "logs")
    assert "--log-dir of its own" in refused.stderr


def test_failed_rows_and_other_lengths_are_joined_unless_another_model_answered(server):
    data = write_rows("rows.jsonl", [make_row(n, tokens=tokens) for n, tokens in enumerate([9000, 9000, 14_000])])
    server.script = lambda request: Failure(400, "Bad luck") if request.prefix.endswith("1") else request.answer
    first = run(mrcr(data=data, bins="8k-12k"), **server.model())
    server.script = lambda request: request.answer
    run(
        mrcr(data=data, bins="8k-12k"),
        **server.model(),
        sample_id=[sample.id for sample in first.samples if sample.error],
    )
    run(mrcr(data=data, bins="12k-16k"), **server.model(), log_dir="same")
    assert lines(["logs", "same"]) == [[3, 1]]
    server.script = lambda request: Reply("No.", model="other")
    run(mrcr(data=data, bins="12k-16k"), **server.model(), log_dir="other")
    assert lines(["logs", "other"]) == [[1, 0], [2, 1]]


def test_parts_are_joined_alike_in_whatever_order_they_ran():
    parts = {"monday/short": {SHORT: [1]}, "monday/long": {LONG: [1]}, "tuesday/short": {SHORT: [0]}}
    for number, order in enumerate(itertools.permutations(parts)):
        for folder in order:
            write_log(parts[folder], folder=f"apart{number}/{folder}")
            write_log(parts[folder], folder=f"mixed{number}")
        assert lines(f"apart{number}") == [[1, 0], [2, 1]]
        assert lines(f"mixed{number}") == [[1, 0], [1, 1], [1, 1]]
    assert "folder of their own" in mrcr_command("report", "mixed0").stderr


def test_tonights_false_start_does_not_take_last_nights_scores():
    write_log({SHORT: [1, 1]})
    write_log({SHORT: [None, None]}, status="error")
    assert report_rows("logs")["line"].nunique() == 2


def test_a_false_start_that_was_killed_before_it_logged_its_address_is_not_bought_again(server, monkeypatch):
    monkeypatch.setenv("LOCAL_BASE_URL", f"{server.url}/v1")
    data = write_rows("rows.jsonl", rows_in_bins([2]))
    server.script = lambda request: HANG
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", "-T", f"data={data}", "--model", "openai-api/local/m")
    process.wait_until(lambda: server.requests)
    process.stop()
    server.script = lambda request: request.answer
    run(mrcr(data=data), "openai-api/local/m")
    assert [line.requests for line in resume_runs("logs")] == [0]
    assert set(report_table("logs")["address"]) == {f"{server.url}/v1"}


def test_a_run_that_is_alive_on_another_machine_is_not_bought(server, monkeypatch):
    server.script = lambda request: HANG
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", "-T", "data=demo", "--limit", 1, *server.flags())
    process.wait_until(lambda: server.requests)
    shutil.copytree("logs", "mounted")
    process.stop()
    monkeypatch.setenv("MRCR_CACHE_DIR", str(Path("other").absolute()))
    server.script, server.requests = lambda request: request.answer, []
    for _ in range(2):
        with pytest.raises(MrcrError, match="--force"):
            resume_runs("mounted")
    assert server.requests == []
    assert resume_runs("mounted", force=True)[0].lacking == 0
    assert resume_runs("mounted", epochs=2)[0].requests == 1


def test_a_resumes_log_alone_is_partial_and_says_what_is_missing(server):
    server.script = lambda request: Failure(400, "Bad luck") if request.prefix.endswith("1") else "No."
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 2])))
    first = run(task, **server.model())
    server.script = lambda request: request.answer
    Path("alone").mkdir()
    shutil.copy(resume_runs("logs")[0].log, "alone")
    whole = report_table("alone").query("figure == 'mean_all'").iloc[0]
    assert whole["partial"]
    assert whole["rows_selected"] == 4
    report = " ".join(write_report("alone").split())
    assert "3 of its 4 rows are in earlier logs" in report
    assert first.eval.task_id in report
    run(task, log_dir="old")
    assert compare_runs("old", "alone", margin=0.99).verdict == "undecided"

    with pytest.raises(MrcrError, match="paid for twice"):
        resume_runs("alone")
    assert resume_runs("alone", force=True)[0].requests == 3
    assert not report_table("alone").query("figure == 'mean_all'")["partial"].item()


def test_an_earlier_releases_top_up_log_alone_is_partial_too():
    stored = STORED / "top-up"
    Path("alone").mkdir()
    shutil.copy(next((stored / "candidate").glob("*_mrcr_*.eval")), "alone")
    assert report_table("alone").query("figure == 'mean_all'")["partial"].item()
    assert compare_runs(stored / "baseline", "alone").gaps
    assert resume_runs("alone", force=True)[0].requests == 1
    assert compare_runs(stored / "baseline", "alone").gaps == []


@pytest.mark.parametrize("long_rows", [[None] * 60, [1] + [None] * 59])
def test_a_bin_in_which_the_baseline_failed_holds_the_verdict(long_rows):
    write_log({SHORT: GOOD, LONG: long_rows}, folder="old")
    write_log({SHORT: GOOD, LONG: [1, *BROKEN[1:]]}, folder="new")
    save("old", "old.csv")
    for baseline in ("old", "old.csv"):
        result = mrcr_command("compare", baseline, "new", "--margin", 0.9)
        assert result.exit_code == 3
        assert LONG in result.stdout.splitlines()[0]
    assert compare_runs("old", "new", margin=0.9).advice[0].command == "mrcr resume old"
    assert compare_runs("old", "new", margin=0.9, figure=SHORT).verdict == "pass"


def test_a_top_up_buys_the_bin_in_which_the_baseline_failed(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([6, 6])))
    server.script = lambda request: Failure(400, "Bad luck") if request.size > 9000 else request.answer
    run(task, **server.model(), log_dir="old")
    server.script = lambda request: request.answer
    with ModelServer() as broken:
        broken.script = lambda request: "No." if request.size > 9000 else request.answer
        run(task, **broken.model(), log_dir="new")
        assert compare_runs("old", "new", margin=0.5, bin_margin=0, **PLENTY).by_needles[0].rows == 12


def test_a_top_up_that_would_pass_first_buys_what_the_baseline_lacks(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([16, 3])))
    server.script = lambda request: Failure(400, "Bad luck") if row_of(request) < 2 else request.answer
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
    comparison = compare_runs("old", "new", margin=0.1)
    assert comparison.verdict == "undecided"
    assert long_logs[side] in comparison.gaps[0]


@pytest.mark.parametrize(("old_long", "new_long"), [(GOOD, None), (None, BROKEN), ([OVERFLOW] * 60, BROKEN)])
def test_a_pass_on_fewer_bins_says_on_which(old_long, new_long):
    for folder, long_rows in (("old", old_long), ("new", new_long)):
        write_log({SHORT: GOOD} | ({LONG: long_rows} if long_rows else {}), folder=folder)
    result = mrcr_command("compare", "old", "new", "--margin", 0.1)
    assert result.stdout.startswith("Pass: the candidate is no more than 0.1 worse, judged only on 4k-8k.")


def test_a_table_that_is_cut_at_any_lines_end_is_refused():
    for needles in (2, 8):
        write_log({SHORT: [1, 1], LONG: [1, 1]}, needles=needles)
    table = write_report("logs", rows=True).splitlines(keepends=True)
    for kept in range(2, len(table)):
        Path("cut.csv").write_text("".join(table[:kept]), "utf-8")
        with pytest.raises(MrcrError, match=f"only {kept - 1} of the 8 rows"):
            compare_runs("cut.csv", "logs")
    report_rows("logs").query("bin == @SHORT").drop(columns="rows_in_line").to_csv("chosen.csv")
    assert compare_runs("chosen.csv", "logs").by_needles[0].rows == 2


def test_a_row_whose_dataset_was_retyped_is_not_lost_from_its_run():
    write_log({SHORT: [1, 1, 0]})
    Path("edited.csv").write_text(write_report("logs", rows=True).replace("openai/mrcr", "OpenAI/MRCR", 1), "utf-8")
    with pytest.raises(MrcrError, match="only 1 of the 3 rows"):
        write_report("edited.csv")


def test_a_table_whose_whole_numbers_were_saved_as_decimals_is_the_same_table():
    stored = STORED / "top-up"
    save(stored / "baseline", "rows.csv")
    table = pd.read_csv("rows.csv")
    table = table.astype(dict.fromkeys(table.select_dtypes("int").columns, float))
    table.to_csv("points.csv", index=False)
    table.to_csv("commas.csv", index=False, sep=";", decimal=",")
    Path("floats.json").write_text(json.dumps(table.to_dict("records")), "utf-8")
    expected = compare_runs("rows.csv", stored / "candidate").by_needles
    for path in ("points.csv", "commas.csv", "floats.json"):
        assert compare_runs(path, stored / "candidate").by_needles == expected


def test_a_top_up_of_the_baseline_alone_is_remembered_for_that_candidate():
    data = write_rows("rows.jsonl", [make_row(n) for n in range(30)])
    run(mrcr(data=data, per_bin=2), log_dir="old")
    run(mrcr(data=data), log_dir="new")
    topped_up = compare_runs("old", "new", margin=0.25, top_up=True, budget_tokens=5000)
    assert topped_up.verdict == "undecided"
    assert len(list(Path("new").glob("*.eval"))) == 1
    save("old", "old.csv")
    for baseline in ("old", "old.csv"):
        assert compare_runs(baseline, "new", margin=0.25).by_needles == topped_up.by_needles
    run(mrcr(data=data, per_bin=12), log_dir="next")
    assert compare_runs("old", "next", margin=0.25).verdict == "pass"


def test_every_whole_sample_of_a_cut_log_is_kept(server):
    location = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([6]))), **server.model()).location
    write_eval_log(read_eval_log(location), location)  # all its samples now come before their summaries
    samples = [member for member in ZipFile(location).infolist() if member.filename.startswith("samples/")]
    cut(location, samples[4].header_offset + 100)
    assert resume_runs("logs", force=True)[0].requests == 2
    assert lines() == [[6, 1]]
    assert compare_runs("logs", "logs", margin=0.9).verdict == "pass"


def test_a_baseline_that_cannot_be_written_is_refused_only_if_it_needs_rows():
    data = write_rows("rows.jsonl", [make_row(n) for n in range(12)])
    for folder, per_bin in (("whole", None), ("sample", 1), ("new", 1)):
        run(mrcr(data=data, per_bin=per_bin), log_dir=folder)
    for folder in ("whole", "sample"):
        Path(folder, ".mrcr-resume.lock").mkdir()  # unlike a folder's permissions, this stops root too
    assert resume_runs("whole")[0].lacking == 0
    assert compare_runs("whole", "new", margin=0.4, **PLENTY).verdict == "pass"
    with pytest.raises(MrcrError, match="can't be written"):
        compare_runs("sample", "new", margin=0.4, **PLENTY)
