"""A loop is a wrong answer, and on the user's own server it has an end."""

import random
import shutil

import pytest
from support.api_bodies import Failure, Reply
from support.rows import make_row, prose, row_of, task_of
from support.running import STORED, panel, results, run, scores
from support.servers import stream_of

from inspect_mrcr import grade, report_table, resume_runs, write_report
from inspect_mrcr.rules.outcomes import final_loop

CAP = 40_960


def as_vllm(server, window):
    server.pages = {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": window}]}}


def caps_sent(server):
    return [request.body.get("max_tokens") for request in server.requests]


def test_a_loop_is_asked_once_scored_as_it_stands_and_named(server, warnings):
    replies = [
        lambda r: Reply(r.answer[:200] + " no" * 20, "repetition"),
        lambda r: Reply(r.answer[:200] + " no" * 900, "length"),
        lambda r: Reply(r.answer + "\n \n" * 900, "length"),
        lambda r: Reply(r.answer[:200] + " no" * 31, None, prompt_tokens=0, output_tokens=0),  # as Ollama ends one
        lambda r: Reply("", "length", extra={"reasoning_content": f"Wait. {prose(9)} " * 9}),
        lambda r: Failure(500, "prediction aborted, token repeat limit reached"),
        lambda r: Reply(r.answer, "repetition"),
        lambda r: r.answer,
    ]
    server.script = lambda request: replies[row_of(request)](request)
    log = run(task_of(len(replies)), **server.model())
    assert results(log) == ["loop"] * 6 + ["right_needle"] * 2
    assert len(server.requests) == len(replies)
    first = make_row(0)
    assert scores(log)[0].value == grade(first["answer"][:200] + " no" * 20, first["answer"], "h000000000")
    assert [score.value for score in scores(log)[4:]] == [0, 0, 1, 1]
    assert all("loop" in score.explanation for score in scores(log)[:6])
    assert panel(log)["loop"] == 0.75
    assert report_table("logs").iloc[0]["loop"] == 6
    assert warnings("ran into a loop") == 1
    assert warnings("--max-tokens") == 0
    report = " ".join(write_report("logs").split())
    assert "a loop for m (6 of 8)" in report
    assert "--max-tokens" not in report


def test_a_stream_that_ends_with_no_reason_is_a_loop_only_if_it_stutters(server):
    endings = [" no" * 31, " and so"]
    server.script = lambda request: stream_of({"delta": {"content": request.prefix + endings[row_of(request)]}})
    loop, broken = results(run(task_of(2), **server.model(stream=True), max_retries=0))
    assert loop == "loop"
    assert "broke off" in broken


def test_a_copied_refrain_is_no_loop(server):
    song = prose(1) + "\nRow the boat ashore" * 40
    server.script = lambda request: Reply(request.answer[:-50], "length")
    assert results(run(task_of(1, needles=[song, prose(2)]), **server.model())) == ["output_cut"]


def test_any_piece_that_repeats_is_found_wherever_it_is_cut_and_a_list_is_not():
    rng = random.Random(0)
    for seed in range(40):
        piece = prose(seed, rng.choice([1, 3, 40, 900]))
        looping = piece * (5 + 500 // len(piece))
        assert final_loop(prose("start") + looping[: -rng.randrange(1, len(piece))])
        assert final_loop(looping + prose("end")) is None
    assert final_loop("".join(f"Message {n} is no poem. " for n in range(2000))) is None


@pytest.mark.parametrize(
    ("window", "max_tokens", "sent"), [(2**20, None, CAP), (2**20, 99_000, 99_000), (32_768, None, None)]
)
def test_our_own_server_gets_a_cap_unless_the_user_or_the_window_sets_one(server, window, max_tokens, sent):
    as_vllm(server, window)
    server.script = lambda request: Reply(request.answer[:99], "length")
    log = run(task_of(1), **server.model(), max_tokens=max_tokens)
    assert caps_sent(server) == [sent]
    assert log.plan.config.max_tokens == max_tokens
    assert ("40,960" in scores(log)[0].explanation) == (sent == CAP)


@pytest.mark.parametrize(
    ("behind", "sent"), [("hosted_vllm/m", CAP), ("anthropic/claude-opus-4-7", None), (None, None)]
)
def test_behind_a_gateway_only_our_own_server_gets_a_cap(server, behind, sent):
    routes = [{"model_name": "m", "litellm_params": {"model": behind}}] if behind else []
    server.pages = {"/model/info": {"data": routes}}
    run(task_of(1), **server.model())
    assert caps_sent(server) == [sent]


@pytest.mark.parametrize("client", ["compatible", "vllm", "sglang"])
def test_the_cap_makes_no_row_overflow(server, client):
    refusals = [
        Failure(400, "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens."),
        Failure(400, "max_tokens=40960 cannot be greater than max_model_len=12288."),
        Failure(400, "'max_tokens' or 'max_completion_tokens' is too large: 40960."),
        Failure(500, "Requested token count exceeds the model's maximum context length of 65536 tokens."),
        Failure(422, "Words that nobody has seen"),
    ]

    def script(request):
        if row_of(request) == len(refusals):
            return Failure(400, "Request prompt exceeds the KV memory budget")
        return refusals[row_of(request)] if request.body.get("max_tokens") else request.answer

    as_vllm(server, 65_536)
    server.script = script
    log = run(task_of(len(refusals) + 1), **server.model(client), max_retries=0)
    assert results(log) == ["right_needle"] * len(refusals) + ["context_overflow"]


def test_a_run_from_before_the_cap_is_finished_as_one_run(server):
    shutil.copytree(STORED / "sweep", "logs")
    as_vllm(server, 2**20)
    [line] = resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert line.lacking == 0
    assert caps_sent(server) == [CAP]
    assert report_table("logs")["line"].nunique() == 1
