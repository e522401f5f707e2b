"""Someone's published table, checked by `mrcr grade`, a report and a comparison."""

import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from support.rows import deepmind_row, make_row, write_rows
from support.running import STORED, mrcr_command, report_text, run, save_table

from inspect_mrcr import MrcrError, check_table, compare_runs, deepmind_mrcr_v2, mrcr, report_table
from inspect_mrcr.toolbox.ledger.samples import gold_of

ROWS, SAMPLE = 40, 8


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A set, and a table of a sample of it."""
    with chdir(folder := tmp_path_factory.mktemp("published")):
        data = write_rows(folder / "set.parquet", [make_row(n, 4, 1 + n % 4) for n in range(ROWS)])
        run(mrcr(data=data, per_bin=SAMPLE, seed=3), "mrcr/random-needle")
        save_table("logs", "theirs.csv", replies=True)
    return folder


@pytest.fixture
def rows(published):
    shutil.copy(published / "set.parquet", ".")
    return pd.read_csv(shutil.copy(published / "theirs.csv", "."), dtype=str)


def graded(rows):
    rows.to_csv("edited.csv", index=False)
    return mrcr_command("grade", "edited.csv")


def first_miss(rows):
    return rows.index[rows["outcome"] == "wrong_needle"][0]


def test_an_honest_table_holds_and_has_its_methods(rows, published):
    result = mrcr_command("grade", "theirs.csv")
    assert result.exit_code == 0
    assert f"All {SAMPLE} scores agree" in result.stdout
    methods = report_text("theirs.csv", show_all=True).partition("Methods:")[2]
    assert methods == report_text(published / "logs", show_all=True).partition("Methods:")[2]
    assert "(seed 3)" in methods
    assert "leaves out" not in report_text("theirs.csv")


@pytest.mark.parametrize("column", ["official", "lenient", "exact", "right_needle", "strict"])
def test_a_score_that_its_reply_does_not_earn_is_named_and_refused(rows, column):
    rows.loc[miss := first_miss(rows), column] = "1"
    result = graded(rows)
    assert result.exit_code == 1
    assert f"{rows['id'][miss]}: its {column.replace('_', '-')} score is 1, but" in result.stdout
    with pytest.raises(MrcrError, match=rows["id"][miss]):
        report_table("edited.csv")
    with pytest.raises(MrcrError, match="replies don't earn"):
        compare_runs("theirs.csv", "edited.csv")


def test_an_answer_that_was_made_to_fit_the_reply_is_found(rows):
    miss = first_miss(rows)
    rows.loc[miss, "answer"] = rows["reply"][miss]
    rows.loc[miss, ["official", "lenient", "exact", "strict"]] = "1"
    assert "answer is not that of your copy" in graded(rows).stdout
    with pytest.raises(MrcrError, match="not the one that it was graded by"):
        report_table("edited.csv")
    rows.loc[miss, "gold"] = gold_of(rows["answer"][miss])
    assert graded(rows).exit_code == 1
    with pytest.raises(MrcrError, match="another answer on each side"):
        compare_runs("theirs.csv", "edited.csv")


def test_only_the_data_shows_a_false_claim_of_the_right_needle(rows):
    miss = first_miss(rows)
    rows.loc[miss, "returned_needle"] = rows["asked_needle"][miss]
    assert "its right-needle score is 1, but its reply earns 0" in graded(rows).stdout


def test_a_row_that_was_taken_out_is_named(rows):
    miss = first_miss(rows)
    assert "It has only 7 of the 8 rows" in graded(rows.drop(miss)).stdout
    result = graded(rows.drop(index=miss, columns="rows_in_line"))
    assert result.exit_code == 1
    assert f"leaves out 1 of the 8 rows of its selection: {rows['id'][miss]}." in result.stdout
    assert "leaves out 1 of the rows" in report_text("edited.csv")
    assert "from a part of the set" in report_text("edited.csv", show_all=True)
    assert "leaves out 1 of the rows" in compare_runs("theirs.csv", "edited.csv").remarks[0]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda rows: rows.assign(seed="4"), "seed and selection don't give"),
        (lambda rows: rows.drop(columns="seed"), "doesn't say how its rows were chosen"),
        (lambda rows: rows.assign(top_up_pool="40"), "no seed gives them"),
        (lambda rows: rows.assign(rows_source="9"), "says that the set has 9 rows"),
        (lambda rows: rows.replace({"outcome": {"wrong_needle": "excluded"}}), "outcome excluded have no score"),
        (lambda rows: pd.concat([rows, rows[:1].assign(epoch="2")]), "some of the 2 epochs"),
        (lambda rows: rows.replace({"id": {rows["id"][0]: "4needle_4k-8k_999"}}), "has no such row"),
        (lambda rows: rows.assign(official=None), "has no official score"),
        (lambda rows: rows.assign(question="Say it."), "question is not that of your copy"),
    ],
)
def test_other_edits_are_found(rows, edit, words):
    result = graded(edit(rows))
    assert result.exit_code == 1
    assert words in result.stdout


def test_a_report_sees_rows_that_are_clearly_not_the_seeds(rows):
    rows.assign(seed="4").to_csv("edited.csv")
    assert "in 4k-8k are not those that its seed draws" in report_text("edited.csv")


def test_what_cannot_be_checked_exits_with_2(rows):
    Path("set.parquet").unlink()
    for arguments, cause in [
        (["theirs.csv"], "Give it with --data"),
        (["theirs.csv", "--data", "demo"], "is not the set"),
        ([STORED / "rows.csv"], "has no replies"),
    ]:
        result = mrcr_command("grade", *arguments)
        assert result.exit_code == 2
        assert cause in result.stderr


def test_deepminds_grade_and_a_selection_by_bin_are_checked_as_they_ran():
    data = write_rows("set.csv", [deepmind_row(n, context_len=5000 * (1 + n % 2)) for n in range(6)])
    run(deepmind_mrcr_v2(data=data, per_bin="4k-8k:1,8k-16k:2"), "mrcr/random-needle")
    [check] = check_table(save_table("logs", replies=True), data=data)
    assert check.scores == 3
    assert check.holds
    rows = pd.read_csv("baseline.csv", dtype=str)
    rows.loc[rows["bin"] == "4k-8k", "outcome"] = "context_overflow"
    rows.to_csv("edited.csv")
    [omission] = check_table("edited.csv", data=data)[0].omissions
    assert "calls too long are much shorter" in omission
