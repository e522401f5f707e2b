"""A row's texts leave its log only when asked for, and come back from a table as they were."""

import csv
import io
import random
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from inspect_ai.log import edit_score, read_eval_log, write_eval_log
from inspect_ai.scorer import ScoreEdit
from pandas.testing import assert_frame_equal
from support.rows import make_row, row_of, task_of, write_rows
from support.running import STORED, mrcr_command, own_task, run, save_table

from inspect_mrcr import MrcrError, mrcr, mrcr_samples, report_rows, write_report
from inspect_mrcr.toolbox.ledger.cells import as_cell, from_cell

TEXTS = ["kind", "question", "prefix", "answer", "reply", "explanation"]
AWKWARD = [
    "", "None", "007", "March 3", "=1+1", " \n@SUM(A1)", "'=quoted", "- a\r\n- b\r", "a\x00b\x1b[2J\\x1b\u2028",
    'h000000009 "so", he said;\n\n  👩‍🚀 é \\n  \n',
]  # fmt: skip


def test_every_reply_survives_a_table_and_stays_text(server):
    server.script = lambda request: AWKWARD[row_of(request)]
    run(task_of(len(AWKWARD)), **server.model("openai"))
    rows = report_rows("logs", replies=True)
    assert rows["reply"].tolist() == AWKWARD
    assert rows["answer"].tolist() == [make_row(n)["answer"] for n in range(len(AWKWARD))]
    assert rows["question"][0].startswith("Prepend h000000000 to the 1st")
    assert set(rows["kind"]) == {"poem"}

    text = mrcr_command("report", "logs", "--replies").stdout
    Path("unix.csv").write_bytes(text.encode())
    Path("windows.csv").write_bytes(text.replace("\n", "\r\n").encode())
    for table in ("unix.csv", "windows.csv", save_table("logs", "rows.json", format="json", replies=True)):
        assert_frame_equal(report_rows(table, replies=True)[TEXTS], rows[TEXTS])
    cells = [row["reply"] for row in csv.DictReader(io.StringIO(text))]
    assert [cell[0] for cell in cells[1:-1]] == ["'"] * 8
    assert cells[-1] == AWKWARD[-1]


def test_any_text_comes_back_from_its_cell():
    rng = random.Random(0)
    pieces = ["'", "=", "-", " ", "\\", "x1b", "u2028", "x5c", "\r", "\n", "\x1b", "\ud800", "\ufeff", "7", "word"]
    for _ in range(3000):
        text, column = "".join(rng.choices(pieces, k=rng.randint(0, 6))), rng.choice(["reply", "label"])
        cell = as_cell(text, column)
        assert from_cell(cell.replace("\n", rng.choice(["\n", "\r\n"])), column) == text
        assert not re.search("^\\s*[=-]|[\r\x1b\ud800]", cell)


def test_without_the_flag_no_text_of_a_row_leaves_the_log():
    row = {
        name: str(cell).replace("poem about", "merger with ACME about") for name, cell in make_row(needles=4).items()
    }
    run(mrcr(data=write_rows("rows.jsonl", [row])), "mrcr/random-reply")
    private = ["ACME", "h000000000", row["answer"][10:40]]
    for source in ("logs", save_table("logs", replies=True)):
        shared = write_report(source, rows=True) + write_report(source, show_all=True, html="report.html")
        shared += Path("report.html").read_text("utf-8")
        assert [text for text in private if text in shared] == []
    assert "merger with ACME" in write_report("logs", show_all=True, replies=True)


def test_a_task_of_ones_own_gives_its_question_and_not_its_chat():
    run(own_task(mrcr_samples(data=write_rows("rows.jsonl", [make_row()]))))
    [row] = report_rows("logs", replies=True).to_dict("records")
    assert re.fullmatch(r"Prepend h000000000 .* response\.", row["question"])
    assert row["kind"] == "poem"


@pytest.mark.parametrize("name", ["run.eval", "aborted.eval", "imported", "chain"])
def test_a_stored_log_can_be_published(name):
    table = save_table(STORED / name, replies=True)
    columns = ["id", "official", "lenient", "exact", "right_needle"]
    assert_frame_equal(report_rows(table)[columns], report_rows(STORED / name)[columns])


def test_an_edited_score_is_named_before_it_is_published():
    log = read_eval_log(shutil.copy(STORED / "run.eval", "run.eval"))
    edit_score(log, log.samples[0].id, "mrcr_scorer", ScoreEdit(value=0.5), epoch=1)
    write_eval_log(log, "run.eval")
    assert f"1, starting with {log.samples[0].id}" in mrcr_command("report", "run.eval", "--replies").stderr


def test_replies_are_not_made_up_for_a_table_that_lacks_them():
    with pytest.raises(MrcrError, match="saved without its replies"):
        report_rows(STORED / "rows.csv", replies=True)
    pd.read_csv(save_table(STORED / "run.eval", replies=True)).drop(columns="answer").to_csv("less.csv")
    with pytest.raises(MrcrError, match="has no answer"):
        report_rows("less.csv")
