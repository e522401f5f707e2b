"""A server that drops a part of a prompt, and answers as if nothing had happened."""

import random
import shlex

import pytest
from inspect_ai import score
from inspect_ai.log import read_eval_log
from support.api_bodies import Reply
from support.billing import count
from support.rows import chat_of, make_row, prose, rows_on_shared_chats, write_rows
from support.running import keep_last, mrcr_command, panel, results, run
from support.servers import ModelServer

from inspect_mrcr import compare_runs, guarded_generate, mrcr, mrcr_scorer, report_rows, report_table


def rows_of(*tokens):
    return mrcr(data=write_rows("rows.jsonl", [make_row(n, tokens=size) for n, size in enumerate(tokens)]))


def tokens_in(request):
    return sum(count(message["content"]) for message in request.messages)


def with_window(server, window):
    server.pages = {"/v1/models": {"data": [{"id": "m", "max_model_len": window}]}}


def keeping(window):
    def script(request):
        tokens = tokens_in(request)
        return Reply(request.answer if tokens <= window else f"{request.prefix}No.", prompt_tokens=min(tokens, window))

    return script


def test_a_cut_is_an_overflow_that_keeps_its_reply_and_is_run_again(server):
    server.script = keeping(8192)
    log = run(rows_of(5000, 12_000, 30_000), **server.model(), max_samples=1)
    assert results(log) == ["right_needle", "context_overflow", "context_overflow"]
    assert panel(log)["rows_scored"] == 1
    assert all(sample.output.completion.startswith("h0") for sample in log.samples)
    assert report_table("logs").iloc[-1]["partial"]
    regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
    assert results(regraded) == results(log)

    server.script = keeping(2**20)
    assert mrcr_command("resume", "logs", "--overflow").exit_code == 0
    assert report_rows("logs")["official"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_is_judged_alike_whichever_comes_first(server, order):
    server.script = keeping(7000)
    log = run(rows_of(*[5000, 10_000, 6000, 11_000][::order]), **server.model(), max_samples=1)
    assert results(log)[::order] == ["right_needle", "context_overflow"] * 2


def test_the_window_shows_a_small_cut_and_clears_a_denser_tokenizer(server):
    with_window(server, 8192)
    server.script = keeping(8192)
    assert results(run(rows_of(8000), **server.model())) == ["context_overflow"]

    server.script = lambda request: Reply(request.answer, prompt_tokens=round(0.65 * tokens_in(request)))
    assert results(run(rows_of(5000), **server.model())) == ["right_needle"]
    server.pages = {}
    assert results(run(rows_of(5000), **server.model())) == ["context_overflow"]


def test_a_gateways_claim_of_a_window_clears_nothing(server):
    route = {"model_name": "m", "litellm_params": {"model": "ollama/m"}, "model_info": {"max_input_tokens": 2**17}}
    server.pages = {"/model/info": {"data": [route]}}
    server.script = keeping(4096)
    assert results(run(rows_of(10_000), **server.model())) == ["context_overflow"]


def test_small_cuts_to_one_count_are_marked_in_the_report_and_never_support_a_pass():
    with ModelServer() as old, ModelServer() as new:
        for folder, server in {"old": old, "new": new}.items():
            server.script = keeping(8192)
            run(rows_of(8000, 8000, 9400, 9400), **server.model(), log_dir=folder)
            server.script = keeping(2**20)
        undecided = mrcr_command("compare", "old", "new", "--margin", 0.9)
        assert undecided.exit_code == 3
        assert undecided.stdout.startswith("Undecided: a server may have cut the prompt of 4 of the rows compared.")

        for advice in compare_runs("old", "new", margin=0.9).advice:
            assert mrcr_command(*shlex.split(advice.command)[1:]).exit_code == 0
    assert compare_runs("old", "new", margin=0.9).verdict == "pass"


HONEST_COUNTS = {
    "a system prompt": lambda request: tokens_in(request) + 2000,
    "the examples are cached": lambda request: tokens_in(request) - count(request.messages[0]["content"]),
    "the examples are reported as cached": tokens_in,
    "a placeholder": lambda request: 1024,
    "no count": lambda request: 0,
}


@pytest.mark.parametrize("reason", HONEST_COUNTS)
def test_an_honest_server_loses_no_row_and_gets_no_mark(server, reason):
    rng = random.Random(reason)
    rows = [make_row(n, tokens=rng.randrange(2000, 14_000)) for n in range(8)]
    rows = [row | {"prompt": row["prompt"].replace("Worked examples.", prose(0, 1500))} for row in rows]
    cached = 1500 if "reported" in reason else 0
    server.script = lambda request: Reply("No.", prompt_tokens=HONEST_COUNTS[reason](request), cached_tokens=cached)
    run(mrcr(data=write_rows("rows.jsonl", rows)), **server.model())
    rows = report_rows("logs")
    assert rows["official"].count() == 8
    assert not rows["prompt_cut"].any()


def test_a_count_that_leaves_out_the_cache_is_no_cut(server):
    cached = set()

    def script(request):
        tokens = 2048 if chat_of(request) in cached else tokens_in(request)
        cached.add(chat_of(request))
        return Reply("No.", prompt_tokens=tokens)

    server.script = script
    log = run(mrcr(data=write_rows("rows.jsonl", rows_on_shared_chats(2, 2, tokens=9000))), **server.model())
    assert [sample.scores["mrcr_scorer"].metadata["prompt_cut"] for sample in log.samples] == [False] * 4


def test_a_solver_that_shortens_the_row_is_no_cut(server):
    server.script = lambda request: Reply("No.", prompt_tokens=tokens_in(request))
    task = mrcr(data=write_rows("rows.jsonl", [make_row(n, others=90 << n) for n in range(3)]))
    run(task, **server.model(), solver=[keep_last(90), guarded_generate()])
    rows = report_rows("logs")
    assert rows["official"].count() == 3
    assert not rows["prompt_cut"].any()


def test_a_cut_is_seen_in_what_a_solver_has_shortened(server):
    server.script = lambda request: Reply("No.", prompt_tokens=4096)
    task = mrcr(data=write_rows("rows.jsonl", [make_row(others=400)]))
    assert results(run(task, **server.model(), solver=[keep_last(500), guarded_generate()])) == ["context_overflow"]
