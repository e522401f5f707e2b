"""A row opens with two user messages. They are joined only where that can't be helped, and then the run says so."""

import json
import shutil

import pytest
from inspect_ai import eval_retry, eval_set
from inspect_ai.log import list_eval_logs, read_eval_log, write_eval_log
from support.api_bodies import Failure
from support.rows import file_of, make_row, row_of, task_of
from support.running import STORED, own_task, panel, report_text, run, run_with_row_1_failing
from support.servers import BAD_LUCK

from inspect_mrcr import guarded_generate, mrcr, mrcr_samples, report_table, resume_runs

JOINED = "The two opening user messages were joined"


def is_joined(request):
    return request.messages[1]["role"] == "assistant"


def strict(request):
    return request.answer if is_joined(request) else Failure(400, "Conversation roles must alternate user/assistant")


@pytest.mark.parametrize("client", ["compatible", "vllm", "sglang", "azureai"])
def test_the_model_gets_the_sets_own_messages(server, client):
    [sample] = run(task_of(1), **server.model(client)).samples
    assert server.requests[0].messages == json.loads(make_row(0)["prompt"])
    assert sample.metadata["joined_turns"] is False
    assert JOINED not in report_text()


@pytest.mark.parametrize("client", ["compatible", "vllm"])
def test_a_template_that_refuses_them_gets_them_joined(server, client, warnings):
    server.script = strict
    log = run(task_of(3), **server.model(client), max_connections=1)
    assert list(map(is_joined, server.requests)) == [False, True, True, True]
    first, second = (message["content"] for message in server.requests[0].messages[:2])
    assert server.requests[1].messages[0]["content"] == f"{first}\n{second}"
    assert panel(log)["mean"] == 1
    assert all(sample.metadata["joined_turns"] for sample in log.samples)
    assert ["so they are joined" in warning for warning in warnings] == [True]
    assert JOINED in report_text()


@pytest.mark.parametrize(("client", "is_asked_for"), [("anthropic", False), ("bedrock", False), ("vllm", True)])
def test_they_are_joined_for_an_api_that_needs_it_or_a_user_who_asks(server, client, is_asked_for):
    [sample] = run(mrcr(data=file_of(1), merge_user_turns=is_asked_for), **server.model(client)).samples
    assert list(map(is_joined, server.requests)) == [True]
    assert sample.metadata["joined_turns"]
    assert JOINED in report_text()


@pytest.mark.parametrize(("changes", "joined"), [({}, True), ({"solver": guarded_generate()}, False)])
def test_the_report_says_what_inspect_did_in_a_task_of_ones_own(server, changes, joined):
    run(own_task(mrcr_samples(data=file_of(1)), **changes), **server.model("sglang"))
    assert is_joined(server.requests[0]) == joined
    assert (JOINED in report_text()) == joined


def test_a_resume_keeps_them_joined_although_the_template_would_now_take_them(server):
    server.script = lambda request: BAD_LUCK if row_of(request) == 1 else strict(request)
    run(task_of(2), **server.model())
    server.fail_rows()
    assert resume_runs("logs")[0].lacking == 0
    assert list(map(is_joined, server.requests)) == [True]
    assert report_table("logs")["line"].nunique() == 1


def test_a_resume_stops_rather_than_join_what_its_run_did_not(server):
    run_with_row_1_failing(server)
    server.script = strict
    assert resume_runs("logs")[0].lacking == 1
    assert list(map(is_joined, server.requests)) == [False]


@pytest.mark.parametrize("is_a_sweep", [True, False])
def test_inspects_own_retry_keeps_the_form_of_a_log_that_did_not_record_it(server, is_a_sweep):
    def sweep():
        eval_set(mrcr, "logs", task_args={"data": file_of(4)}, **server.model("vllm"), retry_attempts=0)

    server.fail_rows(0)
    sweep()
    log = read_eval_log(list_eval_logs("logs")[0])
    for sample in log.samples:
        del sample.metadata["joined_turns"]
    write_eval_log(log)
    server.fail_rows()
    server.script = lambda request: server.closing.wait(0.5) or request.answer
    sweep() if is_a_sweep else eval_retry(log.location)
    assert is_joined(server.requests[-1])
    assert JOINED in report_text()


def test_a_run_or_a_table_that_was_joined_unasked_is_kept_apart_from_a_new_one(server):
    shutil.copytree(STORED / "joined", "logs")
    run(mrcr(2, data="demo", bins="8k-16k", per_bin=1), **server.model("vllm"), log_dir="new")
    for earlier in ("logs", STORED / "joined-rows.csv"):
        settings = report_table([earlier, "new"])["settings"].unique()
        assert sorted("merge_user_turns" in each for each in settings) == [False, True]
