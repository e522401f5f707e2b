"""`--batch`, through the real clients."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from inspect_ai import eval, task_with
from inspect_ai.model import BatchConfig, ContentAudio, GenerateConfig
from inspect_ai.solver import generate, solver, system_message
from support.api_bodies import Failure, Reply
from support.processes import shell
from support.rows import make_row, row_of, write_rows
from support.running import built_model, outcomes, results, run
from support.servers import BAD_LUCK

from inspect_mrcr import grade_replies, mrcr, report_rows, resume_runs

QUICK = BatchConfig(size=100, tick=0.05, send_delay=0.5)


def rows(count):
    return write_rows("rows.jsonl", [make_row(n, tokens=5000) for n in range(count)])


@pytest.mark.parametrize("client", ["openai", "anthropic", "google"])
def test_answers_overflows_and_failures(server, client):
    failures = {1: Failure(400, "prompt is too long: 9 tokens > 8 maximum"), 2: BAD_LUCK}
    server.script = lambda request: failures.get(row_of(request), request.answer)
    answer, overflow, failure = results(run(mrcr(data=rows(3)), **server.model(client), batch=QUICK))
    assert answer == "right_needle"
    assert overflow == "context_overflow"
    assert "Bad luck" in failure
    assert sum(len(batch.bodies) for batch in server.batches.values()) == 3


@pytest.mark.parametrize(
    ("of_model", "of_task", "of_eval", "is_batched"),
    [(None, None, QUICK, True), (None, QUICK, None, True), (QUICK, None, None, True), (QUICK, None, False, False)],
)
def test_it_is_the_same_wherever_it_is_turned_on_or_off(server, of_model, of_task, of_eval, is_batched):
    model = built_model(server, "openai", batch=of_model)
    task = mrcr(data=rows(2))
    task_with(task, config=task.config.merge(GenerateConfig(batch=of_task)))
    server.script = lambda request: Reply(request.answer, stop="eos")
    assert results(run(task, model, batch=of_eval)) == ["right_needle"] * 2
    assert [request.is_batched for request in server.requests] == [is_batched] * 2
    assert list(report_rows("logs")["batched"]) == [is_batched] * 2
    assert Path("logs/mrcr-batches").exists() == is_batched


def test_eval_retry_buys_a_row_once_after_a_resume_has_turned_batches_off(server):
    server.fail_rows(0, 1)
    log = run(mrcr(data=rows(2)), **server.model("openai"), batch=QUICK)
    server.fail_rows(1)
    resume_runs("logs", batch=False)
    server.fail_rows()
    assert shell("inspect", "eval-retry", log.location)[0] == 0
    assert server.rows_sent == [1]


def test_a_run_with_a_limit_on_transient_retries_is_finished_in_a_batch(server):
    """Inspect refuses that limit together with batches."""
    server.fail_rows(1)
    run(mrcr(data=rows(2)), **server.model("openai"), max_transient_retries=0)
    server.fail_rows()
    assert resume_runs("logs", batch=QUICK)[0].lacking == 0
    assert [request.is_batched for request in server.requests] == [True]


def test_rows_are_not_marked_as_batched_where_the_flag_does_nothing(server, warnings):
    run(mrcr(data=rows(1)), **server.model("groq"), batch=QUICK)
    assert not server.batches
    assert any("--batch does nothing" in warning for warning in warnings)
    assert list(report_rows("logs")["batched"]) == [False]


def test_tasks_that_share_a_model_each_have_their_own_setting(server):
    tasks = [mrcr(data=rows(2), label=label) for label in ("live", "batched")]
    tasks[1].config.batch = QUICK
    eval(tasks, **server.model("anthropic"), max_tasks=2)
    assert sorted(request.is_batched for request in server.requests) == [False, False, True, True]
    assert len(list(Path("logs/mrcr-batches").iterdir())) == 1


def test_a_request_that_cant_be_made_fails_with_its_own_error(server):
    @solver
    def with_a_sound():
        async def solve(state, generate):
            state.messages[-1].content = [ContentAudio(audio="data:audio/wav;base64,AAAA", format="wav")]
            return await generate(state)

        return solve

    [error] = results(run(mrcr(data=rows(1)), **server.model("anthropic"), batch=QUICK, solver=with_a_sound()))
    assert "audio" in error
    assert server.batches == {}


@pytest.mark.parametrize(("client", "count"), [("openai", 1), ("openai", 5), ("google", 5)])
def test_the_limit_on_enqueued_tokens_is_named_and_its_cure_works(server, client, count):
    server.enqueued_limit = 1
    errors = results(run(mrcr(data=rows(count)), **server.model(client), batch=QUICK))
    assert all("enqueued tokens" in error and "-T batch_tokens=" in error for error in errors)
    assert len(server.files) == 1
    server.enqueued_limit, server.batches = 14_000, {}
    [line] = resume_runs("logs", task_args={"batch_tokens": 14_000})
    assert line.lacking == 0
    assert len(server.requests) == count
    assert {batch.status for batch in server.batches.values()} == {"completed"}


def test_a_result_is_read_as_mrcr_grade_reads_its_line(server):
    """Inspect's own reader refuses all but the last two."""
    stops = ["eos", "abort", "stop", "length", "content_filter"]
    server.script = lambda request: Reply(request.answer, stop=stops[row_of(request)])
    saved = {}

    def write_line(line):
        body = line["response"]["body"]
        if body["choices"][0]["finish_reason"] == "stop":
            body["service_tier"] = "a_new_tier"
        saved[body["choices"][0]["message"]["content"][:10]] = line
        return json.dumps(line)

    server.write_line = write_line
    task = mrcr(data=rows(5))
    log = run(task, **server.model("openai"), batch=QUICK, max_retries=0, max_tokens=1000)
    assert outcomes() == ["right_needle", "error", "right_needle", "right_needle", "refused"]
    assert "broke off" in results(log)[1]
    assert "messages" in next(event for event in log.samples[0].events if event.event == "model").call.request

    lines = [saved[sample.target[:10]] | {"custom_id": sample.id} for sample in task.dataset]
    grade_replies(write_rows("results.jsonl", lines), name="m", data="rows.jsonl", log_dir="graded")
    columns = ["outcome", "official", "input_tokens", "output_tokens", "answered_by"]
    assert report_rows("graded")[columns].drop(1).equals(report_rows("logs")[columns].drop(1))
    assert outcomes("graded") == outcomes()


@pytest.mark.parametrize(
    ("kind", "words", "times_sent"),
    [
        ("invalid_request_error", "400 Oops", 1),
        ("billing_error", "Out of credit", 1),
        ("authentication_error", "Key refused", 1),
        ("request_too_large", "too large", 1),
        ("overloaded_error", "Server error", 2),
        ("rate_limit_error", "Rate limited", 2),
    ],
)
def test_an_error_in_anthropics_results_has_the_status_of_its_type(server, kind, words, times_sent):
    server.script = lambda request: Failure(500, "Oops", {"type": kind})
    config = BatchConfig(size=1, tick=0.02)
    [error] = results(run(mrcr(data=rows(1)), **server.model("anthropic"), batch=config, max_retries=1))
    assert words in error
    assert len(server.requests) == times_sent


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_bad_key_gets_a_short_message(server, client):
    server.key_is_bad = True
    log = run(mrcr(data=rows(2)), **server.model(client), batch=QUICK)
    assert "Key refused" in log.error.message
    assert len(log.error.message) < 250


def test_the_responses_api_sends_a_failed_row_once(server):
    server.script = lambda request: BAD_LUCK if row_of(request) else request.answer
    answer, failure = results(run(mrcr(data=rows(2)), **server.model("gpt-5.4"), batch=QUICK))
    assert answer == "right_needle"
    assert "Bad luck" in failure
    assert server.rows_sent == [0, 1]


def test_no_row_starts_before_its_result_has_come(server, monkeypatch):
    """So however few may be in memory, all are in the first batch."""
    monkeypatch.setattr("inspect_mrcr.batches.sending.TOKENS_IN_MEMORY", 1)
    log = run(mrcr(data=rows(4)), **server.model("anthropic"), batch=QUICK, epochs=2)
    [batch] = server.batches.values()
    assert len(batch.bodies) == 8
    assert all(datetime.fromisoformat(sample.started_at).timestamp() > batch.created for sample in log.samples)
    assert [sum(event.event == "model" for event in sample.events) for sample in log.samples] == [1] * 8
    assert log.stats.model_usage["anthropic/claude-sonnet-4-5"].output_tokens == 8 * 50


def test_the_rows_of_a_solver_wait_in_memory_and_so_go_some_at_a_time(server, monkeypatch):
    monkeypatch.setattr("inspect_mrcr.batches.sending.TOKENS_IN_MEMORY", 12_000)
    run(mrcr(data=rows(4)), **server.model("openai"), batch=QUICK, solver=[system_message("Be exact."), generate()])
    assert [len(batch.bodies) for batch in server.batches.values()] == [2, 2]
    assert {request.messages[0]["content"] for request in server.requests} == {"Be exact."}


def test_a_row_that_a_limit_will_stop_is_not_sent_ahead(server):
    run(mrcr(data=rows(1)), **server.model("openai"), batch=QUICK, message_limit=3)
    assert server.batches == {}


def test_a_refused_option_sends_the_rows_again_without_it(server):
    refusal = Failure(400, "Unknown parameter: 'prompt_cache_options'.")
    server.script = lambda request: refusal if "prompt_cache_options" in request.body else request.answer
    log = run(mrcr(data=rows(3)), **server.standing_in_for("openai/gpt-5.6"), batch=QUICK)
    assert results(log) == ["right_needle"] * 3
    assert [len(batch.bodies) for batch in server.batches.values()] == [3, 3]


def test_inspects_limits_on_batches_hold(server):
    running = []
    server.on_step = lambda step: running.append(sum(each.status == "in_progress" for each in server.batches.values()))
    config = BatchConfig(max_size=2, max_batches=1, tick=0.02, send_delay=0.2)
    run(mrcr(data=rows(5)), **server.model("openai"), batch=config)
    assert [len(batch.bodies) for batch in server.batches.values()] == [2, 2, 1]
    assert max(running) == 1


def test_no_batch_is_sent_if_it_cant_be_recorded(server):
    Path("logs").mkdir()
    Path("logs/mrcr-batches").touch()
    log = run(mrcr(data=rows(1)), **server.model("openai"), batch=QUICK)
    assert "No batch is sent without its record" in log.error.message
    assert server.batches == {}


@pytest.mark.parametrize(
    ("model", "variables"),
    [
        ("anthropic/bedrock/anthropic.claude-opus-5-5", {"AWS_REGION": "us-east-1", "AWS_BEARER_TOKEN_BEDROCK": "t"}),
        ("google/vertex/gemini-2.5-pro", {"VERTEX_API_KEY": "test"}),
        ("google/gemini-2.5-pro", {"VERTEX_API_KEY": "test", "GOOGLE_GENAI_USE_VERTEXAI": "true"}),
        ("anthropic/azure/claude-opus-5-5", {"AZUREAI_ANTHROPIC_API_KEY": "test"}),
        ("grok/grok-4.3", {}),
    ],
)
def test_batches_are_refused_at_the_start_where_they_would_fail_or_be_unsafe(server, monkeypatch, model, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    log = run(mrcr(data=rows(2)), model, model_base_url=server.url, batch=QUICK)
    assert "Leave out --batch" in log.error.message
    assert not log.samples
    assert server.requests + server.pages_asked == []
