"""What the model is sent, what the log records, and the ways to start a task."""

import hashlib
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from inspect_ai import eval, eval_set, task, task_with
from inspect_ai.log import list_eval_logs, read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, system_message
from support.processes import shell
from support.rows import file_of, make_row, prose, rows_in_bins, task_of, write_rows
from support.running import ROOT, names_in, panel, run, scores
from support.servers import ModelServer

from inspect_mrcr import guarded_generate, mrcr, mrcr_2needle, mrcr_4needle, mrcr_8needle

AWKWARD = " \r\n\t“é” 日本語 😀 <|endoftext|> {x} \\n \u2028 \x00 attachment://abc  \n"


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_messages_reach_the_model_byte_for_byte(server, suffix):
    row = make_row(0, [AWKWARD + prose(1) + AWKWARD, ""])
    log = run(mrcr(data=write_rows(f"rows.{suffix}", [row])), **server.model())
    assert server.requests[0].body["messages"] == json.loads(row["prompt"])
    assert scores(log)[0].value == 1


def test_default_settings_and_inspects_overrides(server):
    data = write_rows("rows.jsonl", [make_row()])
    run(mrcr(data=data), **server.model("openai"))
    run(mrcr(data=data), **server.model("anthropic"))
    run(mrcr(data=data), **server.model("anthropic"), cache_prompt=True)
    run(mrcr(data=data), **server.model("openai"), temperature=0.5, max_tokens=9000)
    plain, uncached, cached, overridden = (request.body for request in server.requests)
    assert plain["temperature"] == 0
    assert not {"max_tokens", "max_completion_tokens"} & plain.keys()
    assert "cache_control" not in json.dumps(uncached)
    assert overridden["temperature"] == 0.5
    assert overridden["max_tokens"] == 9000
    assert "cache_control" in json.dumps(cached)


def test_another_solver_still_gets_the_conversation(server):
    task = task_of(1)
    for last in (generate(), guarded_generate()):
        log = run(task, **server.model(), solver=[system_message("Be exact."), last])
        assert len(server.requests[-1].messages) == 13
        assert scores(log)[0].metadata["outcome"] == "right_needle"
    assert log.plan.steps[0].solver.endswith("load_conversation")


def test_limit_covers_each_bin_and_sample_id_picks_a_row():
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([3, 3, 3])))
    assert {sample.metadata["bin"] for sample in run(task, limit=3).samples} == {"4k-8k", "8k-16k", "16k-32k"}
    log = run(mrcr(data="rows.jsonl"), sample_id="2needle_8k-16k_004")
    assert [sample.metadata["index"] for sample in log.samples] == [4]
    assert panel(log)["rows_selected"] == 1


def test_the_log_records_its_data_and_selection():
    data = write_rows("rows.parquet", rows_in_bins([3, 2, 1]))
    log = run(mrcr(data=data, per_bin=1, seed=3, max_row_tokens="16k", label="awq-4bit"))
    sha256 = hashlib.sha256(Path(data).read_bytes()).hexdigest()
    assert log.eval.task_version == 1
    assert log.eval.metadata["mrcr"] == {
        "format": 1,
        "dataset": "custom",
        "revision": sha256[:12],
        "commit": None,
        "sha256": sha256,
        "files": {"rows.parquet": sha256},
        "recipe": None,
        "needles": 2,
        "protocol": "openai",
        "selection": {"bins": None, "per_bin": 1, "seed": 3, "max_row_tokens": 16384, "max_words": None},
        "source_rows": {"4k-8k": 3, "8k-16k": 2, "16k-32k": 1},
        "too_long": ["2needle_16k-32k_000"],
        "label": "awq-4bit",
        "merge_user_turns": False,
        "package_version": version("inspect-mrcr"),
    }


@pytest.mark.parametrize(("task", "needles"), [(mrcr_2needle, 2), (mrcr_4needle, 4), (mrcr_8needle, 8)])
def test_the_demo_is_labelled_and_the_oracle_solves_it(task, needles):
    log = run(task(data="demo", per_bin=1))
    assert log.eval.dataset.name == log.eval.metadata["mrcr"]["dataset"] == "demo"
    assert [(s.metadata["needles"], s.metadata["bin"]) for s in log.samples] == [
        (needles, bin) for bin in ("16k-32k", "4k-8k", "8k-16k")
    ]
    assert panel(log)["mean"] == 1


def test_it_runs_on_inspects_mock_model():
    output = ModelOutput.from_content("mockllm/model", "Nothing of the kind.")
    output.usage = ModelUsage()
    [log] = eval(mrcr(data="demo"), model="mockllm/model", model_args={"custom_outputs": [output]}, limit=1)
    assert panel(log)["mean"] == 0
    assert panel(log)["missing_prefix"] == 1


def test_the_root_file_reads_a_relative_path_where_it_was_typed_and_its_log_regrades():
    write_rows("tests/rows.jsonl", [make_row()])  # the checkout has a `tests` folder too
    arguments = ["-T", "data=tests/rows.jsonl", "-T", "max_row_tokens=128,000", "--model", "mrcr/oracle"]
    write_rows("stale/tests/rows.jsonl", [make_row(1), make_row(2)])
    stale = {"PWD": str(Path("stale").absolute())}  # as `subprocess.run(cwd=…)` leaves it
    status, output = shell("inspect", "eval", ROOT / "mrcr.py", *arguments, "--display", "plain", env=stale)
    assert status == 0, output
    [info] = list_eval_logs("logs")
    log = read_eval_log(info)
    assert len(log.samples) == 1
    assert panel(log)["mean"] == 1
    assert log.eval.metadata["mrcr"]["package_version"] == version("inspect-mrcr")
    assert log.eval.metadata["mrcr"]["selection"]["max_row_tokens"] == 128_000

    status, output = shell("inspect", "score", info.name, "--action", "overwrite", "--output-file", "again.eval")
    assert status == 0, output
    assert panel(read_eval_log("again.eval")) == panel(log)


def test_a_misspelt_option_ends_the_command_in_a_few_lines(server):
    status, output = shell("inspect", "eval", "inspect_mrcr/mrcr", "-T", "needle=4", *server.flags())
    assert status != 0
    assert "Did you mean 'needles'?" in output
    assert len(output.splitlines()) < 6
    assert not server.requests


def test_importing_the_package_loads_no_heavy_library():
    program = "import sys, inspect_mrcr; print({'pandas', 'pyarrow', 'huggingface_hub', 'altair'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_wrong_guess_at_where_a_path_was_typed_stops_the_run(server, monkeypatch):
    write_rows("rows.jsonl", [make_row()])
    write_rows("stale/rows.jsonl", [make_row(1)])
    monkeypatch.setenv("PWD", str(Path("stale").absolute()))
    log = run(str(ROOT / "mrcr.py"), **server.model(), task_args={"data": "rows.jsonl"})
    assert "absolute path" in log.error.message
    assert server.requests == []


def test_a_run_with_no_model_ends_in_one_sentence_and_is_in_no_report():
    [log] = eval(mrcr(data="demo"), model=None, log_dir="logs")
    assert "No model was given" in log.error.message
    run(task_of(1))
    assert names_in(column="model") == ["mrcr/oracle"]


def test_a_task_that_has_its_own_model_needs_no_other():
    @task
    def with_a_model():
        return task_with(mrcr(data="demo"), model="mrcr/oracle")

    assert eval(with_a_model, limit=1)[0].status == "success"


def test_another_tasks_option_is_refused_with_a_way_that_works():
    Path("other.py").write_text(
        "from inspect_ai import Task, task\nfrom inspect_ai.dataset import Sample\n"
        "@task\ndef other(fewshot=0):\n    return Task([Sample('Hello')])\n",
        "utf-8",
    )
    sweep = ["inspect", "eval-set", "--model", "mrcr/oracle"]
    status, output = shell(*sweep, "other.py", "inspect_mrcr/mrcr_4needle", "-T", "fewshot=5", "--log-dir", "logs")
    assert status != 0
    assert "The task mrcr_4needle has no option 'fewshot'" in output
    assert "a --log-dir of its own" in output
    assert shell(*sweep, "other.py", "-T", "fewshot=5", "--log-dir", "logs/other")[0] == 0


@task
def changed_mrcr(data):
    return task_with(mrcr(data=data), solver=[system_message("Be exact."), guarded_generate()])


@pytest.mark.parametrize(("built_by", "address_is_a_flag"), [(mrcr, True), (mrcr, False), (changed_mrcr, True)])
def test_eval_set_does_not_take_another_server_for_the_first(server, monkeypatch, built_by, address_is_a_flag):
    def sweep(url, **options):
        monkeypatch.setenv("LOCAL_BASE_URL", f"{url}/v1")
        model = get_model("openai-api/local/m", base_url=f"{url}/v1" if address_is_a_flag else None, memoize=False)
        return eval_set(built_by, "logs", task_args={"data": file_of(1)}, model=model, **options)[0]

    assert sweep(server.url)
    assert sweep(server.url.replace("127.0.0.1", "localhost"))
    assert len(server.requests) == 1
    with ModelServer() as other:
        with pytest.raises(Exception, match="fresh log directory"):
            sweep(other.url)
        assert sweep(other.url, log_dir_allow_dirty=True)
    assert len(other.requests) == 1


@pytest.mark.parametrize(
    ("model", "address", "server"),
    [
        ("openai/gpt-5.4", None, None),
        ("openai/gpt-5.4", "http://gateway.invalid/v1", None),
        ("anthropic/claude-sonnet-4-5", "http://gateway.invalid", None),
        ("openai-api/local/gpt-5.4", "https://api.openai.com/v1", None),
        ("openai/gpt-oss-120b", "http://GPU.invalid:8000/v1/", "gpu.invalid:8000"),
        ("openai-api/local/m", "https://me:secret@pod.invalid/step-9/v1?key=secret", "pod.invalid/hidden-02ce58/v1"),
    ],
)
def test_only_a_server_of_the_users_own_is_part_of_a_tasks_identity(model, address, server, monkeypatch):
    built = get_model(model, base_url=address, memoize=False)
    monkeypatch.setattr("inspect_mrcr.providers.addresses.get_model", lambda: built)
    log = run(mrcr(data="demo"), limit=1)  # the oracle answers, so that nothing is sent there
    identity = {"rows": "Rows", "merge_user_turns": False} | ({"server": server} if server else {})
    assert log.plan.steps[0].params_passed == identity


def test_a_task_that_is_built_beforehand_keeps_its_identity_after_a_run(server):
    for _ in range(2):
        assert eval_set(task_of(1), "logs", **server.model())[0]
        run(task_of(1), **server.model(), log_dir="other")
    assert len(server.requests) == 3
