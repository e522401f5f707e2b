"""`mrcr plan`: its sizes, and what it prints."""

import re
from pathlib import Path

import pytest
from support.rows import make_row, write_rows
from support.running import mrcr_command, run

from inspect_mrcr import MrcrError, mrcr, plan_sweep


def test_plan_promises_precision_only_within_the_window():
    options = {"models": ["a/b"], "data": "demo", "windows": {"a/b": "16k"}}
    assert plan_sweep(**options).figure == "auc_to_16k"
    refused = mrcr_command("plan", "--data", "demo", "--model", "a/b", "--window", "16k", "--figure", "auc_to_32k")
    assert "don't all fit" in refused.stderr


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
    run(mrcr(data="demo", bins="4k-8k", per_bin=1, label="ours"), **server.model(name="qwen"))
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
