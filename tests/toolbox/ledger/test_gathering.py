"""Which logs are one run, and that a part of a run is never taken for the whole."""

import itertools
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
from inspect_ai.log import read_eval_log, write_eval_log
from support.api_bodies import Failure, Reply
from support.processes import Command
from support.rows import file_of, make_row, rows_in_bins, write_rows
from support.running import (
    STORED,
    mrcr_command,
    panel,
    report_text,
    run,
    run_with_row_1_failing,
    standing,
)
from support.scripted_logs import write_log
from support.servers import BAD_LUCK, HANG

from inspect_mrcr import MrcrError, compare_runs, mrcr, report_rows, report_table, resume_runs

SHORT, LONG = "4k-8k", "8k-16k"


def rows_and_means(logs="logs"):
    """Each line's scored rows and mean."""
    return sorted(report_table(logs).query("figure == 'mean_all'")[["rows_scored", "score"]].to_numpy().tolist())


def cut(location, keep):
    Path(location).write_bytes(Path(location).read_bytes()[:keep])


def test_two_nights_that_drew_other_rows_are_two_lines(server):
    data = file_of(30)
    first = run(mrcr(data=data, per_bin=2, seed=1), **server.model())
    server.script = lambda request: "No."
    second = run(mrcr(data=data, per_bin=1, seed=2), **server.model())
    assert set(first.eval.dataset.sample_ids).isdisjoint(second.eval.dataset.sample_ids)
    assert rows_and_means() == [[1, 0], [2, 1]]
    refused = mrcr_command("compare", first.location, "logs")
    assert "--log-dir of its own" in refused.stderr


def test_a_start_that_scored_nothing_is_set_aside_and_not_bought_unless_it_is_named(server):
    data = write_rows("rows.jsonl", rows_in_bins([2, 6]))
    server.script = lambda request: Failure(401, "Wrong key")
    false_start = run(mrcr(data=data), **server.model())
    server.script = lambda request: request.answer if request.size < 9000 else "No."
    small = run(mrcr(data=data, per_bin=1), **server.model())
    assert rows_and_means() == [[2, panel(small)["mean"]]]
    assert f"Set aside {Path(false_start.location).absolute()}" in mrcr_command("report", "logs").stderr

    server.fail_rows()
    assert "Set aside" in mrcr_command("resume", "logs").stderr
    assert server.requests == []
    assert resume_runs(false_start.location)[0].requests == 8
    assert rows_and_means() == [[2, 0.25], [8, 1]]


def test_a_log_of_the_rows_that_another_failed_on_is_a_run_of_its_own(server):
    first = run_with_row_1_failing(server)
    run(mrcr(data="rows.jsonl"), **server.model(), sample_id=[sample.id for sample in first.samples if sample.error])
    assert rows_and_means() == [[1, 1], [2, 1]]


def test_a_trial_of_one_row_is_no_part_of_a_later_run_of_other_bins():
    data = write_rows("rows.jsonl", rows_in_bins([2, 2]))
    run(mrcr(data=data), limit=1)
    run(mrcr(data=data, bins=LONG))
    assert rows_and_means() == [[1, 1], [2, 1]]


def test_a_part_of_a_sweep_that_scored_nothing_is_still_owed(server):
    data = write_rows("rows.jsonl", rows_in_bins([2, 2]))
    server.script = lambda request: BAD_LUCK
    run(mrcr(data=data, bins=LONG), **server.model())
    server.fail_rows()
    run(mrcr(data=data, max_row_tokens="8k"), **server.model())
    assert standing() == [[2, 1, True, True]]


def test_other_lengths_are_joined_unless_another_model_answered(server):
    data = write_rows("rows.jsonl", [make_row(n, tokens=tokens) for n, tokens in enumerate([9000, 9000, 14_000])])
    run(mrcr(data=data, bins="8k-12k"), **server.model())
    run(mrcr(data=data, bins="12k-16k"), **server.model(), log_dir="same")
    assert rows_and_means(["logs", "same"]) == [[3, 1]]
    server.script = lambda request: Reply("No.", model="other")
    run(mrcr(data=data, bins="12k-16k"), **server.model(), log_dir="other")
    assert rows_and_means(["logs", "other"]) == [[1, 0], [2, 1]]


def test_parts_are_joined_alike_in_whatever_order_they_ran():
    parts = {"monday/short": {SHORT: [1]}, "monday/long": {LONG: [1]}, "tuesday/short": {SHORT: [0]}}
    for number, order in enumerate(itertools.permutations(parts)):
        for folder in order:
            write_log(parts[folder], folder=f"apart{number}/{folder}")
            write_log(parts[folder], folder=f"mixed{number}")
        assert rows_and_means(f"apart{number}") == [[1, 0], [2, 1]]
        assert rows_and_means(f"mixed{number}") == [[1, 0], [1, 1], [1, 1]]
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


def test_a_resumes_log_alone_is_partial_and_says_what_is_missing(server):
    """Up to 0.5, a resume's log had only the rows that it added."""
    first, added = sorted((STORED / "chain").iterdir())
    Path("alone").mkdir()
    shutil.copy(added, "alone")
    whole = report_table("alone").query("figure == 'mean_all'").iloc[0]
    assert whole["partial"]
    assert whole["rows_selected"] == 3
    report = report_text("alone")
    assert "1 of its 3 rows are in earlier logs" in report
    assert first.stem.rpartition("_")[2] in report
    assert compare_runs(STORED / "chain", "alone", margin=0.99).verdict == "undecided"

    address = {"model_base_url": f"{server.url}/v1"}
    with pytest.raises(MrcrError, match="paid for twice"):
        resume_runs("alone", **address)
    assert resume_runs("alone", force=True, **address)[0].requests == 2
    assert not report_table("alone").query("figure == 'mean_all'")["partial"].item()


def test_every_whole_sample_of_a_cut_log_is_kept(server):
    location = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([6]))), **server.model()).location
    write_eval_log(read_eval_log(location), location)  # all its samples now come before their summaries
    samples = [member for member in ZipFile(location).infolist() if member.filename.startswith("samples/")]
    cut(location, samples[4].header_offset + 100)
    assert resume_runs("logs", force=True)[0].requests == 2
    assert rows_and_means() == [[6, 1]]
    assert compare_runs("logs", "logs", margin=0.9).verdict == "pass"
