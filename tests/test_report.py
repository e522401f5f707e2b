"""The report's figures, and what it keeps apart."""

import csv
import io
import json
import math
import shutil
from pathlib import Path

import pytest
from inspect_ai import Task, score
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.scorer import Score
from markdown_it import MarkdownIt
from rich.cells import cell_len
from support.rows import make_row, prose, write_rows
from support.running import STORED, ids, mrcr_command, run, scores
from support.scripted_logs import BINS, OVERFLOW, write_log

from inspect_mrcr import MrcrError, check_data, mrcr, mrcr_scorer, report_rows, report_table, write_report


def figures(line=None, **options):
    table = report_table("logs", **options)
    return (table if line is None else table[table["line"] == line]).set_index("figure")


def lines(*columns, **options):
    return report_table("logs", **options).query("figure == 'mean_all'")[list(columns)].to_numpy().tolist()


def test_the_published_example_of_the_area_under_the_curve():
    means = [0.876, 0.680, 0.704, 0.575, 0.555, 0.571, 0.556, 0.421]
    write_log({bin: [mean] * (4 if bin == "4k-8k" else 2) for bin, mean in zip(BINS, means, strict=True)})
    found = figures()["score"]
    assert round(found["auc_to_128k"], 3) == 0.616
    assert round(found["auc_to_1m"], 3) == 0.532
    assert found["mean_to_128k"] == pytest.approx((means[0] + sum(means[:5])) / 6)
    assert found["mean_all"] == pytest.approx((means[0] + sum(means)) / 9)


def test_wilsons_interval_on_row_means():
    # The textbook intervals for 8 of 10 and for 0 of 20.
    write_log({"4k-8k": [[1, 1]] * 7 + [[1, 0], [0, 1], [0, 0]], "8k-16k": [[0, 0]] * 20})
    found = figures()
    assert found.loc["4k-8k", ["score", "low", "high"]].tolist() == pytest.approx([0.8, 0.4902, 0.9433], abs=5e-5)
    assert found.loc["8k-16k", ["score", "low", "high"]].tolist() == pytest.approx([0, 0, 0.1611], abs=5e-5)
    counts = ["rows_scored", "exact_match", "right_needle", "input_tokens", "output_tokens"]
    assert found.loc["4k-8k", counts].tolist() == [10, 0.8, 16, 2000, 100]


def test_each_metric():
    write_log({"4k-8k": [1, 0.95, 0.25, 0]})
    found = {
        metric: figures(metric=metric)["score"]["4k-8k"] for metric in ("official", "lenient", "exact", "right-needle")
    }
    assert found == pytest.approx({"official": 0.55, "lenient": 0.7375, "exact": 0.25, "right-needle": 0.5})


def test_a_short_window_never_looks_like_a_better_model():
    write_log({bin: [0.6, 0.6] for bin in BINS[:6]}, "lab/long")
    write_log({bin: [0.5, 0.5] for bin in BINS[:6]}, "lab/weaker")
    write_log({bin: [1, 1] for bin in BINS[:4]} | {BINS[4]: [1, OVERFLOW], BINS[5]: [OVERFLOW] * 2}, "lab/short")
    short = figures("lab/short")
    assert short.loc[BINS[4], ["rows_source", "rows_selected", "rows_scored", "partial"]].tolist() == [2, 2, 1, True]
    assert math.isnan(short["score"][BINS[5]])
    assert math.isnan(short["score"]["auc_to_1m"])
    assert short.loc["auc_to_128k", ["score", "partial"]].tolist() == [1, True]
    assert short.loc["mean_all", ["score", "range", "partial"]].tolist() == [1, "4k-128k", True]
    ranks = report_table("logs").drop_duplicates("line")
    assert ranks["line"].tolist() == ["lab/long", "lab/weaker", "lab/short"]
    assert ranks["rank"].fillna(0).tolist() == [1, 2, 0]
    assert set(ranks["ranked_by"]) == {"auc_to_256k"}
    assert "1.00†" in write_report("logs")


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


@pytest.mark.parametrize(
    ("means", "context", "at_least"),
    [
        ([1, 1, 1], 32768, True),
        ([1, 0.9, 0.2], 16384, False),
        ([1, 0.8, 0.9], 32768, True),  # a dip whose interval still reaches the threshold
        ([1, 0.3, 0.9], 8192, False),
        ([1, OVERFLOW], 8192, False),
        ([0.5, 0.5], 0, False),
        ([1, None], 8192, True),  # a bin that failed shows no limit
        ([1, None, 1], 32768, True),
    ],
)
def test_effective_context(means, context, at_least):
    write_log({bin: [mean] * 10 for bin, mean in zip(BINS, means, strict=False)}, "openai/gpt-4.1")
    found = figures().fillna({"effective_context": 0}).iloc[0]
    assert found["effective_context"] == context
    assert found["effective_context_at_least"] == at_least
    assert found["advertised_window"] == 1_047_576
    assert figures(threshold=0.1)["effective_context_at_least"].iloc[0] == (OVERFLOW not in means)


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
    for name, message in (("lab/model", "fits several lines"), ("typo", r"No line is called typo.*\[base\]")):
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
        for folder, value in (("logs/a", 0), ("logs/b", 1))[:: 1 if bin == BINS[0] else -1]:
            write_log({bin: [value]}, folder=folder)
    assert lines("score", "rows_scored") == [[1, 2], [0, 2]]


def test_the_latest_regrade_counts():
    log = read_eval_log(run(mrcr(2, data="demo"), limit=1).location)
    log.samples[0].scores["mrcr_scorer"].value = 0
    write_eval_log(score(log, mrcr_scorer(), action="append"), log.location)
    assert lines("score") == [[1]]


def test_bad_logs_are_skipped_by_name():
    write_log({"4k-8k": [1]})
    Path("logs/broken.eval").write_bytes(b"PK not really")
    foreign = run(Task([Sample("Hello")], name="foreign"))
    later = write_log({"4k-8k": [1]}, format=2)
    result = mrcr_command("report", "logs", "--format", "json")
    assert {row["line"] for row in json.loads(result.stdout)} == {"lab/model"}
    for name in (
        "broken.eval: it can't be read",
        f"{Path(foreign.location).name}: it is not",
        f"{later}: it was written",
    ):
        assert name in result.stderr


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
    assert as_csv[0]["line"] == "'" + name.replace("\n\x1b", r"\n\x1b")
    html = MarkdownIt().enable("table").render(write_report("logs", format="md", show_all=True))
    assert "=cmd|' /C x'!A0 &lt;b&gt;*hi*&lt;/b&gt; [a](http://x) _y_\\n\\x1b[31m" in html
    assert "\x1b" not in write_report("logs")


def test_what_users_stored_with_the_first_release_still_opens():
    stored = STORED
    whole = report_table(stored / "run.eval").iloc[-1]
    assert whole[["dataset", "line", "rows_scored", "right_needle", "wrong_needle"]].tolist() == [
        "demo",
        "mrcr/random-needle [stored]",
        4,
        1,
        3,
    ]
    log = read_eval_log(stored / "run.eval")
    assert whole["score"] == pytest.approx(log.results.scores[0].metrics["mean"].value)
    regraded = score(log, mrcr_scorer(), action="overwrite")
    for new, old in zip(scores(regraded), scores(log), strict=True):
        assert new.value == old.value
        assert new.explanation == old.explanation
        assert new.metadata == old.metadata | {"needle_visible": True}
    assert ids(mrcr(data=stored / "prepared")) == ["2needle_4k-8k_000"]
    assert mrcr(data=stored / "prepared").metadata["mrcr"]["recipe"]["writings"] == "built-in"
    assert check_data(data=stored / "prepared").findings == []


def test_another_scorer_with_a_like_name_changes_nothing():
    log = read_eval_log(write_log({"4k-8k": [0.25]}))
    log.samples[0].scores["mrcr_scorer_mine"] = Score(value=1)
    write_eval_log(log, log.location)
    assert lines("score", "error") == [[0.25, 0]]


def test_a_log_that_was_not_scored_is_named_as_such():
    run(mrcr(2, data="demo"), limit=1, score=False)
    assert "--no-score" in mrcr_command("report", "logs").stderr
    assert lines("rows_scored", "error") == [[0, 0]]


def test_a_thin_sample_of_the_long_bins_does_not_lift_the_mean():
    write_log(
        {"4k-8k": [1] * 20, "8k-16k": [0] * 2, "16k-32k": [0.2, OVERFLOW]}, source_rows=dict.fromkeys(BINS[:3], 20)
    )
    assert figures()["score"]["mean_all"] == pytest.approx((20 + 0 + 10 * 0.2) / 50)
    assert figures(overflow="zero")["score"]["mean_all"] == pytest.approx((20 + 0 + 20 * 0.1) / 60)


def test_a_bin_that_mostly_overflowed_earns_neither_context_nor_rank():
    write_log({"4k-8k": [1] * 5, "8k-16k": [1] + [OVERFLOW] * 4})
    columns = ["effective_context", "effective_context_at_least"]
    assert lines(*columns) == lines(*columns, overflow="zero") == [[8192, False]]
    assert figures(rank_by="auc_to_16k")["rank"].isna().all()
    assert figures(overflow="zero").loc["auc_to_16k", ["score", "partial"]].tolist() == [pytest.approx(0.6), False]


def test_the_report_opens_with_its_finding_and_shows_ties():
    write_log({"4k-8k": [1] * 40 + [0] * 10}, "lab/best")
    write_log({"4k-8k": [1] * 39 + [0] * 11}, "lab/close")
    write_log({"4k-8k": [1] * 10 + [0] * 40}, "lab/weak", found={"outcome": "output_cut"})
    assert lines("rank", "shared_rank") == [[1, 1], [2, 1], [3, 3]]
    title, finding, *rest = write_report("logs", format="md").split("\n\n")
    assert title == "## openai/mrcr (revision fixed), 8 needles, 2026-01-01"
    assert finding.startswith("**best (0.800) and close (0.780) tie for the lead on rows of 4k-8k")
    assert "cut off replies of weak (50 of 50). Start a new run with a higher --max-tokens" in "".join(rest)


@pytest.mark.parametrize("columns", [80, 120])
def test_the_terminal_output_fits_and_loses_no_figure(monkeypatch, columns):
    for number in range(3):
        write_log(
            {bin: [number / 7, 1] for bin in BINS}, f"openai-api/local/{'long-name-' * 7}{number}", label="ラベル" * 4
        )
    monkeypatch.setenv("COLUMNS", str(columns))
    text = mrcr_command("report", "logs", "--baseline", "name-0", "--price", "2,8", "--all").stdout
    assert max(map(cell_len, text.splitlines())) <= columns
    assert all(words in text for words in ("AUC to 256k", "AUC to 1M", "Reasoning", "0.571"))
    assert "Strict" not in text


def test_cost_tokens_time_and_window():
    write_log({"4k-8k": [1, 1]})
    write_log({"4k-8k": [1, 1]}, "together/batched", config={"batch": True})
    options = {"prices": {"": (1e5, 2e5, 1e4)}, "windows": {"lab/model": "32k"}}
    cost = 2 * (70 * 0.1 + 30 * 0.01 + 5 * 0.2)
    found = lines("dollars", "cached_tokens", "reasoning_tokens", "seconds_per_row", **options)
    assert found == [pytest.approx([cost, 60, 4, 4]), pytest.approx([cost / 2, 60, 4, 4])]
    assert figures("lab/model", **options)["window"].iloc[0] == 32768
    assert math.isnan(lines("dollars")[0][0])


def test_published_figures_stand_only_beside_the_same_measurement():
    write_log({"128k-256k": [1, 0]})
    Path("theirs.csv").write_text(
        "Our survey\nModel;Dataset;Revision;Needles;Figure;Score;Publisher\n"
        "Mine;openai/mrcr;fixed;8;128K-256K;41,5%;Us\nOld;openai/mrcr;original;8;128k-256k;0.9;Us\n",
        "utf-8",
    )
    text = " ".join(write_report("logs", format="md", published="theirs.csv", show_all=True).split())
    assert all(words in text for words in ("| GPT-5.5 (xhigh effort) | OpenAI | 0.875 |", "| Mine | Us | 0.415 |"))
    assert "transcribed" in text
    assert "Old" not in text
    assert "Astra" not in text
    assert "Gemini" not in text
    assert "Mine" in write_report("logs", published="theirs.csv")
    assert "GPT" not in write_report("logs", metric="exact", show_all=True)
    assert "GPT" not in write_report(write_log({"128k-256k": [1]}, needles=4), show_all=True)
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
    text = " ".join(write_report("logs").split())
    assert ("near-identical" in text) == are_alike
    assert ("Right-needle share" in text) == are_alike
    assert json.loads(write_report("logs", format="json"))[0]["metric"] == "official"
