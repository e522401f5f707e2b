"""Runs of one line, night after night, and the saved tables that they are compared with."""

import random
import re
from pathlib import Path

import pandas as pd
import pytest
from inspect_ai.log import read_eval_log_sample
from pandas.testing import assert_frame_equal
from support.rows import make_row, write_rows
from support.running import STORED, mrcr_command, run
from support.scripted_logs import BINS, OVERFLOW, write_log

from inspect_mrcr import MrcrError, compare_runs, mrcr, plan_sweep, report_rows, report_table, write_report

ROWS = 200


def said(logs="logs", **options):
    return " ".join(write_report(logs, **options).split())


def save(logs, path="baseline.csv", **options):
    Path(path).write_text(write_report(logs, rows=True, **options), "utf-8")
    return path


def names(logs="logs", column="short_name"):
    return sorted(set(report_table(logs)[column]))


def write_night(day, wrong_rows, label="nightly", folder="logs"):
    rows = [float(row >= wrong_rows) for row in range(ROWS)]
    return write_log({BINS[0]: rows}, when=f"2026-12-{day:02d}T03:00", label=label, folder=folder, dataset="custom")


def test_repeated_runs_are_named_by_date_with_the_time_only_where_needed():
    for when in ("2026-12-27T03:00", "2026-12-28T03:00", "2026-12-28T15:30"):
        write_log({BINS[0]: [1]}, when=when)
    assert names() == ["2026-12-27", "2026-12-28 03:00", "2026-12-28 15:30"]
    assert names(column="line")[0] == "lab/model 2026-12-27"
    for typed in ("2026-12-27", "lab/model run 1", "run 1"):
        assert set(report_table("logs", baseline=typed)["baseline"]) == {"lab/model 2026-12-27"}


def test_a_nights_needle_counts_share_its_date_even_across_midnight():
    for day in (27, 28):
        write_log({BINS[0]: [1]}, when=f"2026-12-{day}T23:50", needles=2)
        write_log({BINS[0]: [1]}, when=f"2026-12-{day + 1}T00:20", needles=8)
    assert names() == ["2026-12-27", "2026-12-28"]


def test_a_slide_that_passes_the_gate_each_night_is_plain_to_see():
    baseline = save(write_night(1, 40, "original", "old"))
    nights = [write_night(20 + night, 40 + 2 * night) for night in range(6)]
    assert {compare_runs(baseline, night, margin=0.09).verdict for night in nights} == {"pass"}
    text = said([baseline, "logs"], html="report.html")
    assert "nightly has fallen: from its first 2 runs to its last 2, the score on rows of 4k-8k moved by -0.040" in text
    assert "The latest run is worse than original, at -0.050" in text
    found = re.findall(r"(2026-12-\d\d) 0\.\d+ (\S+) \S+ to \S+ (?:can't tell|worse) ?(-*)", text)
    assert found == [(f"2026-12-{20 + n}", f"{0 - n / 100:+.3f}", "-" * 2 * n) for n in range(6)]
    assert 'data-chart="over-time"' in Path("report.html").read_text("utf-8").partition("<details>")[0]


def test_noise_alone_is_no_trend_and_a_month_fits_one_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    rng = random.Random(0)
    for day in range(1, 31):
        write_log({BINS[0]: [float(rng.random() < 0.8) for _ in range(20)]}, when=f"2026-12-{day:02d}T03:00")
    text = write_report("logs")
    assert len(text.splitlines()) <= 40
    assert "model shows no sure trend" in text
    assert re.search(r"(?m)^2026-12-01 .* baseline", text)
    assert re.search(r"(?m)^2026-12-30 .* to ", text)
    assert len(re.findall(r"(?m)^2026-12-\d\d .*(can't tell|worse|better)", write_report("logs", show_all=True))) == 29


def test_labels_that_differ_only_in_a_date_are_one_line_over_time():
    for day in (1, 2, 3):
        write_night(day, 20 * day, label=f"candidate-202612{day:02d}-031500")
    assert "candidate has fallen" in said()


def test_two_runs_are_only_compared():
    write_night(1, 40)
    write_night(2, 80)
    assert "nightly 2026-12-01 is the best" in said()


def test_a_row_of_the_table_can_be_opened(server):
    run(mrcr(data="demo", bins="4k-8k"), **server.model())
    row = report_rows("logs").iloc[0]
    sample = read_eval_log_sample(row["log"], row["id"], int(row["epoch"]))
    assert row["log"].startswith("logs/")
    assert row["length"] == sample.metadata["prompt_tokens"] + sample.metadata["answer_tokens"]
    assert row["date"] == sample.started_at[:10]


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_saved_table_gives_the_report_of_its_logs(format):
    rows = {BINS[0]: [[1, 0.25], [0.95, 1]], BINS[1]: [[1, OVERFLOW], None]}
    write_log(rows, config={"reasoning_effort": "low"}, found={"prompt_cut": True}, label="=x")
    write_log(rows, config={"reasoning_effort": "high"}, found={"used_tools": True}, when="2026-01-02T00:00")
    prices = {"": (2, 8)}
    table = save("logs", f"rows.{format}", format=format, prices=prices)
    only_in_logs = ["sha256", "selection"]
    for options in ({}, {"lengths": "6k"}):
        from_logs = report_table("logs", prices=prices, **options).drop(columns=only_in_logs)
        assert_frame_equal(report_table(table, **options).drop(columns=only_in_logs), from_logs)
    assert_frame_equal(report_rows(table), report_rows("logs", prices=prices))
    assert "Methods: We ran" in write_report(table, show_all=True)


def test_a_saved_table_keeps_the_mark_of_a_bin_that_was_run_in_part():
    data = write_rows("rows.jsonl", [make_row(n, tokens=size) for n, size in enumerate([9000, 11_000, 15_000])])
    run(mrcr(data=data, bins="8k-12k"), log_dir="part")
    run(mrcr(data=data), "mrcr/random-reply")
    found = report_table([save("part"), "logs"]).set_index(["figure", "model"])
    assert found["partial"]["8k-16k", "mrcr/oracle"]
    assert found["rows_scored"]["8k-16k_shared"].tolist() == [2, 2]


def test_a_table_beside_its_own_logs_is_one_line_and_can_be_the_baseline():
    save(write_night(1, 40, "original"))
    write_night(2, 50)
    assert names(["baseline.csv", "logs"]) == ["nightly", "original"]
    assert set(report_table("logs", baseline="baseline.csv")["baseline"]) == {"lab/model [original]"}


def test_tables_from_earlier_releases_can_be_reported_on():
    assert names([STORED / "rows.csv", STORED / "run.eval"]) == ["stored"]
    assert report_table(STORED / "rows.csv")["score"].equals(report_table(STORED / "run.eval")["score"])
    for table in ("rows.csv", "top-up-rows.csv", "resumed-rows.json", "nights-rows.csv"):
        assert r"\label" in write_report(STORED / table, format="latex")
        assert "Points lost" in write_report([STORED / table, STORED / "run.eval"], show_all=True)
    with pytest.raises(MrcrError, match="has no lengths"):
        report_table(STORED / "rows.csv", lengths="6k")
    with pytest.raises(MrcrError, match="has no settings or lengths"):
        plan_sweep(data="demo", pilot=STORED / "rows.csv")


def test_a_table_with_no_dates_is_named_by_its_file():
    run(mrcr(2, data="demo", bins="4k-8k", label="stored"), "mrcr/random-needle")
    assert f"stored {STORED / 'rows.csv'}" in names([STORED / "rows.csv", "logs"])


def test_a_saved_table_is_as_good_a_pilot_as_its_logs(server):
    run(mrcr(data="demo"), **server.model(), max_tokens=900)
    options = {"data": "demo", "prices": {"": "2,8"}}
    assert plan_sweep(pilot=save("logs"), **options) == plan_sweep(pilot="logs", **options)


def test_a_saved_table_cannot_be_resumed():
    result = mrcr_command("resume", save(write_night(1, 0)))
    assert result.exit_code == 2
    assert "baseline.csv is a saved table" in result.stderr


def test_a_spoilt_detail_is_named_and_a_missing_score_is_refused():
    rows = pd.read_csv(save(write_night(1, 40)))
    rows.assign(input_tokens="1,000").to_csv("spoilt.csv", index=False)
    result = mrcr_command("report", "spoilt.csv")
    assert "scores 0.800" in result.stdout
    assert "can't be read in input_tokens" in result.stderr
    rows.drop(columns="official").to_csv("spoilt.csv", index=False)
    assert "has no official score" in mrcr_command("report", "spoilt.csv").stderr
