"""The command that a plan prints: killed and resumed, or split over machines with one bucket."""

import json
import shlex
from collections import Counter

import boto3
import pytest
import yaml
from inspect_ai.log import read_eval_log, write_eval_log
from support.processes import Command, shell
from support.rows import make_row, rows_in_bins, write_rows
from support.scripted_logs import write_log
from support.servers import BAD_LUCK, HANG

from inspect_mrcr import plan_sweep, report_table


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("openai-api/llama/m", "--model-base-url http://127.0.0.1:8080/v1 -M client_timeout=3600 --max-connections 1"),
        ("ollama/m", "--max-connections 1"),
        ("hf/org/m", "--max-connections 1"),
        ("groq/m", "-M timeout=3600 --log-dir"),
        ("bedrock/m", "-M read_timeout=3600 --log-dir"),
        ("together/m", "--log-dir"),
    ],
)
def test_each_kind_of_server_gets_its_own_flags(model, flags):
    assert f"--model {model} {flags}" in plan_sweep([model], data="demo").command


def test_the_planned_sweep_is_killed_resumed_and_finishes_whole(server):
    for needles in (2, 4, 8):
        write_rows(f"my set/{needles}needle.parquet", rows_in_bins([2, 1], needles))
    plan = plan_sweep(["openai-api/local/a", "openai-api/local/b"], data="my set", needles="2,4,8")
    command = [*shlex.split(plan.command), "--model-base-url", f"{server.url}/v1", "--max-connections", "1"]
    command += ["--max-tasks", "1"]
    server.script = lambda request: HANG if len(server.requests) > 7 else request.answer
    process = Command(*command)
    process.wait_until(lambda: len(server.requests) == 8)  # one row at a time, so the first seven are in the log
    process.stop()
    answered = server.requests[:7]
    server.fail_rows()

    status, output = shell(*command)

    assert status == 0, output
    paid = Counter((r.body["model"], r.question, r.size) for r in answered + server.requests)
    assert len(paid) == 18
    assert max(paid.values()) == 1
    lines = report_table("logs/sweep").query("figure == 'mean_all'")
    assert lines[["needles", "line", "rows_scored", "score", "unfinished"]].to_numpy().tolist() == [
        [needles, f"openai-api/local/{name}", 3, 1, False] for needles in (2, 4, 8) for name in "ab"
    ]


def test_two_machines_log_to_one_bucket(bucket):
    task = ["eval-set", "inspect_mrcr/mrcr_2needle", "-T", "data=demo", "-T", "per_bin=1", "--model", "mrcr/oracle"]
    machines = [
        Command("inspect", *task, "-T", f"bins={bins}", "--log-dir", f"s3://team/sweep/{bins}", env=bucket)
        for bins in ("4k-8k", "8k-16k")
    ]
    assert [machine.finish()[0] for machine in machines] == [0, 0]
    status, output = shell("mrcr", "resume", "s3://team/sweep", "-T", "bins=16k-32k", env=bucket)
    assert status == 0
    assert "1 to send" in output
    status, output = shell("mrcr", "report", "s3://team/sweep", "--format", "json", env=bucket)
    keys = {"aws_access_key_id": "k", "aws_secret_access_key": "s"}
    s3 = boto3.client("s3", "us-east-1", endpoint_url=bucket["AWS_ENDPOINT_URL"], **keys)
    files = s3.list_objects_v2(Bucket="team")["Contents"]
    assert status == 0, output
    assert json.loads(output)[-1]["rows_scored"] == 3
    assert [file["Key"].split("/")[1] for file in files if file["Key"].endswith(".eval")] == ["4k-8k", "8k-16k"]


@pytest.mark.parametrize("folder", ["0", "1.10", "007", "null"])
def test_the_printed_command_keeps_a_path_that_looks_like_something_else(folder):
    write_rows(f"{folder}/2needle.parquet", [make_row()])
    [option] = [word for word in shlex.split(plan_sweep(data=folder).command) if word.startswith("data=")]
    assert str(yaml.safe_load(option.removeprefix("data="))) == folder


def test_each_provider_gets_its_own_long_timeout_and_a_hopeless_row_is_not_multiplied(server):
    models = ["openai-api/local/m", "anthropic/claude-sonnet-4-5", "openai/gpt-4.1"]
    first, second = plan_sweep(models, data="demo", bins="4k-8k", per_bin=1).command.splitlines()
    assert "--model openai-api/local/m,openai/gpt-4.1 -M client_timeout=3600 --log-dir logs/sweep/part1" in first
    assert "-M timeout=3600 --log-dir logs/sweep/part2" in second
    server.script = lambda request: BAD_LUCK
    shell(*shlex.split(first.replace(",openai/gpt-4.1", "")), "--model-base-url", f"{server.url}/v1")
    assert len(server.requests) == 1


def test_the_command_has_the_settings_that_the_pilot_was_measured_under():
    log = read_eval_log(write_log({"4k-8k": [1]}, config={"reasoning_effort": "low"}, merge_user_turns=True))
    log.eval.model_args = {"dtype": "int4"}
    write_eval_log(log, log.location)
    command = plan_sweep(data="demo", pilot="logs").command
    assert """--reasoning-effort low -M 'dtype="int4"' -T merge_user_turns=true""" in command


def test_the_command_has_the_pilots_folders_but_not_its_tokens():
    log = read_eval_log(write_log({"4k-8k": [1]}))
    log.eval.model_args = {"model_path": "/mnt/team/step-5", "endpoint_url": "https://host.invalid/planted/v1"}
    write_eval_log(log, log.location)
    command = plan_sweep(data="demo", pilot="logs").command
    assert "/mnt/team/step-5" in command
    assert "https://host.invalid/hidden-" in command
