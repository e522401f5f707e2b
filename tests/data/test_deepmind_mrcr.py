"""DeepMind's MRCR v2: its download, its files and its shared transcripts."""

import csv
import hashlib
import os
import shutil
from pathlib import Path

import pytest
from support.rows import band_name, deepmind_row, make_row, task_of, write_rows
from support.running import ids, panel, report_text, run, scores
from support.servers import TOO_LONG, FileServer

from inspect_mrcr import MrcrError, deepmind_mrcr_v2, mrcr, prepare_data, report_table, write_report

TOPS = [8192 << n for n in range(6)]


@pytest.fixture
def bucket(cache, monkeypatch):
    files = {}
    for top in TOPS:
        rows = [deepmind_row(top + n % 2, 1 + n // 2, top - 100) for n in range(4)]
        files[f"/{band_name(top)}"] = Path(write_rows(f"copy/{band_name(top)}", rows)).read_bytes()
    with FileServer(files) as server:
        monkeypatch.setenv("MRCR_DEEPMIND_URL", server.url)
        yield server


def test_only_the_bands_asked_for_are_downloaded_once(bucket):
    task = deepmind_mrcr_v2(2)
    assert bucket.requests == [f"/{band_name(top)}" for top in TOPS[:5]]
    hashes = {path[1:]: hashlib.sha256(bucket.files[path]).hexdigest() for path in bucket.requests}
    assert task.metadata["mrcr"]["files"] == hashes
    one = deepmind_mrcr_v2(2, bins="16k-32k")
    assert len(bucket.requests) == 5
    assert set(ids(one)) < set(ids(task))
    assert ids(deepmind_mrcr_v2(data="copy")) == ids(task)
    shutil.copytree("copy", "downloads/mrcr_v2")  # where DeepMind's own script puts them
    assert prepare_data(data="downloads").sha256 == task.metadata["mrcr"]["sha256"]


def test_a_transfer_that_is_cut_short_is_retried_and_never_kept(bucket, cache):
    bucket.cuts = 4
    with pytest.raises(MrcrError, match=r"Could not download.*data="):
        deepmind_mrcr_v2(2, bins="4k-8k")
    assert [path for path in cache.rglob("*csv*") if path.suffix != ".lock"] == []
    bucket.cuts = 1
    assert len(ids(deepmind_mrcr_v2(2, bins="4k-8k"))) == 4
    assert len(bucket.requests) == 6


def test_a_band_that_is_not_there(bucket):
    with pytest.raises(MrcrError, match="HTTP 404"):
        deepmind_mrcr_v2(4)
    with pytest.raises(MrcrError, match="ends at the bin 4m-8m"):
        deepmind_mrcr_v2(2, bins="8m-16m")


def test_a_prepared_folder_is_the_same_data(bucket):
    prepare_data(task="deepmind_mrcr_v2", needles=2, to="carry")
    assert deepmind_mrcr_v2(data="carry").metadata == deepmind_mrcr_v2(2).metadata


def test_rows_of_one_transcript_stay_together_and_their_interval_is_over_questions(bucket):
    log = run(deepmind_mrcr_v2(2, bins="4k-16k"))
    grouped = [f"{bin}_00{index}" for pair in ((0, 2), (1, 3)) for bin in ("4k-8k", "8k-16k") for index in pair]
    assert [row[8:] for row in ids(deepmind_mrcr_v2(2, bins="4k-16k", chats_ahead=0))] == grouped
    assert [row[8:] for row in log.eval.dataset.sample_ids] == [grouped[place] for place in (0, 2, 4, 1, 6, 3, 5, 7)]
    assert panel(log)["mean"] == 1
    assert panel(log)["right_needle"] == 1
    # Wilson's lower end for a perfect score is n / (n + z²). Two transcripts are too few to show their effect.
    assert report_table("logs").iloc[0][["low", "over_questions"]].tolist() == [
        pytest.approx(4 / (4 + 1.959964**2)),
        True,
    ]
    assert "the intervals may be too narrow" in report_text()


def test_the_panels_error_is_clustered(server):
    server.script = lambda request: rows[int("second poem" in request.question[-200:])]["answer"]
    rows = [deepmind_row(n // 2, 1 + n % 2) for n in range(4)]
    found = panel(run(deepmind_mrcr_v2(data=write_rows("own.csv", rows)), **server.model()))
    assert found["mean"] == 0.5
    assert found["stderr"] == pytest.approx(0.5)  # of two clusters, 1 and 0


def test_the_prompt_is_one_message_and_outcomes_work_on_it(server):
    rows = [deepmind_row(n, 2, words=40_000 if n == 0 else 60) for n in range(4)]
    assert len(rows[0]["queries"]) > 131_072  # the csv module's default limit
    email = rows[2]["queries"].split("Assistant: ")[-2].partition("\n")[0]
    replies = [TOO_LONG, deepmind_row(1, 1)["answer"], rows[2]["answer"][:12] + email, "No."]
    server.script = lambda request: replies[[row["queries"] for row in rows].index(request.question)]
    log = run(deepmind_mrcr_v2(data=write_rows("own.csv", rows), slim_log=True), **server.model("anthropic"))
    assert [s.metadata["outcome"] for s in scores(log)] == [
        "context_overflow",
        "wrong_needle",
        "distractor",
        "missing_prefix",
    ]
    assert scores(log)[1].explanation.startswith("Asked for the 2nd of 2 (turn 2); returned the 1st (turn 0).")
    assert {len(request.messages) for request in server.requests} == {1}
    assert {"cache_control" in str(request.body) for request in server.requests} == {False}
    assert log.samples[0].input == rows[0]["view_ops"]


def test_bins_follow_context_len_and_three_columns_are_enough():
    rows = [
        {name: deepmind_row(n, 1, length)[name] for name in ("queries", "answer", "context_len")}
        for n, length in enumerate((8192, 8193, 8_000_000))
    ]
    assert ids(deepmind_mrcr_v2(data=write_rows("own.csv", rows), bins="all")) == [
        "2needle_4k-8k_000",
        "2needle_8k-16k_001",
        "2needle_4m-8m_002",
    ]


def test_a_row_outside_its_band_counts_in_that_band():
    write_rows(f"set/{band_name(8192)}", [deepmind_row(0, 1, 8300)])
    write_rows(f"set/{band_name(16384)}", [deepmind_row(1, 1, 9000)])
    assert ids(deepmind_mrcr_v2(data="set")) == ["2needle_8k-16k_000_from_4k-8k", "2needle_8k-16k_000"]
    assert ids(deepmind_mrcr_v2(data="set", bins="4k-8k")) == ["2needle_8k-16k_000_from_4k-8k"]
    assert panel(run(deepmind_mrcr_v2(data="set")))["rows_4k-8k"] == 1
    assert report_table("logs").set_index("figure")["score"]["auc_to_16k"] == 1


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_a_file_that_a_spreadsheet_saved_again(delimiter):
    row = deepmind_row()
    with Path("own.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["sep=;"], map(str.title, row), ["  "], row.values()])
    assert panel(run(deepmind_mrcr_v2(data="own.csv")))["mean"] == 1


def test_bad_files():
    path = write_rows("own.csv", [deepmind_row()])
    with pytest.raises(MrcrError, match="go to the task deepmind_mrcr_v2"):
        mrcr(data=path)
    os.truncate(path, 900)
    with pytest.raises(MrcrError, match="cut off"):
        deepmind_mrcr_v2(data=path)
    with pytest.raises(MrcrError, match="no column context_len"):
        deepmind_mrcr_v2(data=write_rows("short.csv", [{"queries": "a", "answer": "b"}]))


def test_the_report_merges_bands_and_keeps_other_data_apart(bucket):
    run(deepmind_mrcr_v2(2, bins="4k-8k"))
    run(deepmind_mrcr_v2(2, bins="8k-16k"))
    run(task_of(1))
    write_rows(f"other/{band_name(8192)}", [deepmind_row(9)])
    run(deepmind_mrcr_v2(data="other"))
    lines = report_table("logs").query("figure == 'mean_all'")
    assert lines[["dataset", "protocol", "rows_scored"]].to_numpy().tolist() == [
        ["custom", "openai", 1],
        ["deepmind/mrcr_v2", "deepmind", 8],
        ["deepmind/mrcr_v2", "deepmind", 1],
    ]
    assert write_report("logs", show_all=True).count("Strict") == 2


def test_cells_that_a_spreadsheet_cut_are_never_run_as_the_published_set():
    cut = [deepmind_row(n) | {"queries": deepmind_row(n)["queries"][:700]} for n in range(2)]
    with pytest.raises(MrcrError, match=r"2 of the 3 rows.*mrcr check"):
        deepmind_mrcr_v2(data=write_rows(f"most/{band_name(8192)}", [*cut, deepmind_row(5)]))
    few = write_rows(f"few/{band_name(8192)}", [cut[0], deepmind_row(5), deepmind_row(6)])
    assert deepmind_mrcr_v2(data=few).metadata["mrcr"]["dataset"] == "custom"


def test_a_files_columns_and_not_its_suffix_say_whose_it_is():
    assert prepare_data(data=write_rows("theirs.parquet", [deepmind_row()])).rows == {"4k-8k": 1}
    assert panel(run(mrcr(data=write_rows("ours.csv", [make_row()]))))["mean"] == 1


def test_the_file_of_all_rows_up_to_128k_is_never_mixed_with_the_bands():
    write_rows("set/mrcr_v2p1_2needle_upto_128K_dynamic_fewshot_text_style_fast.csv", [deepmind_row()])
    write_rows(f"set/{band_name(262_144)}", [deepmind_row(1, 1, 200_000)])
    assert deepmind_mrcr_v2(data="set").metadata["mrcr"]["revision"] == "v2p1-upto_128K"
    assert deepmind_mrcr_v2(data="set", bins="128k-256k").metadata["mrcr"]["revision"] == "v2p1"
    with pytest.raises(MrcrError, match="separate measurements"):
        deepmind_mrcr_v2(data="set", bins="4k-256k")
