"""`mrcr compare --top-up`."""

import re
import shlex
import threading
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

import pytest
from support.api_bodies import Reply
from support.processes import Command
from support.rows import (
    chat_of,
    deepmind_row,
    file_of,
    make_row,
    row_of,
    rows_in_bins,
    rows_on_shared_chats,
    write_rows,
)
from support.running import PLENTY, mrcr_command, run, save_table, spoil_a_checksum
from support.scripted_runs import make_run
from support.servers import BAD_LUCK, HANG, TOO_LONG, ModelServer

from inspect_mrcr import MrcrError, compare_runs, deepmind_mrcr_v2, mrcr
from inspect_mrcr.toolbox.comparing.budget import TimeBudget


@pytest.fixture
def sides():
    """Each side has run one row of fourteen, and not the same one."""
    data = file_of(14)
    with ModelServer() as old, ModelServer() as new:
        for seed, (folder, server) in enumerate({"old": old, "new": new}.items()):
            run(mrcr(data=data, per_bin=1, seed=seed), **server.model(), log_dir=folder)
        yield old, new


def times_sent(server):
    return Counter(request.prefix for request in server.requests)


def test_a_stopped_top_up_goes_on_within_one_budget_and_buys_no_row_twice(sides):
    short = compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=4000)
    assert short.verdict == "undecided"
    sent = [len(server.requests) for server in sides]
    assert all(1 < rows <= 1 + 4000 / 500 for rows in sent)
    compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=4000)
    assert [len(server.requests) for server in sides] == sent

    result = mrcr_command(*shlex.split(short.advice[0].command)[1:])
    assert result.exit_code == 0
    assert result.stdout.startswith("Pass")
    assert "rows: +0.000" in result.stderr
    assert [set(times_sent(server).values()) for server in sides] == [{1}, {1}]
    assert len(sides[1].requests) < 14
    assert result.stdout == mrcr_command("compare", "old", "new", "--margin", 0.3).stdout


def test_a_broken_candidate_fails_at_the_first_look(sides):
    sides[1].script = lambda request: "No."
    assert compare_runs("old", "new", **PLENTY).verdict == "fail"
    assert len(sides[1].requests) == 10


def test_a_saved_baseline_stays_fixed_and_its_end_brings_other_ways_on(sides):
    old, new = sides
    mrcr_command("resume", "old", "-T", "per_bin=6")
    Path("old.csv").write_text(mrcr_command("report", "old", "--rows").stdout, "utf-8")
    comparison = compare_runs("old.csv", "new", top_up=True, budget=5, prices={"": (2, 8)})
    assert comparison.verdict == "undecided"
    assert len(old.requests) == 6
    assert {request.prefix for request in new.requests[1:]} <= times_sent(old).keys()
    assert comparison.by_needles[0].rows == 6
    larger_set, wider_margin = (shlex.split(advice.command)[1:] for advice in comparison.advice)
    assert mrcr_command(*wider_margin).exit_code == 0
    assert larger_set[:2] == ["generate", "gate.parquet"]
    more_rows = compare_runs("old.csv", "new", margin=0.3, **PLENTY).advice[0].command
    assert more_rows.startswith("mrcr resume LOGS -T per_bin=")


def test_a_server_that_keeps_failing_is_an_error_and_costs_no_budget(sides):
    sides[1].script = lambda request: BAD_LUCK
    with pytest.raises(MrcrError, match="keep failing"):
        compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=8000)
    sides[1].script = lambda request: request.answer
    assert compare_runs("old", "new", margin=0.3, top_up=True, budget_tokens=8000).verdict == "pass"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--top-up", "needs one budget"),
        ("--budget-tokens 1m", "is for --top-up"),
        ("--top-up --budget -1", "one budget"),
    ],
)
def test_a_top_up_needs_a_budget(flags, words):
    result = mrcr_command("compare", "old", "new", *flags.split())
    assert result.exit_code == 2
    assert words in result.stderr


class SmallCache:
    """A server that remembers only the last chat that it read."""

    def __init__(self):
        self.computed, self._chat, self._lock = 0, None, threading.Lock()

    def __call__(self, request):
        chat, tokens = chat_of(request), request.size // 2
        with self._lock:
            cached = tokens - 30 if chat == self._chat else 0
            self.computed += tokens - cached
            self._chat = chat
        return Reply(request.answer, prompt_tokens=tokens, cached_tokens=cached)


def test_whole_chats_are_bought_so_that_a_small_cache_reads_each_once():
    data = write_rows("set.jsonl", rows_on_shared_chats(12, 4, tokens=3000))
    with ModelServer() as old, ModelServer() as new:
        for folder, server in {"old": old, "new": new}.items():
            server.script = SmallCache()
            run(mrcr(data=data), **server.model(), limit=1, max_connections=16, log_dir=folder)
            server.script.computed = 0
        result = mrcr_command("compare", "old", "new", "--margin", 0.4, "--top-up", "--budget-tokens", "1m")
    assert result.exit_code == 0
    for side, server in {"baseline": old, "candidate": new}.items():
        questions = Counter(map(chat_of, server.requests))
        assert set(questions.values()) == {4}
        assert len(questions) < 12
        once_each = sum({chat_of(request): request.size // 2 for request in server.requests}.values())
        assert server.script.computed < 1.1 * once_each
        spent = f"Spent on the {side}: [\\d,]+ tokens sent, {server.script.computed:,} computed"
        assert re.search(spent, " ".join(result.stdout.split()))
        assert re.search(spent, " ".join(result.stderr.split()))


def started(data, old, new):
    for folder, server in {"old": old, "new": new}.items():
        run(mrcr(data=data), **server.model(), limit=1, log_dir=folder)


def test_the_cached_chat_is_finished_first_on_the_side_that_waited_for_the_other_to_start():
    data = write_rows("set.jsonl", rows_on_shared_chats(3, 4))
    with ModelServer() as old, ModelServer() as new:
        started(data, old, new)
        new.pages["/v1/models"] = lambda body: time.sleep(1) or {"data": []}
        compare_runs("old", "new", margin=0.1, **PLENTY)
    for server in (old, new):
        assert [len(list(questions)) for _, questions in groupby(server.requests, chat_of)] == [4, 4, 4]


@pytest.mark.parametrize("beyond_the_cliff", [TOO_LONG, "No."])
def test_the_longest_row_that_the_baseline_can_take_is_bought_first(beyond_the_cliff):
    """The baseline overflows on the last two, and the candidate's cliff is just before the one before them."""
    data = write_rows("set.jsonl", [make_row(n, tokens=20 * n) for n in range(40)])
    with ModelServer() as old, ModelServer() as new:
        old.script = lambda request: TOO_LONG if row_of(request) > 37 else request.answer
        new.script = lambda request: beyond_the_cliff if row_of(request) > 36 else request.answer
        started(data, old, new)
        [found] = compare_runs("old", "new", margin=0.5, **PLENTY).by_needles
    assert [row.id for row in found.regressions] == ["2needle_4k-8k_037"]
    assert found.rows < 20
    assert found.verdict == ("pass" if beyond_the_cliff == "No." else "undecided")


def test_a_baseline_that_scores_nothing_stops_the_top_up_and_is_named_as_the_cause():
    with ModelServer() as old, ModelServer() as new:
        old.script = new.script = lambda request: "No."
        started(file_of(40), old, new)
        result = mrcr_command("compare", "old", "new", "--top-up", "--budget-time", "1h")
    assert result.exit_code == 3
    assert result.stdout.startswith("Undecided: the baseline is not clearly better than guessing")
    assert result.stdout.endswith("mrcr report old\n")
    assert len(old.requests) <= 10


def test_a_candidate_that_is_wrong_whenever_its_cache_misses_fails():
    """It loses one row in four, which is within the margin."""
    data, cached = write_rows("set.jsonl", rows_on_shared_chats(12, 4)), set()

    def wrong_on_a_miss(request):
        is_hit = chat_of(request) in cached
        cached.add(chat_of(request))
        return request.answer if is_hit else "No."

    with ModelServer() as old, ModelServer() as new:
        new.script = wrong_on_a_miss
        started(data, old, new)
        result = mrcr_command("compare", "old", "new", "--margin", 0.4, "--top-up", "--budget-time", "1h")
    assert result.exit_code == 1
    assert "worse on each chat's first question (-1.000)" in result.stdout
    assert compare_runs("old", save_table("new", "new.csv"), margin=0.4).by_needles[0].has_lost_first_questions


def test_more_rows_are_bought_where_they_were_seen_to_cost_less(server):
    """The model thinks at length on the short rows, which makes them the dear ones."""
    data = write_rows("set.jsonl", [make_row(n, tokens=8200 * (n % 2)) for n in range(40)])
    server.script = lambda request: Reply(request.answer, output_tokens=50 if row_of(request) % 2 else 20_000)
    run(mrcr(data=data), log_dir="old")
    run(mrcr(data=data, per_bin=10), **server.model(), log_dir="new")
    comparison = compare_runs("old", "new", margin=0.14, top_up=True, budget=100, prices={"": (1, 10)})
    short, long = comparison.by_needles[0].bins
    assert short.rows < long.rows


def test_the_time_of_shared_chats_is_read_off_the_clock():
    run = make_run({"4k-8k": [1, 1], "8k-16k": [1, 1]}, facts={"transcript": "chat", "is_top_up": True})
    for minute, result in enumerate(run.results.values()):
        result.started = f"2026-01-01T00:0{minute}:00+00:00"
        result.seconds_with_waits = 40 if result.bin.label == "4k-8k" else 10
    costs = TimeBudget(3600).row_costs(run, {bin: [] for bin in run.in_source})
    assert list(costs.values()) == [40, 10]


def test_deepminds_few_chats_are_bought_in_parts_and_can_pass(server):
    rows = [deepmind_row(0, 1 + n % 2) for n in range(40)]
    data = write_rows("own.csv", rows)

    def answer(request):
        return Reply(rows["the second" in request.question[-200:]]["answer"], prompt_tokens=rows[0]["context_len"])

    server.script = answer
    for folder in ("old", "new"):
        run(deepmind_mrcr_v2(data=data, per_bin=1), **server.model(name=folder), log_dir=folder)
    assert compare_runs("old", "new", margin=0.3, force=True, same_server=True, **PLENTY).verdict == "pass"


@pytest.mark.parametrize(
    ("baseline", "candidate", "cause"),
    [({}, {"max_row_tokens": "8k"}, "length filter"), ({"bins": "4k-8k"}, {"bins": "8k-16k"}, "no bin in common")],
)
def test_sides_that_would_not_draw_the_same_rows_are_refused(baseline, candidate, cause):
    data = write_rows("rows.jsonl", rows_in_bins([1, 1]))
    run(mrcr(data=data, **baseline), log_dir="old")
    run(mrcr(data=data, **candidate), log_dir="new")
    with pytest.raises(MrcrError, match=cause):
        compare_runs("old", "new", **PLENTY)


def test_nothing_is_bought_while_a_damaged_log_may_hold_rows(sides):
    Path("new/2026-01-01T00-00-00_mrcr_cut.eval").write_bytes(b"PK")
    with pytest.raises(MrcrError, match="Nothing was sent"):
        compare_runs("old", "new", **PLENTY)
    assert [len(server.requests) for server in sides] == [1, 1]


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_top_up_that_cant_copy_a_log_leaves_both_folders_as_they_were(sides, side):
    [log] = Path(side).glob("*.eval")
    spoil_a_checksum(log)
    before = {path: path.read_bytes() for path in Path().glob("*/[!.]*")}
    with pytest.raises(MrcrError, match="Restore that log"):
        compare_runs("old", "new", **PLENTY)
    assert {path: path.is_file() and path.read_bytes() for path in Path().glob("*/[!.]*")} == before
    assert [len(server.requests) for server in sides] == [1, 1]


def test_all_the_steps_are_one_retry_in_which_the_sides_run_at_the_same_time(sides):
    both_have_a_row, folders = threading.Barrier(2, timeout=60), set()

    def answer_together(server):
        def script(request):
            folders.update(Path().glob("*/mrcr-retry-*"))
            if len(server.requests) == 2:
                both_have_a_row.wait()
            return request.answer

        server.script = script

    for server in sides:
        answer_together(server)
    result = mrcr_command("compare", "old", "new", "--margin", 0.1, "--top-up", "--budget-tokens", "1m")
    assert result.stderr.count("rows: +0.000") > 2
    assert len(folders) == 1
    assert not both_have_a_row.broken
    assert [len(list(Path(side).glob("[!.]*"))) for side in ("old", "new")] == [1, 1]


def test_each_side_of_a_killed_top_up_keeps_its_own_rows(sides):
    for server in sides:
        server.script = lambda request, server=server: HANG if server.requests.index(request) > 3 else request.answer
    process = Command("mrcr", "compare", "old", "new", "--top-up", "--budget-time", "1h")
    process.wait_until(lambda: all(len(server.requests) > 4 for server in sides))
    time.sleep(2)  # for Inspect's live buffer to have the answers
    process.stop()
    answered = [{request.prefix for request in server.requests[:4]} for server in sides]
    for server in sides:
        server.fail_rows()
    assert mrcr_command("resume", "old").exit_code == 0
    assert mrcr_command("resume", "new", "--dry-run").stderr.count("needles:") == 1
    assert compare_runs("old", "new", margin=0.3, **PLENTY).verdict == "pass"
    assert [own & times_sent(server).keys() for own, server in zip(answered, sides, strict=True)] == [set(), set()]
    assert [len(list(Path(side).glob("[!.]*"))) for side in ("old", "new")] == [1, 1]
