"""A resume sends its rows just as the run sent the others."""

import json
from pathlib import Path

import pytest
from inspect_ai import task_with
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.solver import generate, solver, system_message
from inspect_ai.util import TokenLimit
from support.processes import shell
from support.rows import file_of, row_of
from support.running import built_model, mrcr_command, resume_without_joining, run, run_with_row_1_failing, standing

from inspect_mrcr import MrcrError, mrcr, report_table, resume_runs


def resumed_header(**options):
    return read_eval_log(resume_without_joining("logs", **options), header_only=True)


@pytest.mark.parametrize(
    ("in_task", "in_command"),
    [
        (GenerateConfig(), {}),
        (GenerateConfig(top_p=0.9, system_message="Be exact."), {"seed": 3}),
        (None, {"temperature": 0.7, "extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}),
    ],
)
def test_a_row_is_asked_again_in_the_very_same_words(server, in_task, in_command):
    task = mrcr(data=file_of(2))
    server.fail_rows(1)
    run(task_with(task, config=in_task) if in_task else task, **server.model(), **in_command)
    first_try = next(request.body for request in server.requests if row_of(request) == 1)
    server.fail_rows()
    resume_runs("logs")
    assert [request.body for request in server.requests] == [first_try]


@pytest.mark.parametrize("place", ["model", "task", "eval"])
@pytest.mark.parametrize(
    ("client", "setting"), [("anthropic", {"cache_prompt": True}), ("gpt-5.4", {"num_choices": 1})]
)
def test_a_setting_stays_where_it_was_given(server, client, setting, place):
    """Inspect chooses one of OpenAI's APIs by the model's own settings, and the task's override those."""
    given = {"model": {}, "task": {}, "eval": {}} | {place: setting}
    model, task = built_model(server, client, **given["model"]), mrcr(data=file_of(2))
    server.fail_rows(1)
    run(task_with(task, config=task.config.merge(given["task"])), model, **given["eval"])
    first_try = next(request.body for request in server.requests if row_of(request) == 1)
    server.fail_rows()
    resume_runs("logs")
    assert [request.body for request in server.requests] == [first_try]


def test_joined_opening_turns_stay_joined(server):
    run_with_row_1_failing(server, task_args={"merge_user_turns": True})
    resume_runs("logs")
    assert [message["role"] for message in server.requests[0].messages[:2]] == ["user", "assistant"]
    assert standing() == [[3, 1, False, False]]


@pytest.mark.parametrize(("lift_limits", "limit"), [(False, 99_000), (True, None)])
def test_a_solvers_limits_are_kept_unless_they_have_been_lifted(server, lift_limits, limit):
    run_with_row_1_failing(server, solver=[system_message("Be brief."), generate()], token_limit=99_000)
    assert "token_limit=99000" in mrcr_command("resume", "logs", "--dry-run").stderr
    resume_runs("logs", lift_limits=lift_limits)
    log = read_eval_log(resume_runs("logs", epochs=2)[0].log)
    assert {sample.token_limit for sample in log.samples if sample.epoch == 2} == {limit}


def test_a_limit_on_output_tokens_does_not_become_one_on_all_tokens(server):
    solver = [system_message("Be brief."), generate()]
    run_with_row_1_failing(server, solver=solver, token_limit=TokenLimit(tokens=100, type="output"))
    log = read_eval_log(resume_runs("logs")[0].log)
    assert [sample.limit for sample in log.samples] == [None] * 3
    assert log.eval.config.token_limit_type == "output"


def test_a_limit_on_cost_is_kept_at_the_price_that_is_given(server):
    """In processes of their own, since Inspect never forgets a price."""
    price = {"input": 1, "output": 1, "input_cache_read": 1, "input_cache_write": 1}
    Path("prices.json").write_text(json.dumps({"anthropic/claude-sonnet-4-5": price}), "utf-8")
    limit = ["--solver", "generate", "--cost-limit", 0.1, "--model-cost-config", "prices.json"]
    model = ["--model", "anthropic/claude-sonnet-4-5", "--model-base-url", server.model("anthropic")["model_base_url"]]
    shell("inspect", "eval", "inspect_mrcr/mrcr", "-T", f"data={file_of(1)}", *model, *limit)
    shell("mrcr", "resume", "logs", "--epochs", 2, "--price", "1000,0")
    [log] = map(read_eval_log, Path("logs").glob("*.eval"))
    assert [sample.limit and sample.limit.type for sample in log.samples] == [None, "cost"]


def test_a_solvers_other_models_are_kept(server):
    solver = [system_message("Be brief."), generate()]
    run_with_row_1_failing(server, solver=solver, model_roles={"helper": "mrcr/random-needle"})
    assert resumed_header().eval.model_roles["helper"].model == "mrcr/random-needle"
    assert read_eval_log(resume_runs("logs")[0].log).eval.model_roles["helper"].model == "mrcr/random-needle"
    assert json.loads(report_table("logs")["settings"][0])["role_helper"] == "mrcr/random-needle"


def test_a_solver_that_only_its_program_knows_is_refused(server):
    log = read_eval_log(run_with_row_1_failing(server).location)
    log.plan.steps[1].solver = "defined_elsewhere"
    write_eval_log(log, log.location)
    with pytest.raises(MrcrError, match="defined_elsewhere can't be rebuilt"):
        resume_runs("logs")
    assert server.requests == []


@solver
def rewriting(change):
    return generate()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda: {"sandbox": "local"}, "a sandbox"),
        (lambda: {"solver": rewriting(lambda text: text)}, "an argument of it is not in the log"),
        (lambda: {"model_roles": {"helper": get_model("mockllm/model", access_token="planted")}}, "or a key"),
    ],
)
def test_a_run_that_its_log_cant_rebuild_is_sent_nothing(server, options, cause):
    run_with_row_1_failing(server, **options())
    with pytest.raises(MrcrError, match=cause):
        resume_runs("logs", trust=True)
    assert server.requests == []


HEADERS = {"Authorization": "Bearer planted-key", "x-adapter": "tuned"}


@pytest.mark.parametrize("way", ["flag", "variable", "-M"])
def test_the_same_headers_are_sent_once_the_secret_among_them_is_given(server, monkeypatch, way):
    options = {"model_args": {"default_headers": HEADERS}} if way == "-M" else {"extra_headers": HEADERS}
    run_with_row_1_failing(server, **options)
    cure = "-M default_headers=" if way == "-M" else "--extra-headers"
    assert cure in mrcr_command("resume", "logs", "--dry-run").stderr
    stopped = mrcr_command("resume", "logs")
    assert (stopped.exit_code, server.requests) == (2, [])
    assert cure in stopped.stderr

    secret = '{"authorization": "Bearer planted-key"}'
    if way == "variable":
        monkeypatch.setenv("INSPECT_EVAL_EXTRA_HEADERS", secret)
    flags = {"flag": ["--extra-headers", secret], "variable": [], "-M": ["-M", f"default_headers={secret}"]}
    resumed = mrcr_command("resume", "logs", *flags[way])
    assert resumed.exit_code == 0
    assert {name: server.requests[0].headers[name] for name in HEADERS} == HEADERS
    [log] = Path("logs").glob("*.eval")
    assert "planted" not in resumed.output + read_eval_log(log, header_only=True).model_dump_json()
