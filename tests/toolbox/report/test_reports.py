"""The report's columns and formats, from logs."""

import csv
import io
import json
import math
import shutil
from pathlib import Path

import pytest
from inspect_ai import score
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.scorer import Score
from markdown_it import MarkdownIt
from support.api_bodies import Reply
from support.rows import make_row, prose, row_of, task_of, write_rows
from support.running import mrcr_command, report_text, run
from support.scripted_logs import write_log
from support.scripted_runs import BINS, OVERFLOW

from inspect_mrcr import MrcrError, mrcr, mrcr_scorer, report_rows, report_table, write_report


def figures(line=None, **options):
    table = report_table("logs", **options)
    return (table if line is None else table[table["line"] == line]).set_index("figure")


def lines(*columns, **options):
    return report_table("logs", **options).query("figure == 'mean_all'")[list(columns)].to_numpy().tolist()


def test_each_metric():
    write_log({"4k-8k": [1, 0.95, 0.25, 0]})
    found = {
        metric: figures(metric=metric)["score"]["4k-8k"] for metric in ("official", "lenient", "exact", "right-needle")
    }
    assert found == pytest.approx({"official": 0.55, "lenient": 0.7375, "exact": 0.25, "right-needle": 0.5})


def test_partial_sampled_and_unfinished_marks():
    write_log({"4k-8k": [1, 1]}, "lab/cut", found={"prompt_cut": True})
    write_log({"4k-8k": [1, None]}, "lab/stopped", status="cancelled")
    write_log({"4k-8k": [[1, 1], [1]]}, "lab/epoch-lost", status="error")
    run(mrcr(2, data="demo", bins="4k-8k", per_bin=2, label="sample"))
    run(mrcr(2, data="demo", bins="4k-8k", max_row_tokens=6200, label="filter"))
    assert sorted(lines("line", "partial", "sampled", "unfinished")) == [
        ["lab/cut", True, False, False],
        ["lab/epoch-lost", True, False, True],
        ["lab/stopped", True, False, True],
        ["mrcr/oracle [filter]", True, False, False],
        ["mrcr/oracle [sample]", False, True, False],
    ]


def test_the_table_and_the_text_give_one_difference_for_runs_on_mostly_different_rows():
    write_log({"4k-8k": [0] * 4 + [1] * 36}, label="base")
    write_log({"4k-8k": [1] * 20 + [0] * 20}, label="other", first_row=36)
    other = figures("lab/model [other]", baseline="base").loc["4k-8k"]
    # Newcombe's interval for 20 of 40 against 36 of 40.
    expected = [-0.4, -0.560, -0.203, 4]
    found = other[["difference", "difference_low", "difference_high", "rows_paired"]].tolist()
    assert found == pytest.approx(expected, abs=1e-3)
    assert "-0.400 -0.560 to -0.203" in report_text(baseline="base")


def test_paired_differences_use_the_rows_that_both_scored():
    write_log({"4k-8k": [0.1, 0.5, 0.9, 0.3]}, label="base")
    write_log({"4k-8k": [0.1, 0.5, 0.9, 0.3]}, label="same")
    write_log({"4k-8k": [0.2, 0.6, 1.0, OVERFLOW]}, label="better")
    columns = ["difference", "difference_low", "difference_high", "rows_paired"]
    assert figures("lab/model [same]", baseline="base").loc["mean_all", columns].tolist() == pytest.approx(
        [0, -0.462, 0.462, 4], abs=1e-3
    )
    better = figures("lab/model [better]", baseline="lab/model [base]")
    assert better.loc["4k-8k", ["difference", "rows_paired"]].tolist() == pytest.approx([0.1, 3])
    assert "+0.100" in write_report("logs", baseline="BAS")
    for name, message in (("lab/model", "fits several runs"), ("typo", r"No run is called typo.*\[base\]")):
        with pytest.raises(MrcrError, match=message):
            report_table("logs", baseline=name)


def test_what_is_not_comparable_gets_its_own_table():
    for record in ({}, {"needles": 4}, {"revision": "original"}, {"protocol": "helm"}, {"dataset": "demo"}):
        write_log({"4k-8k": [1]}, **record)
    assert lines("line", "rank") == [["lab/model", 1]] * 5
    text = write_report("logs")
    assert text.count("model scores 1.000") == 5
    assert "openai/mrcr (revision original), 8 needles" in text


def test_lines_are_named_by_what_differs_and_only_disjoint_parts_merge():
    write_log({"4k-8k": [1]}, config={"max_connections": 3})
    part = write_log({"8k-16k": [1]})
    shutil.copy(part, "logs/copy.eval")
    write_log({"4k-8k": [0]}, folder="logs/again", when="2026-01-02T00:00")
    write_log({"4k-8k": [0]}, config={"reasoning_effort": "high"})
    write_log({"4k-8k": [0]}, "lab/other", config={"temperature": 1})
    assert sorted(lines("line", "rows_scored")) == [
        ["lab/model (reasoning_effort=high)", 1],
        ["lab/model 2026-01-01", 2],
        ["lab/model 2026-01-02", 1],
        ["lab/other (temperature=1.0)", 1],
    ]


def test_parts_join_the_run_in_their_own_folder():
    for bin in BINS[:2]:
        for folder, value in (("logs/a", 0), ("logs/b", 1))[:: 1 if bin == "4k-8k" else -1]:
            write_log({bin: [value]}, folder=folder)
    assert lines("score", "rows_scored") == [[1, 2], [0, 2]]


def test_the_latest_regrade_counts():
    log = read_eval_log(run(mrcr(2, data="demo"), limit=1).location)
    log.samples[0].scores["mrcr_scorer"].value = 0
    write_eval_log(score(log, mrcr_scorer(), action="append"), log.location)
    assert lines("score") == [[1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "No MRCR logs in ."),
        (["missing"], "no file or folder at missing"),
        ([".", "--metric", "best"], "official, lenient"),
        ([".", "--threshold", "85"], "such as 0.85"),
        (["--html", "a.eval", "b.eval"], "ends in .html"),
    ],
)
def test_bad_requests(arguments, message):
    result = mrcr_command("report", *arguments)
    assert result.exit_code == 1
    assert message in result.stderr


def test_formats_hold_the_same_unrounded_rows_and_names_stay_text():
    name = "=cmd|' /C x'!A0 <b>*hi*</b> [a](http://x) _y_\n\x1b[31m"
    write_log({"4k-8k": [1 / 3, 1 / 7]}, name)
    frame = report_table("logs")
    as_json = json.loads(write_report("logs", format="json"))
    as_csv = list(csv.DictReader(io.StringIO(write_report("logs", format="csv"))))
    assert list(as_json[0]) == list(as_csv[0]) == list(frame.columns)
    assert as_json[0]["score"] == float(as_csv[0]["score"]) == frame["score"][0] == (1 / 3 + 1 / 7) / 2
    assert as_json[1]["score"] is None
    assert as_csv[1]["score"] == ""
    assert as_csv[0]["rank"] == "1"
    assert as_json[0]["line"] == name
    assert as_csv[0]["line"] == "'" + name.replace("\x1b", r"\x1b")
    html = MarkdownIt().enable("table").render(write_report("logs", format="md", show_all=True))
    assert "=cmd|' /C x'!A0 &lt;b&gt;*hi*&lt;/b&gt; [a](http://x) _y_\\n\\x1b[31m" in html
    assert "\x1b" not in write_report("logs")


def test_the_full_report_heads_its_columns_with_the_manuals_words():
    write_log({"4k-8k": [1, 0]})
    html = MarkdownIt().enable("table").render(write_report("logs", format="md", show_all=True))
    assert "<th>Figure</th>" in html


def test_another_scorer_with_a_like_name_changes_nothing():
    log = read_eval_log(write_log({"4k-8k": [0.25]}))
    log.samples[0].scores["mrcr_scorer_mine"] = Score(value=1)
    write_eval_log(log, log.location)
    assert lines("score", "error") == [[0.25, 0]]


def test_cost_tokens_time_and_window():
    write_log({"4k-8k": [1, 1]})
    write_log({"4k-8k": [1, 1]}, "together/discounted", config={"batch": True})
    options = {"prices": {"": (1e5, 2e5, 1e4)}, "windows": {"lab/model": "32k"}}
    cost = 2 * (70 * 0.1 + 30 * 0.01 + 5 * 0.2)
    found = lines("dollars", "cached_tokens", "reasoning_tokens", "seconds_per_row", **options)
    assert found == [pytest.approx([cost, 60, 4, 4]), pytest.approx([cost / 2, 60, 4, 4])]
    assert figures("lab/model", **options)["window"].iloc[0] == 32768
    assert math.isnan(lines("dollars")[0][0])


def test_a_users_file_of_published_figures_stands_beside_the_run():
    write_log({"128k-256k": [1, 0]})
    Path("theirs.csv").write_text(
        "Our survey\nModel;Dataset;Revision;Needles;Figure;Score;Publisher\n"
        "Mine;openai/mrcr;fixed;8;128K-256K;41,5%;Us\n",
        "utf-8",
    )
    text = report_text(format="md", published="theirs.csv", show_all=True)
    assert "| GPT-5.5 (xhigh effort) | OpenAI | 0.875 |" in text
    assert "| Mine | Us | 0.415 |" in text
    assert "Mine Us 0.415" in report_text(published="theirs.csv")
    Path("theirs.csv").write_text("model,dataset,needles,figure,score,publisher\nM,d,8,4k-8k,41.5,Us\n", "utf-8")
    with pytest.raises(MrcrError, match=r"line 2: score.*from 0 to 1"):
        write_report("logs", published="theirs.csv")


def test_the_per_row_table():
    write_log({"4k-8k": [[1, 0.25], None], "8k-16k": [[OVERFLOW]]}, too_long=["8needle_16k-32k_000"])
    rows = report_rows("logs")
    outcomes = ["right_needle", "wrong_needle", "not_run", "not_run", "context_overflow", "not_run", "too_long"]
    assert rows["outcome"].tolist() == outcomes
    assert rows["official"].tolist()[:2] == [1, 0.25]
    printed = list(csv.DictReader(io.StringIO(mrcr_command("report", "logs", "--rows").stdout)))
    assert [row["outcome"] for row in printed] == outcomes
    assert list(printed[0]) == list(rows.columns)


@pytest.mark.parametrize("are_alike", [False, True])
def test_near_identical_needles_make_the_right_needle_share_the_headline(are_alike):
    needles = [f"{prose(0 if are_alike else days, 30)} Notice takes {days} days." for days in (10, 30)]
    run(mrcr(data=write_rows("rows.jsonl", [make_row(0, needles)])))
    text = report_text()
    assert ("near-identical" in text) == are_alike
    assert ("Right-needle share" in text) == are_alike
    assert json.loads(write_report("logs", format="json"))[0]["metric"] == "official"


def test_a_logs_epochs_usage_and_outcomes_reach_the_columns():
    write_log({"4k-8k": [[1, 1], [1, 0]], "8k-16k": [[OVERFLOW] * 2]})
    counts = ["rows_scored", "exact_match", "right_needle", "context_overflow", "input_tokens", "output_tokens"]
    assert lines(*counts) == [[2, 0.75, 3, 2, 600, 30]]
    assert lines("range", "partial", "effective_context_at_least") == [["4k-8k", True, False]]
    assert lines("score", overflow="zero") == [[0.5]]
    assert lines("effective_context", threshold=0.7) == [[8192]]


def test_the_right_needle_counts_whatever_else_is_wrong_with_the_reply(server):
    replies = [
        lambda r: r.needle(),
        lambda r: Reply(r.answer[:200], stop="length"),
        lambda r: r.needle(1),
        lambda r: "Hello.",
    ]
    server.script = lambda request: replies[row_of(request)](request)
    run(task_of(4), **server.model())
    rows = report_rows("logs")
    assert rows["right_needle"].tolist() == [1, 1, 0, 0]
    assert rows["official"][0] == 0
    assert "0.250 by returning the other needle" in report_text(metric="right-needle")
    rows.assign(right_needle=0).to_csv("from-release-0.4.csv")
    assert report_rows("from-release-0.4.csv")["right_needle"].tolist() == [1, 1, 0, 0]
