"""What Windows refuses, imitated on Linux. Windows itself is not tested."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from support.rows import file_of, make_row
from support.running import ids, mrcr_command, panel, run, run_with_row_1_failing, standing

from inspect_mrcr import mrcr
from inspect_mrcr.toolbox.ledger import places


def is_in_use(path):
    """Open or mapped into memory, by this process."""
    opened = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            opened.append(descriptor.readlink())
    return path in opened or f" {path}\n" in Path("/proc/self/maps").read_text("utf-8")


@pytest.fixture
def refused(monkeypatch, cache):
    """The files in the cache that were replaced or deleted while they were in use."""
    if not Path("/proc/self/maps").exists():
        pytest.skip("needs Linux's /proc")
    files, replace, unlink = [], os.replace, os.unlink

    def note(name, dir_fd=None):
        path = (Path(f"/proc/self/fd/{dir_fd}") / name if dir_fd else Path(name)).resolve()
        if path.is_relative_to(cache) and path.suffix in (".zip", ".arrow") and is_in_use(path):
            files.append(path)

    monkeypatch.setattr(os, "replace", lambda source, target: note(target) or replace(source, target))
    monkeypatch.setattr(os, "unlink", lambda name, **where: note(name, **where) or unlink(name, **where))
    return files


def test_an_index_that_is_out_of_date_is_closed_before_it_is_replaced(refused):
    mrcr_command("prepare", "--data", file_of(1))
    assert len(ids(mrcr(data=file_of(2)))) == 2
    assert refused == []


def test_an_index_that_is_damaged_is_closed_before_it_is_replaced(refused, cache):
    task = mrcr(data=file_of(30))  # too many for the file's buffer to hold
    [index] = cache.glob("rows/*.zip")
    with index.open("r+b") as file:
        file.seek(100)
        file.write(b"damage")
    assert panel(run(task, limit=1))["mean"] == 1
    assert b"damage" not in index.read_bytes()
    assert refused == []


def test_a_converted_set_is_let_go_before_its_files_are_deleted(refused):
    Path("rows.json").write_text(json.dumps([make_row()]), encoding="utf-8")
    assert len(ids(mrcr(data="rows.json"))) == 1
    assert refused == []


def test_a_mended_log_is_found_although_fsspec_spells_its_path_in_another_way(server, monkeypatch):
    """On Windows it has `C:/logs` for `C:\\logs`."""
    log = Path(run_with_row_1_failing(server).location).absolute()
    log.write_bytes(log.read_bytes()[:-200])
    find = places._find

    def find_in_another_spelling(place, recursive):
        return [location.replace("/./", "/").replace("/logs/", "/./logs/") for location in find(place, recursive)]

    monkeypatch.setattr(places, "_find", find_in_another_spelling)
    assert mrcr_command("resume", log).exit_code == 0
    assert server.rows_sent == [1]
    assert standing() == [[3, 1, False, False]]
