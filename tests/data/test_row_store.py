"""The cache."""

import hashlib
import os
import random
import resource
import shutil
from pathlib import Path

from conftest import VOCABULARY_URL
from support.processes import Command
from support.rows import file_of, make_row, rows_in_bins, write_rows
from support.running import ids, mrcr_command, panel, run

from inspect_mrcr import check_data, mrcr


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
    data = file_of(40)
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
