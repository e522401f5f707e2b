"""What is made for sharing holds no secret, no home folder and no checkpoint's full path."""

import json
import random
import re
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
from inspect_ai.log import list_eval_logs
from inspect_ai.model import get_model
from inspect_ai.solver import generate, solver, system_message
from support.api_bodies import Reply
from support.rows import file_of, rows_in_bins, write_rows
from support.running import mrcr_command, names_in, run, run_with_row_1_failing, save_table, standing

from inspect_mrcr import mrcr, plan_sweep, report_rows, report_table, resume_runs
from inspect_mrcr._util.redaction import clean_settings


@solver
def with_notes(notes):
    return generate()


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "planted-user"
    (folder / "work").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(folder / "work")
    return folder


def run_with_secrets(server, home, night, log_dir):
    """Each secret has the word `planted`, and its place."""
    checkpoint = f"/mnt/planted-team/{night}/step-500"
    server.script = lambda request: Reply(request.answer, model=checkpoint)
    server.pages[f"/planted-path-{night}/v1/models"] = {
        "data": [{"id": checkpoint, "root": f"{home}/weights/step-500", "max_model_len": 99999, "owned_by": "vllm"}]
    }
    body = {
        "api_key": f"planted-body-{night}",
        "vendor": {"auth": {"user": "planted-deep"}, "routes": [{"subscriptionKey": "planted-in-list"}]},
        "callback": "https://me:planted-password@host.invalid/planted-hook?code=planted-query#planted-fragment",
        "as_text": json.dumps({"client_secret": "planted-json"}),
        "header": "Authorization: Bearer planted-bearer",
        "unnamed": ["sk-planted-prefix", "planted0a1b2c3d4e5f6g7h8i9"],
        "adapter": f"{home}/adapters/lora",
        "windows": "C:\\Users\\planted planted\\weights\\model.gguf",
    }
    run(
        mrcr(data=write_rows(home / "rows.jsonl", rows_in_bins([2, 2])), label=f"{home}/runs/{night}"),
        f"openai-api/local/{checkpoint}",
        model_base_url=f"{server.url}/planted-path-{night}/v1",
        model_args={
            "api_key": "planted-argument",
            "default_headers": {"x-team": "planted-default-header"},
            "default_query": {"key": f"planted-default-query-{night}"},
        },
        extra_body=body,
        extra_headers={"x-gateway": "planted-header"},
        system_message="Use token=planted-system.",
        solver=[system_message("Read ~/planted-notes/a.txt"), with_notes({"password": "planted-solver"})],
        model_roles={"helper": get_model(f"mockllm/{home}/helper", base_url="https://host.invalid/planted-role")},
        tags=["planted-tag"],
        metadata={"note": "planted-metadata"},
        log_dir=str(log_dir),
    )


def test_a_secret_in_every_place_reaches_no_output(server, home, monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "planted-variable")
    logs, baseline, candidate = home / "logs", home / "logs/a", home / "logs/b"
    run_with_secrets(server, home, "a", baseline)
    run_with_secrets(server, home, "b", candidate)
    assert "planted-path-b" in server.pages_asked[-1]
    (candidate / "2026-01-01T00-00-00+00-00_mrcr_damaged.eval").write_bytes(b"")

    outputs = {}
    for flags in ("--rows", "--rows --format json", "--all --html out/report.html --figures out"):
        outputs[flags] = mrcr_command("report", logs, *flags.split()).stdout
    for format in ("table", "md", "latex", "csv", "json"):
        outputs[format] = mrcr_command("report", logs, "--format", format).stdout
        outputs[f"{format} of one"] = mrcr_command("report", baseline, "--all", "--format", format).stdout
    table = save_table(baseline, home / "baseline.csv")
    outputs["against a table"] = mrcr_command("report", candidate, "--baseline", table, "--format", "md").stdout
    for format in ("table", "md", "json"):
        outputs[f"compare {format}"] = mrcr_command("compare", baseline, candidate, "--format", format).stdout
        outputs[f"advice {format}"] = mrcr_command("compare", table, baseline, "--format", format).stdout
    outputs |= {path.name: path.read_bytes().decode(errors="replace") for path in Path("out").iterdir()}
    outputs["frames"] = report_table(logs).to_csv() + report_rows(logs).to_csv()

    assert "report.html" in outputs
    assert "~/logs/a" in outputs["advice md"]
    assert all(outputs.values())
    assert {name: found for name, text in outputs.items() if (found := re.findall("planted[- ]?\\w*", text))} == {}
    assert len(names_in(logs)) == 2
    assert len(names_in([logs, table])) == 2


@pytest.mark.parametrize("place", ["address", "body", "checkpoint"])
def test_runs_that_differ_only_in_what_is_hidden_are_told_apart(server, place):
    for secret, bins in (("one", "4k-8k"), ("two", "8k-16k")):
        differences = {
            "address": {"model_base_url": f"{server.url}/{secret}/v1"},
            "body": {"extra_body": {"key": secret}},
            "checkpoint": {"model": f"openai-api/local//{secret}/model"},
        }
        run(mrcr(2, data="demo", bins=bins, per_bin=1), **server.model() | differences[place])
    assert len(names_in()) == 2
    assert len(names_in(save_table("logs"))) == 2


def test_a_table_with_the_whole_values_still_matches_its_log(server):
    address, model = f"{server.url}/planted/v1", "openai-api/local//mnt/planted/step-5"
    run(mrcr(data=file_of(2)), model, model_base_url=address, extra_body={"key": "planted"})
    settings = json.dumps({"temperature": 0.0, "extra_body": {"key": "planted"}})
    rows = report_rows("logs").assign(line=model, model=model, address=address, settings=settings)
    rows.to_csv("old.csv", index=False)
    assert report_table(["old.csv", "logs"])["line"].nunique() == 1
    columns = ["line", "model", "address", "settings"]
    assert report_rows("old.csv")[columns].equals(report_rows("logs")[columns])


def test_a_checkpoint_is_still_found_priced_resumed_and_planned_by_its_whole_path(server):
    model = "openai-api/local//mnt/team/step-5"
    run_with_row_1_failing(server, model=model, model_base_url=f"{server.url}/token/v1")
    assert resume_runs("logs", line=model, prices={model: (1, 1)})[0].least_cost > 0
    assert report_table("logs", prices={model: (1, 1)}, windows={model: "32k"})["dollars"].iloc[-1] > 0
    command = plan_sweep(data="demo", pilot="logs").command
    assert f"--model {model} --model-base-url {server.url}/hidden-" in command


@pytest.mark.parametrize("is_typed", [False, True])
def test_a_plan_hides_a_token_in_its_pilots_address(server, monkeypatch, is_typed):
    address = f"{server.url}/planted/v1"
    monkeypatch.setenv("LOCAL_BASE_URL", address)
    run(mrcr(data=file_of(1)), "openai-api/local/m", model_base_url=address if is_typed else None)
    planned = mrcr_command("plan", "--data", "demo", "--from", "logs")
    assert "planted" not in planned.output
    assert "Put that back in the command" in planned.stderr
    assert address in plan_sweep(data="demo", pilot="logs", model_base_url=address).command


def test_a_resume_does_not_print_what_is_typed_in_place_of_a_key_that_the_log_left_out(server):
    run_with_row_1_failing(server, model_args={"default_headers": {"Authorization": "first"}})
    said = mrcr_command("resume", "logs", "--dry-run", "-M", 'default_headers={"x-team": "planted"}').stderr
    assert "Model: openai-api/local/m" in said
    assert "planted" not in said


def text_of_log():
    [log] = list_eval_logs("logs")
    with ZipFile(log.name.removeprefix("file://")) as archive:
        return "".join(archive.read(name).decode() for name in archive.namelist())


def test_a_log_has_neither_the_working_folder_nor_a_token_from_the_environment(server, monkeypatch, home):
    monkeypatch.setenv("LOCAL_BASE_URL", f"{server.url}/planted-token/v1")
    run_with_row_1_failing(server, model_base_url=None)
    assert "planted" not in text_of_log()

    monkeypatch.delenv("LOCAL_BASE_URL")
    monkeypatch.chdir(home.parent)
    shutil.move(home / "work/logs", "logs")
    for options in ({}, {"epochs": 2}):
        assert resume_runs("logs", **options)[0].lacking == 0
        assert "planted" not in text_of_log()
    assert server.pages_asked[-1].startswith("/planted-token/")
    assert standing() == [[3, 1, False, False]]


@pytest.mark.parametrize(
    "ordinary",
    [
        {"max_tokens": 5, "stop_seqs": ["\n\n", "</s>"], "system_message": "/no_think Answer and/or say so."},
        {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}, "provider": {"order": ["deepinfra/fp8"]}}},
        {"revision": "204b0d4e8d9ca5c0a90bf942fdb2a5969094adc0", "tokenizer": "Qwen/Qwen3-235B-A22B-Instruct-2507"},
        {"solver": "keep_last(messages=5)", "role_judge": "openai/gpt-5.4", "url": "http://127.0.0.1:8000/api/v1"},
    ],
)
def test_ordinary_settings_stay_as_they_are(ordinary):
    assert clean_settings(ordinary) == ordinary


def test_cleaning_what_is_clean_changes_nothing():
    pieces = [
        "https://", "s3://", "host", "/", "/home/", "~", "\\", "C:", "me@", "?", "a=b", "token", "=", ": ", "'",
        '"', " ", "v1", "Bearer ", "sk-12345678", "model.gguf", "{", "}", ",", "(", ")", "<redacted>",
    ]  # fmt: skip
    rng = random.Random(0)
    for _ in range(5000):
        once = clean_settings("".join(rng.choices(pieces, k=rng.randrange(1, 9))))
        assert clean_settings(once) == once


def test_a_token_from_the_environment_stays_out_of_a_log_whose_rows_are_all_new(server, monkeypatch):
    monkeypatch.setenv("LOCAL_BASE_URL", f"{server.url}/planted-token/v1")
    server.fail_rows(0)
    run(mrcr(data=file_of(1)), "openai-api/local/m")
    address = report_rows("logs")["address"].item()
    monkeypatch.delenv("LOCAL_BASE_URL")
    server.fail_rows()
    for epochs in (1, 2):
        assert resume_runs("logs", epochs=epochs)[0].lacking == 0
        assert "planted" not in text_of_log()
        assert set(report_rows("logs")["address"]) == {address}
