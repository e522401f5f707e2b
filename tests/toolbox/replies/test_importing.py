"""Replies in."""

import json
from pathlib import Path

import openai
import openpyxl
import pyarrow.parquet as pq
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from support.api_bodies import Failure, Reply
from support.processes import python
from support.rows import deepmind_row, make_row, row_of, rows_in_bins, write_rows
from support.running import ids, mrcr_command, run, scores
from support.servers import BAD_LUCK

from inspect_mrcr import (
    MrcrError,
    compare_runs,
    export_rows,
    grade_replies,
    mrcr,
    mrcr_dataset,
    report_rows,
    report_table,
    resume_runs,
)

ROWS = rows_in_bins([3, 1])
IDS = ["2needle_8k-16k_000", "2needle_4k-8k_001", "2needle_4k-8k_002", "2needle_4k-8k_003"]


@pytest.fixture(autouse=True)
def data():
    write_rows("rows.jsonl", ROWS)


def graded(name, replies=None, **options):
    path = name if replies is None else write_rows(name, replies)
    return scores(read_eval_log(grade_replies(path, name="mine", **{"data": "rows.jsonl"} | options).location))


def test_the_dataset_and_both_files_hold_the_tasks_rows_whole():
    options = {"data": "rows.jsonl", "per_bin": 2}
    dataset = mrcr_dataset(**options)
    assert list(dataset["id"]) == ids(mrcr(**options))
    assert bool(dataset.cache_files)
    for row in dataset:
        source = ROWS[row["index"]]
        assert row["messages"] == json.loads(source["prompt"])
        assert row["answer"] == source["answer"]
    assert [export_rows(name, **options) for name in ("out.jsonl", "out.parquet")] == [3, 3]
    written = [json.loads(line) for line in Path("out.jsonl").read_text("utf-8").splitlines()]
    assert written == pq.read_table("out.parquet").to_pylist() == dataset.to_list()
    assert "--force" in mrcr_command("export", "out.jsonl", "--data", "demo").stderr


def test_an_export_answered_elsewhere_reports_the_same_as_a_direct_run(server):
    ways = [
        lambda r: r.answer,
        lambda r: r.prefix + r.needle(1),
        lambda r: f"\n{r.answer}",
        lambda r: Reply(r.answer[:99], "length"),
    ]
    server.script = lambda request: ways[row_of(request)](request)
    run(mrcr(data="rows.jsonl"), **server.model(), log_dir="direct")
    assert mrcr_command("export", "out.jsonl", "--data", "rows.jsonl").exit_code == 0
    client, replies = openai.OpenAI(base_url=f"{server.url}/v1"), []
    for row in map(json.loads, Path("out.jsonl").read_text("utf-8").splitlines()):
        [choice] = client.chat.completions.create(model="m", messages=row["messages"], temperature=0).choices
        replies.append({"id": row["id"], "reply": choice.message.content, "finish_reason": choice.finish_reason})
    assert (
        mrcr_command("grade", write_rows("replies.csv", replies), "--name", "m", "--data", "rows.jsonl").exit_code == 0
    )

    direct, imported = report_table("direct"), report_table("logs")
    same = list(direct.loc[:, "figure":"prompt_cut"])
    assert direct[same].equals(imported[same])
    assert set(imported["line"]) == {"imported/m"}
    assert imported["imported"].all()
    assert compare_runs("direct", "logs").by_needles[0].ties == 4


@pytest.mark.parametrize(
    ("cells", "flags"),
    [
        (lambda n, row: {"ID": f" {IDS[n]}"}, {}),
        (lambda n, row: {"id": 7, "Row": n}, {"index_column": "row"}),
        (lambda n, row: {"random_string_to_prepend": row["random_string_to_prepend"]}, {}),
        (lambda n, row: {"expected": row["answer"][10:]}, {"gold_column": "expected"}),
    ],
)
def test_a_row_is_found_by_its_id_index_hash_or_gold(cells, flags):
    replies = [cells(n, ROWS[n]) | {"said": ROWS[n]["answer"] + " " * n} for n in (2, 0)]
    found = graded("replies.jsonl", replies, reply_column="said", **flags)
    length = len(ROWS[2]["answer"]) - 10
    assert [score.value for score in found] == [1, 2 * length / (2 * length + 2)]


def test_a_row_with_no_whole_reply_is_left_out_and_resume_leaves_the_line_alone():
    replies = [
        {"id": IDS[0], "reply": ROWS[0]["answer"]},
        {"id": IDS[1], "reply": None},
        {"id": IDS[2], "reply": "h", "finish_reason": "abort"},
    ]
    assert [score.value for score in graded("replies.jsonl", replies)] == [1]
    assert report_table("logs").iloc[-1][["score", "rows_selected", "partial"]].tolist() == [1, 4, True]
    assert resume_runs("logs", task_args={"per_bin": 9}) == []
    assert report_rows("logs")["outcome"].tolist() == ["not_run", "error", "not_run", "right_needle"]
    assert len(graded("replies.csv", replies[:2])) == 1


def test_the_header_names_the_import_and_holds_no_reply():
    replies = write_rows("replies.jsonl", [{"id": IDS[0], "reply": "A reply of my own."}])
    header = read_eval_log(grade_replies(replies, name="mine", data="rows.jsonl").location, header_only=True)
    assert header.plan.steps[-1].solver == "inspect_mrcr/imported_replies"
    assert "A reply of my own." not in header.model_dump_json(exclude={"reductions"})  # a score has its answer


def test_epochs():
    replies = [{"id": IDS[0], "epoch": 2, "reply": ""}, *({"id": IDS[n], "reply": ROWS[n]["answer"]} for n in (0, 1))]
    assert [score.value for score in graded("replies.jsonl", replies)] == [1, 0, 1]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"id": "4needle_4k-8k_001"}, "line 2: no row has the id '4needle_4k-8k_001'"),
        ({"id": IDS[1], "answer": "Another text"}, f"line 2: its answer differs from that of {IDS[1]}.*other revision"),
        ({"id": IDS[0]}, "line 2 answers .* and so does .*line 1"),
        ({}, "line 2: it does not say which row"),
        ({"id": IDS[1], "reply": ["a"]}, "line 2: reply is not text"),
    ],
)
def test_what_does_not_match_is_named(reply, message):
    with pytest.raises(MrcrError, match=message):
        graded("replies.jsonl", [{"id": IDS[0], "reply": "x"}, {"reply": "y"} | reply])
    assert not Path("logs").exists()


def test_missing_columns_ambiguous_rows_and_skipping_them():
    with pytest.raises(MrcrError, match=r"--reply-column.*columns are: id, text"):
        graded("replies.csv", [{"id": IDS[0], "text": "x"}])
    rows = [deepmind_row(0, 1), deepmind_row(0, 2), deepmind_row(1)]
    replies = [{"hash": row["answer"][:12], "reply": row["answer"]} for row in rows[1:]]
    with pytest.raises(MrcrError, match="fits several rows"):
        graded("replies.jsonl", replies, data=write_rows("own.csv", rows))
    assert [score.value for score in graded("replies.jsonl", data="own.csv", skip_unmatched=True)] == [1]


def test_a_log_of_another_mrcr_task(server):
    ways = [
        lambda r: Failure(
            400, "No", {"code": "context_length_exceeded", "message": "The maximum context length is 9. However"}
        )
    ]
    ways += [
        lambda r: r.prefix + r.needle(1),
        lambda r: Reply(r.answer[:99], "abort"),
        lambda r: BAD_LUCK,
    ]
    server.script = lambda request: ways[row_of(request)](request)
    samples = [Sample(json.loads(row["prompt"]), target=row["answer"]) for row in ROWS]
    theirs = run(Task(samples), **server.model(), log_dir="theirs", fail_on_error=False)
    assert [score.metadata["outcome"] for score in graded(theirs.location)] == ["context_overflow", "wrong_needle"]


def test_a_flat_row_is_the_whole_chat_with_its_roles_marked():
    export_rows("flat.jsonl", data="rows.jsonl", flat=True)
    written = [json.loads(line) for line in Path("flat.jsonl").read_text("utf-8").splitlines()]
    assert written == mrcr_dataset(data="rows.jsonl", flat=True).to_list()
    *turns, question = json.loads(ROWS[written[0]["index"]]["prompt"])
    assert written[0]["question"] == question["content"]
    assert written[0]["context"] == "\n\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in turns)

    [theirs] = mrcr_dataset(data=write_rows("own.csv", [deepmind_row()]), flat=True)
    assert f"{theirs['context']}\n\nUser: {theirs['question']}\n\nAssistant: " == deepmind_row()["queries"]


@pytest.mark.parametrize("name", ["replies.jsonl", "replies.csv"])
def test_a_column_may_be_a_path(name):
    nested = {"Turns": [{"text": "Hm."}, {"text": ROWS[1]["answer"]}]}
    replies = [{"id": "mine-1", "out": nested if name.endswith("jsonl") else json.dumps(nested), "at": 1}]
    assert [score.value for score in graded(name, replies, reply_column="out.Turns.1.text", index_column="at")] == [1]
    with pytest.raises(MrcrError, match=r"no column out\.turns\.2\.text. Its columns are: id, out, at"):
        graded(name, reply_column="out.turns.2.text")
    with pytest.raises(MrcrError, match=r"mine-1, are your own.*--hash-column.*--gold-column"):
        graded(name, reply_column="out.turns.1.text")


@pytest.mark.parametrize("name", ["replies.jsonl", "replies.csv"])
def test_a_table_keeps_empty_replies_errors_counts_and_times(name):
    blank = dict.fromkeys(("reply", "finish_reason", "error", "input_tokens", "output_tokens", "seconds"))
    replies = [
        {"error": "prompt is too long"},
        {"finish_reason": "length"},
        {"finish_reason": "content_filter"},
        {"reply": f"<think>Hm.</think>\n{ROWS[3]['answer']}", "input_tokens": 700, "output_tokens": 90, "seconds": 2.5},
    ]
    found = graded(name, [{"id": id} | blank | reply for id, reply in zip(IDS, replies, strict=True)])
    assert [score.metadata["outcome"] for score in found] == [
        "context_overflow",
        "output_cut",
        "refused",
        "right_needle",
    ]
    whole = report_table("logs").iloc[-1]
    assert whole[["input_tokens", "output_tokens", "seconds_per_row"]].tolist() == [700, 90, 2.5]


@pytest.mark.parametrize("name", ["a,z", "[bold]x[/red]", "a\x1b[31m\nb", "../x/"])
def test_a_name_is_text(name):
    replies = write_rows("replies.jsonl", [{"id": IDS[0], "reply": "x"}])
    assert mrcr_command("grade", replies, "--name", name, "--data", "rows.jsonl").exit_code == 0
    assert set(report_table("logs")["model"]) == {f"imported/{ascii(name)[1:-1]}"}


@pytest.mark.parametrize("typed", ["4529", "4,529", "4.529", "4 529", "4529.0", "4.529E+03"])
def test_headers_and_counts_as_a_spreadsheet_shows_them(typed):
    [score] = graded("replies.csv", [{"ID": IDS[0], "Reply": "h", "Finish Reason": "length", "Input Tokens": typed}])
    assert score.metadata["outcome"] == "output_cut"
    assert report_table("logs").iloc[-1]["input_tokens"] == 4529


def saved_on_windows(name, replies):
    """With a carriage return before each line end, within a reply too."""
    rows = [[row_id, reply.replace("\n", "\r\n")] for row_id, reply in replies.items()]
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row_id, reply in [["id", "reply"], *rows]:
            book.active.append([row_id, reply.replace("\r", "_x000D_")])  # as Excel writes it
        book.save(name)
        return name
    return write_rows(name, [{"id": row_id, "reply": reply} for row_id, reply in rows])


@pytest.mark.parametrize(
    ("name", "is_exact"), [("a.csv", True), ("a.xlsx", True), ("a.jsonl", False), ("a.parquet", False)]
)
def test_windows_line_ends_are_undone_only_where_saving_may_have_added_them(name, is_exact):
    row = make_row(0, ["One line.\n\nAnd another.\n", "No."])
    write_rows("rows.jsonl", [row])
    [score] = graded(saved_on_windows(name, {"2needle_4k-8k_000": row["answer"]}))
    assert (score.value == 1) == is_exact


def test_windows_line_ends_stay_if_the_right_answer_has_them():
    row = make_row(0, ["One line.\r\nAnd another.", "No."])
    write_rows("rows.jsonl", [row])
    [score] = graded("a.csv", [{"id": "2needle_4k-8k_000", "reply": row["answer"]}])
    assert score.value == 1


def test_a_table_with_a_key_and_a_status_is_not_taken_for_a_batchs_results():
    reply = {"id": IDS[0], "key": "k", "status": "done", "reply": ROWS[0]["answer"]}
    assert [score.value for score in graded("replies.jsonl", [reply])] == [1]


def test_grading_does_not_silence_the_warnings_of_a_later_run():
    replies = write_rows("replies.jsonl", [{"id": IDS[0], "reply": "x"}])
    program = f"""import inspect_mrcr
inspect_mrcr.grade_replies({replies!r}, name="x", data="rows.jsonl")
inspect_mrcr.mrcr(data="demo", bins="4k-6k")"""
    assert "covers" in " ".join(python(program)[1].split())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", "", "not a table"),
        ("a.csv", "id,reply\n", "has no rows"),
        ("a.csv", "reply\nx\n", "no column id"),
        ("a.csv", f"id,reply\n{IDS[0]},\n", "no reply to any"),
        ("a.csv", f"id,reply,epoch\n{IDS[0]},x,0\n", "epoch is not"),
        ("a.csv", f"id,reply,input_tokens\n{IDS[0]},x,many\n", "input_tokens is not"),
        ("a.json", "[{", "not valid JSON"),
        ("a.json", "[{}, 7]", "item 2 is not"),
        ("a.json", "{}", "Inspect log"),
        ("a.jsonl", json.dumps({"id": IDS[0], "reply": {"choices": [7]}}), "a form that we don't know"),
        ("a.jsonl", json.dumps({"id": IDS[0], "reply": {"choices": [{"message": 7}]}}), "not a complete response"),
    ],
)
def test_a_file_that_cannot_be_graded_writes_no_log(name, content, cause):
    Path(name).write_text(content, "utf-8")
    with pytest.raises(MrcrError, match=cause):
        graded(name)
    assert not Path("logs").exists()


def test_replies_outside_the_selection_are_left_out():
    replies = [{"id": id, "reply": row["answer"]} for id, row in zip(IDS, ROWS, strict=True)]
    assert len(graded("replies.jsonl", replies, bins="8k-16k")) == 1
