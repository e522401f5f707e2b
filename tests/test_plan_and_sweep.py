"""`mrcr plan`, and the sweep that it prints: killed and resumed, or split over machines with one bucket."""

import re
import shlex
from collections import Counter
from pathlib import Path

import boto3
import pytest
import yaml
from moto.server import ThreadedMotoServer
from support.api_bodies import Failure
from support.processes import Command, shell
from support.rows import make_row, rows_in_bins, write_rows
from support.running import mrcr_command, run
from support.servers import HANG

from inspect_mrcr import MrcrError, mrcr, plan_sweep, report_table


def test_rows_windows_and_costs():
    data = write_rows("rows.jsonl", [make_row(n, tokens=size) for n, size in enumerate((0, 9000, 10_000, 20_000))])
    samples = sorted((sample.metadata for sample in mrcr(data=data).dataset), key=lambda sample: sample["index"])
    Path("prices.yaml").write_text("a/small: {input: 2, output: 8, input_cache_write: 0, input_cache_read: 0}", "utf-8")
    models = ["a/small", "openai/gpt-4.1", "vllm/gpt"]

    plan = plan_sweep(models, data=data, epochs=2, windows={"a/small": "10,000"}, model_cost_config="prices.yaml")

    assert [(bin.bin, bin.rows) for bin in plan.bins] == [("4k-8k", 1), ("8k-16k", 2), ("16k-32k", 1)]
    assert sum(bin.prompt_tokens for bin in plan.bins) == sum(sample["prompt_tokens"] for sample in samples)
    small, known, unknown = plan.models
    assert small.fit == 1
    assert small.borderline == 2
    assert small.too_long == 1
    assert small.least_cost < 2 * samples[1]["prompt_tokens"] / 1e6  # only the first row surely fits
    assert small.most_cost > 2 * 2 * sum(sample["prompt_tokens"] for sample in samples[:3]) / 1e6
    assert known.window == 1_047_576
    assert known.fit == 4
    assert known.least_cost > 0
    assert unknown.window is None
    assert unknown.fit is None  # not GPT-4's, which Inspect's loose match gives


def test_the_printed_plan():
    flags = ["--model", "a/one,a/two", "--price", "a/one=$1000,0", "--window", "16k", "--per-bin", "2"]
    lines = mrcr_command("plan", "--data", "demo", "--needles", "2,8", *flags).stdout.splitlines()
    one, two = (next(line for line in lines if line.startswith(model)).split() for model in ("a/one", "a/two"))
    assert one[1] == "16,384"
    assert re.fullmatch(r"\$[\d.]+ to \$[\d.]+", " ".join(one[-3:]))
    assert two[-1] == "unknown"
    assert "mrcr report logs/sweep --price 'a/one=$1000,0'" in lines
    assert lines[-1] == (
        "inspect eval-set inspect_mrcr/mrcr_2needle inspect_mrcr/mrcr_8needle -T data=demo -T per_bin=2 "
        "-T slim_log=true --retry-attempts 1 --no-retry-immediate --model a/one,a/two --log-dir logs/sweep"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--price", "2"], "not a price"),
        (["--price", "2,nan"], "not a price"),
        (["--window", "b/other=8k"], "is not a --model"),
        (["--model-cost-config", "missing.json"], "Could not read prices"),
    ],
)
def test_bad_plans(flags, message):
    result = mrcr_command("plan", "--data", "demo", "--model", "a/one", *flags)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_plan_takes_the_short_names_that_a_report_prints(server):
    run(mrcr(data="demo", bins="4k-8k", label="ours"), **server.model(name="qwen"))
    for name in ("qwen", "ours"):
        [model] = plan_sweep([name], data="demo", pilot="logs", prices={name: "2,8"}, windows={name: "16k"}).models
        assert model.model == "openai-api/local/qwen"
        assert model.window == 16_384
        assert model.least_cost > 0
    with pytest.raises(MrcrError, match="fits several models"):
        plan_sweep(["a/one", "b/one"], data="demo", prices={"one": "2,8"})


def test_a_price_file_in_the_wrong_form():
    Path("prices.json").write_text('{"a/one": 3}', "utf-8")
    with pytest.raises(MrcrError, match="`input` and `output`"):
        plan_sweep(["a/one"], data="demo", model_cost_config="prices.json")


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
    server.script, server.requests = lambda request: request.answer, []

    status, output = shell(*command)

    assert status == 0, output
    paid = Counter((r.body["model"], r.question, r.size) for r in answered + server.requests)
    assert len(paid) == 18
    assert max(paid.values()) == 1
    lines = report_table("logs/sweep").query("figure == 'mean_all'")
    assert lines[["needles", "line", "rows_scored", "score", "unfinished"]].to_numpy().tolist() == [
        [needles, f"openai-api/local/{name}", 3, 1, False] for needles in (2, 4, 8) for name in "ab"
    ]


def test_two_machines_log_to_one_bucket():
    s3 = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    s3.start()
    url = "http://{}:{}".format(*s3.get_host_and_port())
    env = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "k",
        "AWS_SECRET_ACCESS_KEY": "s",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    try:
        keys = {"aws_access_key_id": "k", "aws_secret_access_key": "s"}
        boto3.client("s3", "us-east-1", endpoint_url=url, **keys).create_bucket(Bucket="team")
        task = ["eval-set", "inspect_mrcr/mrcr_2needle", "-T", "data=demo", "--model", "mrcr/oracle"]
        machines = [
            Command("inspect", *task, "-T", f"bins={bins}", "--log-dir", f"s3://team/sweep/{bins}", env=env)
            for bins in ("4k-8k", "8k-16k")
        ]
        assert [machine.finish()[0] for machine in machines] == [0, 0]
        status, output = shell("mrcr", "resume", "s3://team/sweep", "-T", "bins=16k-32k", env=env)
        assert status == 0
        assert "4 to send" in output
        status, output = shell("mrcr", "report", "s3://team/sweep", "--format", "md", env=env)
    finally:
        s3.stop()
    assert status == 0, output
    assert "mrcr/oracle scores 1.000" in output
    assert "Skipped" not in output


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
    server.script = lambda request: Failure(400, "Bad luck")
    shell(*shlex.split(first.replace(",openai/gpt-4.1", "")), "--model-base-url", f"{server.url}/v1")
    assert len(server.requests) == 1
