"""Sources, the cache and prepared folders."""

import gzip
import hashlib
import json
import os
import random
import re
import resource
import shutil
import time
from pathlib import Path

import certifi
import huggingface_hub.constants
import pytest
import tiktoken
from conftest import VOCABULARY_URL
from datasets import Dataset, DatasetDict
from inspect_ai import eval_retry
from support.api_bodies import Failure
from support.processes import Command, python, shell
from support.rows import make_row, prose, rows_in_bins, turns_of, write_rows
from support.running import ids, mrcr_command, panel, run
from support.servers import COMMIT, FileServer

from inspect_mrcr import MrcrError, check_data, generate_set, mrcr, prepare_data, report_table
from inspect_mrcr._util import text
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
        # What the client makes of HF_ENDPOINT and HF_HOME when it is imported.
        template = huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(os.environ["HF_ENDPOINT"], server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server


def test_the_hub_gives_only_the_pinned_files_of_one_count(hub, official):
    task = mrcr(4)
    assert [path.partition("resolve/")[2] for path in hub.requests] == [
        f"{FIXED}/4needle/4needle_{n}.parquet" for n in (0, 1)
    ]
    assert [record(task)[key] for key in ("dataset", "revision", "commit")] == ["openai/mrcr", "fixed", FIXED]
    assert sorted(sample.metadata["index"] for sample in task.dataset) == [0, 1, 2, 3]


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

    server.script = lambda request: Failure(400, "Bad luck") if len(server.requests) == 1 else request.answer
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
    assert output.count("golds are wrong") == 1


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


def test_a_folder_in_the_original_layout():
    write_rows("set/2needle.parquet", [make_row()])
    write_rows("set/8needle.parquet", [make_row(0, 8)])
    assert ids(mrcr(data="set")) == ["8needle_4k-8k_000"]
    assert ids(mrcr(2, data="set")) == ["2needle_4k-8k_000"]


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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "[{"}, "prompt is not a JSON list"),
        ({"prompt": '{"role": "user"}'}, "prompt is not a JSON list"),
        ({"prompt": '[{"role": "user", "content": null}]'}, "prompt is not a JSON list"),
        ({"answer": None}, "answer is empty"),
        ({"random_string_to_prepend": ""}, "random_string_to_prepend is empty"),
        ({"n_needles": 0}, "n_needles is '0'"),
    ],
)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_bad_row_is_named(change, message, suffix):
    with pytest.raises(MrcrError, match=f"rows.{suffix}, {'row 1' if suffix == 'parquet' else 'line 2'}: {message}"):
        mrcr(data=write_rows(f"rows.{suffix}", [make_row(), make_row(1) | change]))


@pytest.mark.parametrize(("suffix", "message"), [("parquet", "cut off"), ("jsonl", "line 2 is not a JSON")])
def test_a_cut_off_file_is_named(suffix, message):
    path = Path(write_rows(f"rows.{suffix}", rows_in_bins([2])))
    os.truncate(path, path.stat().st_size - 50)
    with pytest.raises(MrcrError, match=f"rows.{suffix}.*{message}"):
        mrcr(data=path)


def test_missing_columns_and_empty_files():
    with pytest.raises(MrcrError, match="no column answer, random_string_to_prepend, n_needles"):
        mrcr(data=write_rows("rows.parquet", [{"prompt": "[]"}]))
    with pytest.raises(MrcrError, match="has no rows"):
        mrcr(data=write_rows("rows.jsonl", []))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_lines_as_other_programs_write_them(encoding):
    row = make_row(0, ["é\u2028" + prose(0), prose(1)])
    line = json.dumps(row | {"prompt": json.loads(row["prompt"]), "n_needles": 2.0}, ensure_ascii=False)
    Path("rows.jsonl").write_bytes(f"\r\n{line}\r\n\r\n".encode(encoding))
    assert panel(run(mrcr(data="rows.jsonl")))["mean"] == 1


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_a_row_past_the_limit_is_refused(suffix, monkeypatch):
    monkeypatch.setattr(text, "MAX_ROW_SIZE", 50_000)
    with pytest.raises(MrcrError, match="above the limit"):
        check_data(data=write_rows(f"rows.{suffix}", [make_row(tokens=30_000)]))


def test_text_that_would_crash_the_tokenizer_is_refused():
    with pytest.raises(MrcrError, match="whitespace characters in a row"):
        mrcr(data=write_rows("rows.jsonl", [make_row(0, ["a" + " " * 2_000_000, "b"])]))


def test_each_distinct_text_is_tokenised_once(cache, monkeypatch):
    seen, encode = [], tiktoken.Encoding.encode_to_numpy

    def spy(self, text, **options):
        seen.extend(text.split("<|endoftext|>")[:-1])
        return encode(self, text, **options)

    monkeypatch.setattr(tiktoken.Encoding, "encode_to_numpy", spy)
    data = write_rows("rows.jsonl", [make_row(0, asked=1), make_row(0, asked=2), make_row(1)])
    mrcr(data=data)
    mrcr(data=data)
    assert len(seen) == len(set(seen)) > 10


def test_token_counts_are_tiktokens_on_seeded_awkward_texts():
    rng, encoding = random.Random(5), tiktoken.get_encoding("o200k_base")
    pieces = ["", " ", "\n\n", "'s", "12", "é", "日本", "<|", "|>", "<|endofprompt|>", "word", "."] * 9
    pieces += ["<|endoftext|>", "\ud83d"]
    rows = [make_row(n, ["".join(rng.choices(pieces, k=6)) for _ in range(4)]) for n in range(40)]
    for sample in mrcr(data=write_rows("rows.jsonl", rows)).dataset:
        texts = [message["content"] for message in json.loads(rows[sample.metadata["index"]]["prompt"])]
        assert sample.metadata["prompt_tokens"] == sum(len(encoding.encode_ordinary(text)) for text in texts)
        assert sample.metadata["answer_tokens"] == len(encoding.encode_ordinary(sample.target))


def test_the_cache_follows_a_change_that_keeps_size_and_time(cache):
    path = Path(write_rows("rows.jsonl", [make_row(1)]))
    before = path.stat()
    mrcr(data=path)
    path.write_bytes(path.read_bytes().replace(b"h000000001", b"h000000002"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert mrcr(data=path).dataset[0].target.startswith("h000000002")
    assert len(list(cache.glob("rows/*.zip"))) == 1


def test_damage_anywhere_in_the_cache_is_mended(cache):
    data = write_rows("rows.jsonl", rows_in_bins([2]))
    good = check_data(data=data)
    [store] = cache.glob("rows/*.zip")
    whole, rng = store.read_bytes(), random.Random(0)
    for place in [*rng.sample(range(len(whole)), 40), *range(len(whole) - 200, len(whole), 2)]:
        store.write_bytes(whole[:place] + bytes([whole[place] ^ rng.randint(1, 255)]) + whole[place + 1 :])
        assert check_data(data=data) == good
    for length in (0, 10, len(whole) // 2):
        store.write_bytes(whole[:length])
        assert check_data(data=data) == good


def test_a_run_outlives_its_cache(cache):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([2])))
    shutil.rmtree(cache)
    assert panel(run(task))["mean"] == 1


def test_a_full_disk_is_named_and_leaves_nothing_behind(cache):
    data = write_rows("rows.jsonl", rows_in_bins([30]))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        result = mrcr_command("prepare", "--data", data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1
    assert "MRCR_CACHE_DIR" in result.stderr
    assert [path.suffix for path in (cache / "rows").iterdir() if path.suffix != ".lock"] == []
    assert len(ids(mrcr(data=data))) == 30


def test_a_killed_build_and_two_at_once(cache):
    data = write_rows("rows.jsonl", [make_row(n) for n in range(40)])
    # The builder is held in the middle of its work: the vocabulary that it reads is a pipe with no writer.
    Path("pipe").mkdir()
    os.mkfifo(f"pipe/{hashlib.sha1(VOCABULARY_URL.encode()).hexdigest()}")
    builder = Command("mrcr", "prepare", "--data", data, env={"TIKTOKEN_CACHE_DIR": "pipe"})
    builder.wait_until(lambda: list(cache.glob("rows/.*.partial")))
    waiter = Command("mrcr", "prepare", "--data", data)
    builder.stop()

    audit = check_data(data=data)  # whichever of the two builds it, both must get a whole store

    assert sum(audit.rows.values()) == 40
    assert audit.findings == []
    assert "Ready" in waiter.finish()[1]
    assert not list(cache.glob("rows/.*.partial"))


def test_utf8_that_starts_after_a_long_stretch_of_ascii(monkeypatch):
    monkeypatch.setattr(text, "DETECTED_BYTES", 1000)
    rows = [make_row(0), make_row(1, ["é“x”", "b"])]
    Path("rows.jsonl").write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8")
    assert [sample.target for sample in mrcr(data="rows.jsonl").dataset] == [row["answer"] for row in rows]
