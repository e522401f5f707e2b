"""Writings from a model, each paid for once."""

import itertools
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.api_bodies import Failure, Reply
from support.rows import prose, turns_of
from support.running import STORED

from inspect_mrcr import MrcrError, check_data, generate_set, mrcr
from inspect_mrcr.data.sources.openai_mrcr import DEMO_FOLDER

SMALL = {"needles": 2, "bins": "4k-8k", "per_bin": 2}


def with_model(server, **options):
    return generate_set(
        "set.parquet", **SMALL | {"model": "openai-api/local/m"} | options, model_base_url=f"{server.url}/v1"
    )


def test_a_models_bad_writings_are_dropped_and_made_up_for(server):
    numbers, bad = itertools.count(), {1: Reply(" "), 5: Reply(prose("cut"), stop="length"), 7: prose(0, 100)}
    server.script = lambda request: bad.get(number := next(numbers)) or prose(number, 100)
    asked = []
    with_model(server, confirm=lambda calls: asked.append(calls) or True)
    assert sum(asked) + 1 == len(server.requests)  # the one that was cut is asked for again
    assert len(asked) > 1
    assert server.requests
    assert all(request.question.startswith("write a ") for request in server.requests)
    for turns in turns_of("set.parquet"):
        texts = [text for _, text in turns]
        assert len(set(texts)) == len(texts)
        assert {" ", prose("cut")} & set(texts) == set()
    assert check_data(data="set.parquet").findings == []


def test_what_was_paid_for_is_kept_and_a_stopped_run_resumes(server):
    numbers = itertools.count()
    server.script = lambda request: prose(n, 250) if (n := next(numbers)) < 9 else Failure(401, "Key expired")
    with pytest.raises(MrcrError, match=r"(?s)Key expired.*run the same command"):
        with_model(server, max_connections=3)
    journal = Path("set.writings.jsonl")
    assert len(journal.read_bytes().splitlines()) == 9
    assert not Path("set.parquet").exists()
    journal.write_bytes(journal.read_bytes() + b'{"format": 1, "mod')  # as a kill would leave it
    server.script, server.requests = lambda request: prose(next(numbers), 250), []

    first = with_model(server).path.read_bytes()

    calls = len(server.requests)
    assert len(journal.read_bytes().splitlines()) == 9 + calls
    assert with_model(server, force=True).path.read_bytes() == first
    assert len(server.requests) == calls
    assert generate_set("again.parquet", **SMALL, writings=journal).rows == {"4k-8k": 2}
    with pytest.raises(MrcrError, match="holds writings by openai-api/local/m"):
        with_model(server, force=True, model="openai-api/local/other")


def test_no_call_is_made_without_consent_and_few_to_a_useless_model(server):
    with pytest.raises(MrcrError, match="--yes"):
        with_model(server, confirm=lambda calls: False)
    assert not server.requests
    server.script = lambda request: "Always the same."
    with pytest.raises(MrcrError, match="Only 1 of 27 writings were usable"):
        with_model(server)


def test_writings_stored_with_the_first_release_are_not_paid_for_again(server):
    shutil.copy(STORED / "set.writings.jsonl", ".")
    assert with_model(server).rows == {"4k-8k": 2}
    assert not server.requests


def test_a_writing_that_the_server_broke_off_is_dropped(server):
    numbers, first_key = itertools.count(), []

    def script(request):
        first_key.append(request.question)
        return Reply("A fragm", stop="abort") if request.question == first_key[0] else prose(next(numbers), 250)

    server.script = script
    with_model(server)
    assert "A fragm" not in {text for turns in turns_of("set.parquet") for _, text in turns}
    assert '"dropped": "broken off"' in Path("set.writings.jsonl").read_text("utf-8")


def test_files_from_a_later_release_are_refused(server):
    Path("set.writings.jsonl").write_text('{"format": 2}\n', "utf-8")
    with pytest.raises(MrcrError, match="later release"):
        with_model(server)
    table = pq.read_table(DEMO_FOLDER / "2needle" / "2needle_0.parquet")
    pq.write_table(table.replace_schema_metadata({"inspect_mrcr": '{"format": 2}'}), "later.parquet")
    with pytest.raises(MrcrError, match="later release"):
        mrcr(data="later.parquet")
