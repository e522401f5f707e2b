"""Request files out, the providers' result files in, and the same results as a live run."""

import json
import random
import re
import shlex
from dataclasses import replace
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai
from pandas.testing import assert_frame_equal
from support import api_bodies
from support.api_bodies import Failure, Reply
from support.rows import make_row, row_of, write_rows
from support.running import ids, mrcr_command, run
from support.servers import BAD_LUCK, Raw

from inspect_mrcr import MrcrError, export_rows, grade_replies, mrcr, report_rows
from inspect_mrcr.toolbox.replies.batch_files import BATCH_FORMATS

ROWS = [make_row(n) for n in range(8)]
WAYS = [
    lambda r: Reply(r.answer),
    lambda r: Reply(r.prefix + r.needle(1)),
    lambda r: Reply(f"<think>Hm.</think>\n\n{r.answer}"),
    lambda r: Reply(r.answer[:99], "length"),
    lambda r: Reply("", "length", reasoning_tokens=50),
    lambda r: Reply("", "content_filter"),
    lambda r: Failure(400, "prompt is too long: 9001 tokens > 8192 maximum"),
    lambda r: BAD_LUCK,
]
COMPARED = ["id", "outcome", "official", "lenient", "returned_needle", "input_tokens", "output_tokens"]


@pytest.fixture(autouse=True)
def data():
    write_rows("rows.jsonl", ROWS)


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def imported(*paths, **options):
    grade_replies(paths, name="mine", data="rows.jsonl", **options)
    return report_rows("logs")


def through_openai(server, path):
    client = openai.OpenAI(base_url=f"{server.url}/v1")
    file = client.files.create(file=Path(path), purpose="batch")
    batch = client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h")
    return client.files.content(client.batches.retrieve(batch.id).output_file_id).content


def through_anthropic(server, path):
    batches = anthropic.Anthropic(base_url=server.url).messages.batches
    return "\n".join(
        line.to_json(indent=None) for line in batches.results(batches.create(requests=lines_of(path)).id)
    ).encode()


def through_gemini(server, path):
    client = genai.Client(http_options={"base_url": server.url})
    file = client.files.upload(file=path, config={"mime_type": "application/jsonl"})
    batch = client.batches.create(model="gemini-2.5-pro", src=file.name)
    return client.files.download(file=client.batches.get(name=batch.name).dest.file_name)


@pytest.mark.parametrize(
    ("api", "client", "submit"),
    [
        ("openai", "openai", through_openai),
        ("anthropic", "anthropic", through_anthropic),
        ("gemini", "google", through_gemini),
    ],
)
def test_a_round_trip_equals_the_live_run(server, api, client, submit):
    server.script = lambda request: WAYS[row_of(request)](request)
    model = server.model(client)
    run(mrcr(data="rows.jsonl"), **model, log_dir="live", max_retries=0, max_tokens=999)
    live, server.requests = {request.prefix: request.messages for request in server.requests}, []

    flags = ["--data", "rows.jsonl", "--for", f"{api}-batch", "--model", model["model"]]
    assert mrcr_command("export", "requests.jsonl", *flags).exit_code == 0
    Path("results.jsonl").write_bytes(submit(server, "requests.jsonl"))

    assert {request.prefix: request.messages for request in server.requests} == live
    rows = imported("results.jsonl")
    assert_frame_equal(rows[COMPARED], report_rows("live")[COMPARED])
    assert rows["seconds"].isna().all()


def test_any_chat_completion_gets_the_result_that_it_gets_live(server):
    rng = random.Random(0)
    write_rows("rows.jsonl", rows := [make_row(n) for n in range(24)])
    bodies = []
    for row in rows:
        text = rng.choice(
            [row["answer"], row["answer"][:99], f"<think>x</think> {row['answer']}", "<think>x", "", None]
        )
        stop = rng.choice(["stop", "stop", "length", "length", "content_filter", "abort", "eos", "RECITATION", None])
        extra = rng.choice([{}, {}, {"reasoning_content": "Hm."}, {"refusal": "No."}])
        reply = Reply(text, stop, 999, output_tokens=rng.choice([0, 50]), reports_usage=rng.random() < 0.8, extra=extra)
        bodies.append(api_bodies.chat_completion(reply))
    server.script = lambda request: Raw(bodies[row_of(request)])
    run(task := mrcr(data="rows.jsonl"), **server.model(), log_dir="live", max_retries=0)

    lines = [
        {"custom_id": id, "response": {"status_code": 200, "body": body}}
        for id, body in zip(ids(task), bodies, strict=True)
    ]
    found, live = imported(write_rows("results.jsonl", lines)), report_rows("live")
    assert live["outcome"].nunique() >= 6
    assert found["outcome"].tolist() == live["outcome"].tolist()
    assert found["official"].equals(live["official"])


def right(row):
    return Reply(row["answer"], prompt_tokens=999)


def question_of(row):
    return {"contents": [{"role": "user", "parts": [{"text": json.loads(row["prompt"])[-1]["content"]}]}]}


def doc_of(row):
    return {"doc_id": 7, "doc": row, "target": row["answer"]}


def rollout(row):
    usage = {"prompt_tokens": 999, "completion_tokens": 50, "total_tokens": 1049}
    return {
        "responses_create_params": {},
        "response": api_bodies.openai_response(right(row)) | {"usage": usage},
        "expected_answer": row["answer"],
        "random_string_to_prepend": row["random_string_to_prepend"],
    }


OTHERS = {
    "responses": lambda id, row: api_bodies.openai_batch_line(id, right(row), {"input": []}),
    "early vllm": lambda id, row: {"custom_id": id, "response": api_bodies.chat_completion(right(row)), "error": None},
    "completions": lambda id, row: {
        "custom_id": id,
        "response": {"choices": [{"text": row["answer"], "finish_reason": "stop"}]},
    },
    "vertex": lambda id, row: {
        "status": "",
        "request": question_of(row),
        "response": api_bodies.gemini_response(right(row)) | {"new": 1},
    },
    "claude on vertex": lambda id, row: {
        "custom_id": id,
        "response": api_bodies.anthropic_message(right(row)),
        "status": "",
    },
    "bedrock": lambda id, row: {
        "recordId": id,
        "modelInput": {},
        "modelOutput": api_bodies.anthropic_message(right(row)),
    },
    "converse": lambda id, row: {
        "recordId": id,
        "modelInput": {},
        "modelOutput": api_bodies.converse_response(right(row)),
    },
    "commentary": lambda id, row: api_bodies.openai_batch_line(
        id, replace(right(row), commentary="Let me look."), {"input": []}
    ),
    "lm-eval": lambda id, row: (
        doc_of(row) | {"resps": [[row["answer"]]], "filtered_resps": ["Not this."], "filter": "none"}
    ),
    "nemo gym": lambda id, row: rollout(row),
    "own": lambda id, row: {"id": id, "response": api_bodies.chat_completion(right(row))},
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_files_of_the_kind_need_no_flag(kind):
    line = OTHERS[kind]("2needle_4k-8k_001", ROWS[1])
    assert imported(write_rows("results.jsonl", [line]))["outcome"].tolist()[:3] == [
        "not_run",
        "right_needle",
        "not_run",
    ]


def test_bedrocks_results_under_their_own_name_equal_the_live_run(server):
    ways = [WAYS[n] for n in (0, 1, 3, 4, 5)]
    write_rows("rows.jsonl", ROWS[: len(ways)])
    replies = {}
    server.script = lambda request: replies.setdefault(row_of(request), ways[row_of(request)](request))
    run(task := mrcr(data="rows.jsonl"), **server.model("bedrock"), log_dir="live", max_tokens=999)
    lines = [
        {"recordId": id, "modelInput": {}, "modelOutput": api_bodies.converse_response(replies[n])}
        for n, id in enumerate(ids(task))
    ]
    assert_frame_equal(imported(write_rows("in.jsonl.out", lines))[COMPARED], report_rows("live")[COMPARED])


UNKNOWN_FORMS = {
    "llama": lambda text: {"recordId": "ID", "modelInput": {}, "modelOutput": {"generation": text}},
    "titan": lambda text: {"recordId": "ID", "modelInput": {}, "modelOutput": {"results": [{"outputText": text}]}},
    "bare text": lambda text: {"custom_id": "ID", "response": {"status_code": 200, "body": text}},
    "with a status": lambda text: {
        "custom_id": "ID",
        "response": {"status_code": 200, "body": {"said": text}},
        "status": "done",
    },
    "other choices": lambda text: {
        "custom_id": "ID",
        "response": {"status_code": 200, "body": {"choices": [{"a": text}]}},
    },
    "own": lambda text: {"id": "ID", "response": {"Final Words": text, "role": "assistant"}},
}


@pytest.mark.parametrize("kind", UNKNOWN_FORMS)
def test_a_response_in_an_unknown_form_is_refused_with_the_flag_that_reads_it(kind):
    line = json.dumps(UNKNOWN_FORMS[kind](ROWS[0]["answer"])).replace('"ID"', '"2needle_4k-8k_000"')
    Path("results.jsonl").write_text(line, "utf-8")
    command = ["grade", "results.jsonl", "--name", "mine", "--data", "rows.jsonl"]
    refused = mrcr_command(*command)
    assert refused.exit_code == 2
    assert not Path("logs").exists()
    cure = shlex.split(refused.stderr.partition("add: ")[2])
    assert mrcr_command(*command, *cure).exit_code == 0
    assert report_rows("logs")["official"].dropna().tolist() == [1]


@pytest.mark.parametrize("body", [{}, {"error": {"message": "Oops"}}])
def test_a_200_with_nothing_or_an_error_in_it_is_a_failed_row(body):
    answered = api_bodies.openai_batch_line("2needle_4k-8k_000", right(ROWS[0]), {})
    failed = {"custom_id": "2needle_4k-8k_001", "response": {"status_code": 200, "body": body}}
    assert imported(write_rows("a.jsonl", [answered, failed]))["outcome"].tolist()[:2] == ["right_needle", "error"]


def test_repeated_rollouts_are_epochs():
    rows = imported(write_rows("rollouts.jsonl", [rollout(ROWS[0]) | {"_ng_rollout_index": n} for n in (0, 1)]))
    assert rows.query("official == 1")[["epoch", "input_tokens"]].to_numpy().tolist() == [[1, 999], [2, 999]]


@pytest.mark.parametrize(("name", "encoding"), [("a.json", "utf-8"), ("a.JSON", "utf-16"), ("a.jsonl", "utf-8-sig")])
def test_a_json_array(name, encoding):
    replies = [{"id": "2needle_4k-8k_000", "reply": ROWS[0]["answer"]}, {"id": "2needle_4k-8k_001", "reply": "None"}]
    Path(name).write_text("\n" + json.dumps(replies, indent=2), encoding)
    assert imported(name)["outcome"].tolist()[:3] == ["right_needle", "missing_prefix", "not_run"]


def own_ids(first):
    lines = [api_bodies.openai_batch_line(f"row-{n}", right(row), {}) for n, row in enumerate(ROWS[:3], first)]
    return write_rows("results.jsonl", lines)


def test_the_cure_for_ids_of_the_users_own():
    command = ["grade", own_ids(first=0), "--name", "mine", "--data", "rows.jsonl"]
    cure = re.search(r"add (--\S+) (\w+)", mrcr_command(*command).stderr)
    assert mrcr_command(*command, *cure.groups()).exit_code == 0
    assert report_rows("logs")["official"].dropna().tolist() == [1, 1, 1]


def test_places_that_count_from_one_are_refused():
    with pytest.raises(MrcrError, match="has the place 1, but answers the row at 0"):
        imported(own_ids(first=1), index_column="custom_id")


def test_an_imported_reply_to_a_cut_prompt_is_marked_and_keeps_its_score(server):
    shares = [1, 1, 1, 0.97, 0.3, 0.2]
    write_rows("rows.jsonl", [make_row(n, others=others) for n, others in enumerate((20, 22, 24, 90, 95, 99))])
    server.script = lambda r: Reply(r.prefix, prompt_tokens=int(r.size / 2 * shares[row_of(r)]))
    export_rows("requests.jsonl", data="rows.jsonl", for_api="openai-batch", model="gpt-4.1")
    Path("results.jsonl").write_bytes(through_openai(server, "requests.jsonl"))
    assert set(imported("results.jsonl").query("prompt_cut")["id"].str[-1]) == {"4", "5"}


def test_a_retried_error_in_a_second_file_and_a_foreign_line():
    failed = api_bodies.openai_batch_line("2needle_4k-8k_000", Failure(500, "Oops"), {})
    answered = api_bodies.openai_batch_line("2needle_4k-8k_000", right(ROWS[0]), {})
    assert imported(write_rows("b.jsonl", [answered]), write_rows("a.jsonl", [failed]))["official"][0] == 1
    with pytest.raises(MrcrError, match="line 2 is not in the form of the other lines"):
        imported(write_rows("c.jsonl", [answered, {"total": 1}]))


def test_requests_are_split_within_the_size_limit(monkeypatch):
    monkeypatch.setitem(BATCH_FORMATS, "openai-batch", replace(BATCH_FORMATS["openai-batch"], most_bytes=9000))
    export_rows("requests.jsonl", data="rows.jsonl", for_api="openai-batch", model="gpt-5.4")
    files = sorted(Path().glob("requests*"))
    assert len(files) > 2
    assert max(file.stat().st_size for file in files) <= 9000
    requests = [line for file in files for line in lines_of(file)]
    assert sorted(line["custom_id"] for line in requests) == ids(mrcr(data="rows.jsonl"))
    assert "temperature" not in requests[0]["body"]


def test_each_file_stays_within_the_limit_on_enqueued_tokens():
    flags = ["--data", "rows.jsonl", "--for", "openai-batch", "--model", "gpt-5.4"]
    assert "after the last has finished" in mrcr_command("export", "out.jsonl", *flags, "--batch-tokens", "2k").stderr
    tokens = {sample.id: sample.metadata["prompt_tokens"] for sample in mrcr(data="rows.jsonl").dataset}
    files = [[line["custom_id"] for line in lines_of(file)] for file in Path().glob("out*")]
    assert sorted(row for file in files for row in file) == sorted(tokens)
    assert 1024 < max(sum(map(tokens.get, file)) for file in files) <= 2048
    assert "above the limit" in mrcr_command("export", "tiny.jsonl", *flags, "--batch-tokens", "100").stderr


def test_anthropic_is_sent_no_temperature_unless_the_user_insists():
    flags = ["--data", "rows.jsonl", "--for", "anthropic-batch", "--model", "claude-3-5-haiku-20241022"]
    mrcr_command("export", "plain.jsonl", *flags)
    assert "temperature" not in lines_of("plain.jsonl")[0]["params"]
    assert "refuses" in mrcr_command("export", "cold.jsonl", *flags, "--temperature", 0).stderr
    assert lines_of("cold.jsonl")[0]["params"]["temperature"] == 0


@pytest.mark.parametrize(
    ("flags", "words"), [("--for openai-batch", "--model"), ("--model m", "Add --for"), ("--for x", "gemini-batch")]
)
def test_requests_that_cannot_be_written(flags, words):
    assert words in mrcr_command("export", "out.jsonl", "--data", "demo", *flags.split()).stderr


def test_lm_evals_further_filters_are_not_taken_for_further_replies():
    lines = [OTHERS["lm-eval"](None, ROWS[1]) | {"filter": name} for name in ("none", "strip")]
    assert imported(write_rows("samples.jsonl", lines))["official"].count() == 1


def test_a_model_that_would_write_every_prompt_to_its_cache_is_told_not_to():
    export_rows("requests.jsonl", data="rows.jsonl", for_api="openai-batch", model="gpt-5.6")
    assert lines_of("requests.jsonl")[0]["body"]["prompt_cache_options"] == {"mode": "explicit"}
