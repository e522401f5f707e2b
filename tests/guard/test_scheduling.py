"""One row of a chat goes first, so that the others are read from the cache."""

import json
import random
import threading
import time
from collections import Counter
from itertools import groupby

import pyarrow.parquet as pq
import pytest
from support.api_bodies import Failure, Reply
from support.rows import chat_of, deepmind_row, row_of, rows_on_shared_chats, task_of, write_rows
from support.running import panel, run
from support.servers import BAD_LUCK, TOO_LONG

from inspect_mrcr import deepmind_mrcr_v2, mrcr


def with_cache(server, before_answering=lambda request: None):
    """A chat is cached once a request for it has been answered. Returns the requests that missed."""
    cached, misses = set(), []

    def script(request):
        if is_miss := chat_of(request) not in cached:
            misses.append(request)
        if isinstance(failure := before_answering(request), Failure):
            return failure
        cached.add(chat_of(request))
        return Reply(request.answer, cached_tokens=0 if is_miss else request.size // 3)

    server.script = script
    return misses


def marks(request):
    """The text of each part that has a breakpoint."""
    turns = request.body.get("messages") or request.body["input"]
    parts = [part for turn in turns if isinstance(turn["content"], list) for part in turn["content"]]
    return [part["text"] for part in parts if {"cache_control", "prompt_cache_breakpoint"} & part.keys()]


@pytest.fixture
def three_chats():
    return mrcr(data=write_rows("set.parquet", rows_on_shared_chats(3, 4)))


def test_one_row_of_each_chat_goes_first_and_the_chats_overlap(server, three_chats, warnings):
    leaders = threading.Barrier(3)
    misses = with_cache(server, lambda request: request in misses and leaders.wait(60))
    log = run(three_chats, **server.model(), max_connections=4)
    assert len(misses) == 3
    assert panel(log)["mean"] == 1
    assert warnings == []
    prompts = map(json.loads, pq.read_table("set.parquet")["prompt"].to_pylist())
    sent = {request.prefix: request.body["messages"] for request in server.requests}
    assert sent == {prompt[-1]["content"].split()[1]: prompt for prompt in prompts}


def test_the_next_row_leads_when_the_first_fails(server, three_chats):
    misses = with_cache(server, lambda request: request is misses[0] and BAD_LUCK)
    assert panel(run(three_chats, **server.model()))["rows_scored"] == 11
    assert len(misses) == 4


@pytest.mark.parametrize("seed", range(3))
def test_with_no_chats_ahead_a_shared_chat_has_the_server_to_itself(server, seed):
    rows = random.Random(seed).sample(rows_on_shared_chats(12, 4), 20)
    events = []

    def answer_slowly(request):
        events.append(chat_of(request))
        time.sleep(0.2)
        events.append(chat_of(request))
        return request.answer

    server.script = answer_slowly
    run(mrcr(data=write_rows("set.jsonl", rows), chats_ahead=0), **server.model())
    questions = Counter(map(chat_of, server.requests))
    turns = Counter(chat for chat, _ in groupby(events))
    assert 1 in questions.values()
    assert {turns[chat] for chat in questions if questions[chat] > 1} == {1}


def test_with_no_chats_ahead_rows_that_share_no_chat_still_overlap(server):
    rows = rows_on_shared_chats(4, 2)
    together = threading.Barrier(3, timeout=60)
    with_cache(server, lambda request: row_of(request) > 1 and together.wait())
    log = run(mrcr(data=write_rows("set.jsonl", [rows[1], *rows[::2]]), chats_ahead=0), **server.model())
    assert panel(log)["rows_scored"] == 5
    assert not together.broken


@pytest.mark.parametrize(("client", "back"), [("anthropic", 2), ("gpt-5.6", 3)])
def test_the_breakpoint_is_at_the_end_of_the_shared_turns(server, client, back):
    server.script = lambda request: TOO_LONG
    run(mrcr(data=write_rows("rows.jsonl", rows_on_shared_chats(1, 2))), **server.model(client))
    assert len(server.requests) == 2
    assert [marks(request) for request in server.requests] == [[r.messages[-back]["content"]] for r in server.requests]


def test_the_users_flag_turns_caching_off(server, three_chats):
    run(three_chats, **server.model("anthropic"), limit=5, cache_prompt=False)
    assert [marks(request) for request in server.requests] == [[]] * 5


@pytest.mark.parametrize("client", ["anthropic", "gpt-5.6", "compatible"])
def test_a_transcript_is_split_before_its_question_only_for_those_who_need_it(server, client):
    rows = [deepmind_row(0, asked) for asked in (1, 2)]
    server.script = lambda request: TOO_LONG
    run(deepmind_mrcr_v2(data=write_rows("own.csv", rows)), **server.model(client))
    shared = rows[0]["queries"].rpartition("User: Prepend")[0]
    assert {request.question for request in server.requests} == {row["queries"] for row in rows}
    assert [marks(request) for request in server.requests] == [[] if client == "compatible" else [shared]] * 2
    assert not any("cache_control" in request.body for request in server.requests)


def test_epochs_repeat_a_prompt_from_the_cache(server, warnings):
    task = task_of(5)
    misses = with_cache(server)
    run(task, **server.model("anthropic"), epochs=3)
    assert len(misses) == 5
    assert len(server.requests) == 15
    assert all(marks(request) == [request.question] for request in server.requests)
    assert warnings == []


@pytest.mark.parametrize("options", [{}, {"max_connections": 3}])
def test_a_rows_epochs_run_together_however_many_rows_there_are(server, options):
    misses = with_cache(server)
    run(task_of(45), **server.model("anthropic"), epochs=2, **options)
    assert len(misses) == 45
    assert [marks(request) for request in server.requests] == [[request.question] for request in server.requests]
    rows = [request.prefix for request in server.requests]
    assert len(rows) == 90
    if options:  # with more connections, the order in which requests arrive is chance
        assert max(place - rows.index(row) for place, row in enumerate(rows)) < 12


def test_the_wait_for_a_chats_first_row_is_not_on_a_rows_clock(server, three_chats):
    log = run(three_chats, **server.model(), limit=6)
    chats = {}
    for sample in sorted(log.samples, key=lambda sample: sample.started_at):
        chats.setdefault(sample.metadata["transcript"], []).append(sample)
    leader, *followers = max(chats.values(), key=len)
    answered = next(event.completed for event in leader.events if event.event == "model")
    assert min(follower.started_at for follower in followers) >= answered.isoformat()
