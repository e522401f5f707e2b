"""A saved per-row table stands in for its logs."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from inspect_ai.log import ProvenanceData, invalidate_samples, read_eval_log, read_eval_log_sample, write_eval_log
from pandas.testing import assert_frame_equal
from support.rows import make_row, rows_in_bins, task_of, write_rows
from support.running import STORED, mrcr_command, names_in, run, save_table
from support.scripted_logs import write_log
from support.scripted_runs import OVERFLOW

from inspect_mrcr import MrcrError, compare_runs, mrcr, plan_sweep, report_rows, report_table, resume_runs, write_report
from inspect_mrcr.toolbox.report.columns import FOR_PROGRAMS

SHORT, LONG = "4k-8k", "8k-16k"
ROWS = 10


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
    save_table(stored / "baseline", "rows.csv")
    table = pd.read_csv("rows.csv")
    table = table.astype(dict.fromkeys(table.select_dtypes("int").columns, float))
    table.to_csv("points.csv", index=False)
    table.to_csv("commas.csv", index=False, sep=";", decimal=",")
    Path("floats.json").write_text(json.dumps(table.to_dict("records")), "utf-8")
    expected = compare_runs("rows.csv", stored / "candidate").by_needles
    for path in ("points.csv", "commas.csv", "floats.json"):
        assert compare_runs(path, stored / "candidate").by_needles == expected


def write_night(day, wrong_rows, label="nightly", folder="logs"):
    rows = [float(row >= wrong_rows) for row in range(ROWS)]
    return write_log({"4k-8k": rows}, when=f"2026-12-{day:02d}T03:00", label=label, folder=folder, dataset="custom")


def test_a_row_of_the_table_can_be_opened(server):
    run(task_of(1), **server.model())
    row = report_rows("logs").iloc[0]
    sample = read_eval_log_sample(row["log"], row["id"], int(row["epoch"]))
    assert row["log"].startswith("logs/")
    assert row["length"] == sample.metadata["prompt_tokens"] + sample.metadata["answer_tokens"]
    assert row["date"] == sample.started_at[:10]


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_saved_table_gives_the_report_of_its_logs(format):
    rows = {"4k-8k": [[1, 0.25], [0.95, 1]], "8k-16k": [[1, OVERFLOW], None]}
    write_log(rows, config={"reasoning_effort": "low"}, found={"prompt_cut": True}, label="=x")
    write_log(rows, config={"reasoning_effort": "high"}, found={"used_tools": True}, when="2026-01-02T00:00")
    prices = {"": (2, 8)}
    table = save_table("logs", f"rows.{format}", format=format, prices=prices)
    for options in ({}, {"lengths": "6k"}):
        assert_frame_equal(report_table(table, **options), report_table("logs", prices=prices, **options))
    assert_frame_equal(report_rows(table), report_rows("logs", prices=prices))
    assert "Methods: We ran" in write_report(table, show_all=True)


@pytest.mark.parametrize("name", ["none", "NaN", "@cf/meta/llama", "'=x", "-a\x1b"])
def test_a_name_comes_back_as_it_was(name):
    rows = report_rows(write_log({SHORT: [1]}, f"{name}/m", label=name)).assign(answered_by=f"{name}/m")
    columns = ["model", "label", "answered_by"]
    for format, text_of in FOR_PROGRAMS.items():
        Path(f"rows.{format}").write_text(text_of(rows.to_dict("records")), "utf-8")
        assert_frame_equal(report_rows(f"rows.{format}")[columns], rows[columns])


def test_a_saved_table_keeps_the_mark_of_a_bin_that_was_run_in_part():
    data = write_rows("rows.jsonl", [make_row(n, tokens=size) for n, size in enumerate([9000, 11_000, 15_000])])
    run(mrcr(data=data, bins="8k-12k"), log_dir="part")
    run(mrcr(data=data), "mrcr/random-reply")
    found = report_table([save_table("part"), "logs"]).set_index(["figure", "model"])
    assert found["partial"]["8k-16k", "mrcr/oracle"]
    assert found["rows_scored"]["8k-16k_shared"].tolist() == [2, 2]


def test_a_table_beside_its_own_logs_is_one_line_and_can_be_the_baseline():
    save_table(write_night(1, 2, "original"))
    write_night(2, 3)
    assert names_in(["baseline.csv", "logs"]) == ["nightly", "original"]
    assert set(report_table("logs", baseline="baseline.csv")["baseline"]) == {"lab/model [original]"}


def test_a_table_with_no_dates_is_named_by_its_file():
    run(mrcr(2, data="demo", bins="4k-8k", label="stored"), "mrcr/random-needle")
    assert "stored rows.csv" in names_in([shutil.copy(STORED / "rows.csv", "."), "logs"])


def test_a_saved_table_is_as_good_a_pilot_as_its_logs(server):
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 1, 1]))), **server.model(), max_tokens=900)
    options = {"data": "demo", "prices": {"": "2,8"}}
    assert plan_sweep(pilot=save_table("logs"), **options) == plan_sweep(pilot="logs", **options)


def test_a_saved_table_cannot_be_resumed():
    result = mrcr_command("resume", save_table(write_night(1, 0)))
    assert result.exit_code == 2
    assert "baseline.csv is a saved table" in result.stderr


def test_a_spoilt_detail_is_named_and_a_missing_score_is_refused():
    rows = pd.read_csv(save_table(write_night(1, 2)))
    rows.assign(input_tokens="1,000").to_csv("spoilt.csv", index=False)
    result = mrcr_command("report", "spoilt.csv")
    assert "scores 0.800" in result.stdout
    assert "can't be read in input_tokens" in result.stderr
    rows.drop(columns="official").to_csv("spoilt.csv", index=False)
    assert "has no official score" in mrcr_command("report", "spoilt.csv").stderr


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows.iloc[:0], "has no rows"),
        (lambda rows: pd.concat([rows, rows]), "line 4 repeats"),
        (lambda rows: rows.assign(official=85), "outside 0 to 1"),
        (lambda rows: rows.assign(official="high"), "line 2: .*high"),
        (lambda rows: rows.assign(format=2), "later release"),
    ],
)
def test_a_table_that_would_give_a_wrong_score_is_refused(edit, cause):
    edit(report_rows(write_log({"4k-8k": [1, 0]}))).to_csv("edited.csv", index=False)
    with pytest.raises(MrcrError, match=cause):
        report_table("edited.csv")


@pytest.mark.parametrize("is_answered_again", [False, True])
def test_a_table_costs_what_its_logs_do_with_the_replies_that_were_replaced(server, is_answered_again):
    log = run(task_of(2), **server.model())
    provenance = ProvenanceData(author="test")
    write_eval_log(invalidate_samples(read_eval_log(log.location), "all", provenance))
    server.fail_rows(*[] if is_answered_again else [1])
    resume_runs("logs")
    prices = {"": (1000, 1000)}
    paid = report_table("logs", prices=prices)["dollars"].iloc[-1]
    assert report_table(save_table("logs", prices=prices))["dollars"].iloc[-1] == pytest.approx(paid)
