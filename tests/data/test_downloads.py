"""The Hub, and sets in any form that the datasets library reads."""

import gzip
import hashlib
import json
import os
import re
import shutil
import time
from pathlib import Path

import certifi
import pytest
from datasets import Dataset, DatasetDict
from inspect_ai import eval_retry
from support.processes import python, shell
from support.rows import file_of, make_row, row_of, rows_in_bins, turns_of, write_rows
from support.running import ids, mrcr_command, panel, report_text, run, save_table
from support.servers import BAD_LUCK, COMMIT, FileServer

from inspect_mrcr import MrcrError, check_data, generate_set, mrcr, prepare_data, report_table, resume_runs
from inspect_mrcr.data.sources import openai_mrcr

FIXED, ORIGINAL = "f4c69fae7cf81f7ca26b9fee34b392a50f6b8a1d", "204b0d4e8d9ca5c0a90bf942fdb2a5969094adc0"


def record(task):
    return task.metadata["mrcr"]


@pytest.fixture
def halves():
    rows = rows_in_bins([2, 2], needles=4)
    return [Path(write_rows(f"copy/4needle/4needle_{n}.parquet", rows[2 * n : 2 * n + 2])) for n in (0, 1)]


@pytest.fixture
def official(halves, monkeypatch):
    """The real files aren't here, so these take their place in the table of hashes."""
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in halves]
    monkeypatch.setitem(openai_mrcr.FIXED_SHA256, 4, hashes)


@pytest.fixture
def hub(halves, cache, tmp_path, monkeypatch):
    old = [
        {name: cell for name, cell in make_row(n, 4, tokens=n * 140_000).items() if name != "date_added"}
        for n in (0, 1)
    ]
    whole, base = Path(write_rows("old.parquet", old)).read_bytes(), "/datasets/openai/mrcr/resolve"
    files = {f"{base}/{FIXED}/4needle/{path.name}": path.read_bytes() for path in halves}
    files |= {f"{base}/{commit}/4needle.parquet": whole for commit in (ORIGINAL, "a" * 40)}
    files[f"{base}/{FIXED}/2needle/2needle_0.parquet"] = b"not asked for"
    with FileServer(files) as server:
        server.stand_in_for_hub(monkeypatch, tmp_path / "hub")
        yield server


def test_the_hub_gives_only_the_pinned_files_of_one_count(hub, official):
    task = mrcr(4)
    assert [path.partition("resolve/")[2] for path in hub.requests] == [
        f"{FIXED}/4needle/4needle_{n}.parquet" for n in (0, 1)
    ]
    assert [record(task)[key] for key in ("dataset", "revision", "commit")] == ["openai/mrcr", "fixed", FIXED]
    assert sorted(sample.metadata["index"] for sample in task.dataset) == [0, 1, 2, 3]


def test_a_table_of_the_published_set_is_checked_with_no_flag(hub, official, monkeypatch):
    run(mrcr(4, per_bin=1), "mrcr/random-needle")
    table = save_table("logs", replies=True)
    monkeypatch.setenv("MRCR_CACHE_DIR", "readers-cache")
    result = mrcr_command("grade", table)
    assert "on openai/mrcr, 4 needles" in result.stdout
    assert result.exit_code == 0
    assert f"commit {FIXED[:7]}" in report_text(table, show_all=True)


def test_after_prepare_a_run_needs_no_hub_and_no_vocabulary(hub):
    status, output = shell("mrcr", "prepare", "--needles", "4", env={"HF_ENDPOINT": hub.url, "HF_HOME": "hf"})
    assert status == 0, output
    assert len(hub.requests) == 2
    arguments = ["eval", "inspect_mrcr/mrcr_4needle", "--model", "mrcr/oracle", "--display", "plain"]
    status, output = shell("inspect", *arguments, env={"TIKTOKEN_CACHE_DIR": "empty"})
    assert status == 0, output
    assert "official SHA-256" in " ".join(output.split())  # these are not the real files, and it says so
    assert report_table("logs").iloc[-1][["dataset", "score", "rows_scored"]].tolist() == ["custom", 1, 4]


def test_the_cure_for_a_failed_xet_download(hub):
    hub.has_blocked_xet = True
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": "hf", "SSL_CERT_FILE": certifi.where()}  # Xet's client needs some
    status, output = shell("mrcr", "prepare", "--needles", "4", env=env)
    assert status == 1
    assert "403" in output
    assert "HF_HUB_DISABLE_XET=1" in output

    status, _ = shell("mrcr", "prepare", "--needles", "4", env=env | {"HF_HUB_DISABLE_XET": "1"})
    assert status == 0


def test_other_revisions(hub, caplog):
    tasks = [mrcr(4, revision=revision) for revision in ("original", ORIGINAL[:8], "a" * 40)]
    assert [record(task)["revision"] for task in tasks] == ["original", "original", "a" * 40]
    assert tasks[0].dataset[0].metadata["date_added"] is None
    with pytest.raises(MrcrError, match=r"HTTP 404.*revision"):
        mrcr(4, revision="b" * 40)


def test_helms_protocol_and_its_overrides(hub, server):
    log = run(mrcr(4, protocol="helm"), **server.model(), log_dir="helm")
    assert server.requests[0].body["max_tokens"] == 2000
    assert server.requests[0].body["temperature"] == 0
    assert [sample.metadata["index"] for sample in log.samples] == [0]
    assert report_table("helm").iloc[0][["protocol", "revision"]].tolist() == ["helm", "original"]

    run(mrcr(4, protocol="helm"), max_tokens=50, log_dir="changed")
    run(mrcr(4, protocol="helm"), temperature=1, log_dir="changed")
    run(mrcr(4, protocol="helm", revision="fixed"), log_dir="changed")
    assert len(run(mrcr(4, protocol="helm", max_words="1m"), log_dir="changed").samples) == 2
    assert set(report_table("changed")["protocol"]) == {"helm (modified)"}


@pytest.mark.parametrize("options", [{}, {"revision": "original"}, {"protocol": "helm"}])
def test_a_run_of_the_published_set_is_resumed_on_its_own_revision(hub, official, server, monkeypatch, options):
    server.fail_rows(0)
    run(mrcr(4, **options), **server.model())
    first_try = next(request.body for request in server.requests if row_of(request) == 0)
    server.fail_rows()
    monkeypatch.setenv("MRCR_CACHE_DIR", "another-machine")
    assert resume_runs("logs")[0].lacking == 0
    assert [request.body for request in server.requests] == [first_try]
    assert set(report_table("logs")["protocol"]) == {options.get("protocol", "openai")}


def test_the_official_turns_can_be_dealt_anew(hub):
    halves = ["0.parquet", "1.parquet"]
    for n, half in enumerate(halves):
        # A second key that repeats, which the needles can hide among.
        row = make_row(n, 4, others=60)
        rows = [row | {"prompt": re.sub(r"thing\d+", "thing", row["prompt"], count=8)}]
        hub.files[f"/datasets/openai/mrcr/resolve/{FIXED}/4needle/4needle_{n}.parquet"] = Path(
            write_rows(half, rows)
        ).read_bytes()
    generate_set("set.parquet", needles=4, bins="4k-8k", per_bin=2, writings="official")
    sources = [set(turns_of(half)[0]) for half in halves]
    for turns in map(set, turns_of("set.parquet")):
        assert turns <= sources[0] | sources[1]
        assert all(turns & source for source in sources)
    assert check_data(data="set.parquet").findings == []


@pytest.mark.parametrize("data", ["openai/mrcr", "hf://datasets/openai/mrcr"])
def test_the_default_can_be_named(hub, official, data):
    assert record(mrcr(4, data=data)) == record(mrcr(4))


def test_another_hub_dataset_by_its_id_or_address(hub, server):
    rows = rows_in_bins([3])
    base = f"/datasets/lab/set/resolve/{COMMIT}"
    hub.files[f"{base}/data/train-00000-of-00001.parquet"] = Path(write_rows("part.parquet", rows)).read_bytes()
    expected = record(mrcr(data=Dataset.from_list(rows)))["sha256"]
    assert record(mrcr(data="hf://datasets/lab/set@main/data"))["sha256"] == expected
    assert len(ids(mrcr(data="hf://datasets/lab/set/data/train-00000-of-00001.parquet"))) == 3

    server.script = lambda request: BAD_LUCK if len(server.requests) == 1 else request.answer
    first = run("inspect_mrcr/mrcr", task_args={"data": "lab/set"}, **server.model(), max_connections=1)
    [second] = eval_retry(first.location)
    assert second.status == "success"
    assert second.eval.metadata["mrcr"]["sha256"] == expected
    assert len(server.requests) == 4


@pytest.mark.parametrize(("status", "data"), [(None, "lab/private"), (401, None), (429, None), (429, "lab/set")])
def test_a_hub_error_gives_its_status_and_names_the_token(hub, monkeypatch, status, data):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the client's waits between its retries
    hub.status = status
    with pytest.raises(MrcrError, match=f"HTTP {status or 401}.*HF_TOKEN"):
        mrcr(4, data=data)


def test_the_same_rows_are_the_same_set_in_every_form_that_datasets_reads():
    rows = rows_in_bins([2, 1])
    dataset = Dataset.from_list(rows)
    dataset.save_to_disk("saved")
    DatasetDict(test=dataset).save_to_disk("splits")
    write_rows("pushed/data/train-00000-of-00002.parquet", rows[:1])
    write_rows("pushed/data/train-00001-of-00002.parquet", rows[1:])
    Path("rows.json").write_text(json.dumps(rows), "utf-8")
    Path("rows.jsonl.gz").write_bytes(gzip.compress(Path(write_rows("rows.ndjson", rows)).read_bytes()))
    tasks = [mrcr(data=data) for data in (dataset, "saved", "splits", "pushed", "rows.json", "rows.jsonl.gz")]
    assert len({record(task)["sha256"] for task in tasks}) == 1
    assert all(ids(task) == ids(mrcr(data="rows.ndjson")) for task in tasks)
    assert panel(run(tasks[0]))["mean"] == 1
    assert record(mrcr(data=dataset.select([0, 1])))["sha256"] != record(tasks[0])["sha256"]
    with pytest.raises(MrcrError, match="the splits a, b"):
        mrcr(data=DatasetDict(a=dataset, b=dataset))
    Path("rows.json").write_text("[{", "utf-8")
    with pytest.raises(MrcrError, match=r"could not read .*rows\.json"):
        mrcr(data="rows.json")


def test_the_original_revision_warns_once(hub):
    program = "from inspect_mrcr import mrcr; mrcr(4, protocol='helm'); mrcr(4, revision='original')"
    status, output = python(program, env={"HF_ENDPOINT": hub.url, "HF_HOME": "hf"})
    assert status == 0
    assert output.count("answers are wrong") == 1


def test_an_unreachable_hub_is_never_replaced_by_the_demo(cache, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # the client's waits between its retries
    with pytest.raises(MrcrError, match=r"Could not download openai/mrcr.*data=.*mrcr prepare"):
        mrcr(2)


def test_a_local_copy_is_official_only_if_whole(halves, official, cache):
    assert record(mrcr(data="copy"))["dataset"] == "openai/mrcr"
    assert record(mrcr(data="copy/4needle"))["revision"] == "fixed"
    assert record(mrcr(data=halves[1]))["dataset"] == "custom"
    with pytest.raises(MrcrError, match="holds the fixed revision"):
        mrcr(data="copy", revision="original")


def test_a_prepared_folder_is_the_same_data_with_no_network_and_no_vocabulary(hub):
    made = prepare_data(needles=4, revision="original", to="carry")
    shutil.move("carry", "cluster")
    write_rows("plain.jsonl", [make_row()])
    program = """
import json, inspect_mrcr
print(json.dumps([inspect_mrcr.mrcr(data=data).metadata["mrcr"] for data in ("demo", "cluster")]))
inspect_mrcr.mrcr(data="plain.jsonl")
"""
    _, output = python(program, env={"TIKTOKEN_CACHE_DIR": "empty", "MRCR_CACHE_DIR": "new"})
    demo, carried = json.loads(next(line for line in output.splitlines() if line.startswith("[{")))
    assert carried["dataset"] == "openai/mrcr"
    assert carried["revision"] == "original"
    assert carried["sha256"] == made.sha256
    assert carried["source_rows"] == made.rows == {"4k-8k": 1, "128k-256k": 1}
    assert demo["dataset"] == "demo"
    assert "TIKTOKEN_CACHE_DIR" in output.splitlines()[-1]  # so the vocabulary really was out of reach


def test_a_prepared_folder_that_was_badly_carried_is_refused(halves):
    for number, (damage, message) in enumerate(
        [
            (lambda folder: (folder / "4needle_1.parquet").unlink(), "another part is missing"),
            (lambda folder: os.truncate(folder / "4needle_1.parquet", 100), "has changed since it was prepared"),
            (lambda folder: os.truncate(folder / "4needle_0.parquet.mrcr.json", 100), "is damaged"),
        ]
    ):
        assert mrcr_command("prepare", "--data", "copy", "--to", number).exit_code == 0
        damage(Path(str(number), "4needle"))
        with pytest.raises(MrcrError, match=message):
            mrcr(data=str(number))


def test_prepare_does_not_overwrite_other_data(halves):
    before = halves[0].read_bytes()
    with pytest.raises(MrcrError, match="already holds other data"):
        prepare_data(data="demo", needles=4, to="copy")
    assert halves[0].read_bytes() == before


def test_counts_that_were_edited_after_they_were_prepared_are_refused():
    prepare_data(data=file_of(1), to="carry")
    path = Path("carry/2needle/2needle_0.jsonl.mrcr.json")
    notes = json.loads(path.read_bytes())
    notes["counts"][0][0] = 9000
    path.write_text(json.dumps(notes), "utf-8")
    with pytest.raises(MrcrError, match="is damaged"):
        mrcr(data="carry")
