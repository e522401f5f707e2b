"""Who answered is recorded, and one model's replies never count as another's."""

import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
from inspect_ai.log import ProvenanceData, exclude_samples, invalidate_samples, read_eval_log, write_eval_log
from inspect_ai.model import ModelCall
from support.api_bodies import Failure, Reply, chat_completion, gemini_response, openai_response
from support.rows import file_of, row_of, write_rows
from support.running import PLENTY, STORED, mrcr_command, report_text, run
from support.servers import BAD_LUCK, TOO_LONG, ModelServer, Raw

from inspect_mrcr import (
    MrcrError,
    compare_runs,
    grade_replies,
    mrcr,
    report_rows,
    report_table,
    resume_runs,
    write_report,
)
from inspect_mrcr.guard.notices import SEVERAL_ANSWERERS
from inspect_mrcr.rules.answerers import answerer_in
from inspect_mrcr.scoring.responses import body_of


def some_rows(count=4, **options):
    return mrcr(data=file_of(count), **options)


def serve(server, model="m", is_right=True, failing=()):
    def script(request):
        if failing and row_of(request) in failing:
            return BAD_LUCK
        return Reply(request.answer if is_right else "No.", model=model)

    server.script, server.requests = script, []


def as_llama_cpp(server, path, size=1000):
    server.pages["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp", "meta": {"size": size}}]}
    server.pages["/props"] = {"model_path": path}


def as_vllm(server, root):
    server.pages["/v1/models"] = {"data": [{"id": "m", "max_model_len": 65536, "root": root}]}


def as_sglang(server, path, version="default", page="/model_info"):
    server.pages["/v1/models"] = {"data": [{"id": "m", "owned_by": "sglang", "max_model_len": 65536, "root": "m"}]}
    server.pages[page] = {"model_path": path, "weight_version": version}


def as_ollama(server, digest):
    server.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 65536, "digest": digest}]}


@pytest.mark.parametrize("client", ["compatible", "gpt-5.6", "anthropic", "google"])
def test_the_report_and_the_methods_say_who_answered_a_retired_name(server, client):
    serve(server, "newer-2026-11-05")
    run(some_rows(1), **server.model(client))
    assert report_rows("logs")["answered_by"].tolist() == ["newer-2026-11-05"]
    assert "was answered by newer-2026-11-05" in report_text()
    assert "was answered by newer-2026-11-05" in report_text(show_all=True).partition("Methods:")[2]
    assert not report_table("logs")["partial"].any()


def test_a_streamed_reply_and_an_imported_one_name_their_model_and_host(server):
    def streamed(request):
        choice = {"index": 0, "delta": {"role": "assistant", "content": request.answer}, "finish_reason": "stop"}
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "choices": [choice]}
        return Raw([chunk | {"model": "lab/m", "provider": "Alpha"}])

    server.script = streamed
    task = some_rows(1)
    run(task, **server.model("openrouter", stream=True))
    body = chat_completion(Reply(task.dataset[0].target, prompt_tokens=900, model="lab/m", host="Alpha"))
    replies = write_rows("replies.jsonl", [{"id": task.dataset[0].id, "reply": body}])
    grade_replies(replies, name="batch", data="rows.jsonl")
    assert report_rows("logs")[["answered_by", "upstream_host"]].to_numpy().tolist() == [["lab/m", "Alpha"]] * 2


def test_a_name_of_any_length_or_content_stays_short_text(server):
    serve(server, "\x1b[2J" + "long  name\n" * 5000, failing={1})
    run(some_rows(2), **server.model())
    serve(server, "\x1b[2J" + "long  name\n" * 5000)
    assert resume_runs("logs")[0].lacking == 0
    [name] = set(report_rows("logs")["answered_by"])
    assert name.isprintable()
    assert len(name) <= 300


def test_several_hosts_in_one_run_get_one_warning_and_a_score_each(server, warnings):
    def script(request):
        return Reply("No.", host="Cheap") if row_of(request) < 2 else Reply(request.answer, host="Good")

    server.script = script
    run(some_rows(5), **server.model("openrouter"))
    assert warnings == [SEVERAL_ANSWERERS]
    each = "m on Cheap (2 rows, mean 0.000) and m on Good (3 rows, mean 1.000)"
    assert each in report_text()
    run(some_rows(5), log_dir="old")
    assert each in compare_runs("old", "logs").remarks[0]


def test_a_server_that_is_restarted_with_other_weights_during_a_run_shows_as_two_models(server):
    as_vllm(server, "first")
    server.script = lambda request: as_vllm(server, "second") or request.answer
    run(some_rows(3), **server.model(), max_connections=1)
    assert sorted(report_rows("logs")["loaded_model"]) == ["first", "second", "second"]


def test_a_resume_stops_at_the_first_reply_of_another_model_unless_it_is_forced(server):
    serve(server, "fp16", failing=range(1, 6))
    run(some_rows(6), **server.model())
    serve(server, "q2", is_right=False)
    stopped = mrcr_command("resume", "logs")
    assert stopped.exit_code == 2
    assert "answered by fp16, and now it is q2" in stopped.stderr
    assert len(server.requests) == 1
    assert report_rows("logs")["official"].dropna().tolist() == [1]

    forced = mrcr_command("resume", "logs", "--force")
    assert forced.exit_code == 0
    assert "fp16 (1 row, mean 1.000) and q2 (5 rows, mean 0.000)" in report_text("logs")


@pytest.mark.parametrize(("set_aside", "by"), [(invalidate_samples, "uuid"), (exclude_samples, "id")])
def test_a_run_whose_replies_were_all_set_aside_still_knows_its_model(server, set_aside, by):
    serve(server, "fp16")
    log = read_eval_log(run(some_rows(), **server.model()).location)
    names = [getattr(sample, by) for sample in log.samples]
    edited = set_aside(log, names, ProvenanceData(author="tester", reason="They looked wrong."))
    write_eval_log(edited or log, log.location)  # `exclude_samples` edits it in place
    serve(server, "q2")
    with pytest.raises(MrcrError, match="answered by fp16, and now it is q2"):
        resume_runs("logs", epochs=2)
    assert len(server.requests) == 1
    resume_runs("logs", epochs=2, force=True)
    assert set(report_rows("logs").dropna(subset="official")["answered_by"]) == {"q2"}


def test_a_model_that_changes_during_a_resume_keeps_only_the_earlier_replies(server):
    serve(server, failing={1, 2, 3})
    run(some_rows(), **server.model(), max_connections=1)
    models = iter(["m", "other"])
    server.script = lambda request: Reply(request.answer, model=next(models))
    with pytest.raises(MrcrError, match="now it is other"):
        resume_runs("logs")
    assert sorted(report_rows("logs")["outcome"]) == ["not_own", "not_run", "right_needle", "right_needle"]


def test_an_overflow_beside_another_models_reply_is_not_the_runs(server):
    serve(server, "large", failing={1, 2})
    run(some_rows(3), **server.model(), max_connections=1)
    replies = iter([TOO_LONG, Reply("No.", model="small")])
    server.script = lambda request: next(replies)
    with pytest.raises(MrcrError):
        resume_runs("logs")
    serve(server, "large")
    resume_runs("logs")
    assert report_rows("logs")["official"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("load", "first", "second"),
    [
        (as_vllm, ["lab/fp16"], ["lab/awq"]),
        (as_sglang, ["lab/fp16"], ["lab/awq"]),
        (as_sglang, ["lab/m", "step-100"], ["lab/m", "step-200"]),
        (partial(as_sglang, page="/get_model_info"), ["lab/fp16"], ["lab/awq"]),
        (as_ollama, ["a1b2"], ["c3d4"]),
        (as_llama_cpp, ["model.gguf", 900], ["model.gguf", 400]),
    ],
)
def test_a_server_that_says_it_has_other_weights_is_sent_nothing(server, load, first, second):
    load(server, *first)
    serve(server, failing={1})
    run(some_rows(2), **server.model())
    load(server, *second)
    serve(server)
    with pytest.raises(MrcrError, match=f"{first[-1]}.*{second[-1]}"):
        resume_runs("logs", epochs=2)
    assert server.requests == []
    assert len(report_rows("logs")) == 2
    load(server, *first)
    assert resume_runs("logs")[0].lacking == 0


def test_a_resume_stops_if_its_server_comes_up_late_with_other_weights(server):
    as_vllm(server, "lab/fp16")
    serve(server, failing={1})
    run(some_rows(2), **server.model())
    server.pages = {}

    def script(request):
        was_up = bool(server.pages)
        as_vllm(server, "lab/awq")
        return request.answer if was_up else Failure(503, "Loading model")

    server.script = script
    with pytest.raises(MrcrError, match=r"lab/fp16.*lab/awq"):
        resume_runs("logs")
    assert report_rows("logs")["official"].count() == 1


def as_release_0_4_wrote_it(log, **metadata):
    for sample in log.samples:
        sample.metadata |= metadata
    write_eval_log(log)


def test_a_run_that_recorded_sglangs_served_name_is_finished(server):
    as_sglang(server, "lab/fp16")
    serve(server, failing={1})
    as_release_0_4_wrote_it(run(some_rows(2), **server.model()), loaded_model="m")
    serve(server)
    assert resume_runs("logs")[0].lacking == 0


def as_azure(server, snapshot):
    def script(request):
        if "messages" in request.body:
            return Reply(request.answer, model=snapshot) if row_of(request) == 0 else BAD_LUCK
        body = openai_response(Reply(request.answer, prompt_tokens=request.size // 2, model="mine"))
        return Raw(body, headers={"x-ms-served-model": snapshot} if snapshot else None)

    server.script = script


def run_on_azure(server, monkeypatch):
    monkeypatch.setenv("AZUREAI_OPENAI_API_KEY", "test")
    as_azure(server, "gpt-4.1-2025-04-14")
    return run(some_rows(2), "openai/azure/mine", model_base_url=server.url, model_args={"responses_api": False})


@pytest.mark.parametrize("snapshot", ["gpt-4.1-2025-04-14", None])
def test_a_run_on_azure_is_finished_on_its_other_api(server, monkeypatch, snapshot):
    run_on_azure(server, monkeypatch)
    as_azure(server, snapshot)
    assert resume_runs("logs", model_args={"responses_api": True})[0].lacking == 0


def test_another_model_behind_an_azure_deployment_stops_a_resume(server, monkeypatch):
    run_on_azure(server, monkeypatch)
    as_azure(server, "gpt-4.1-mini")
    with pytest.raises(MrcrError, match=r"now it is gpt-4\.1-mini"):
        resume_runs("logs", model_args={"responses_api": True})


def test_a_run_that_recorded_an_azure_deployments_name_is_finished(server, monkeypatch):
    as_release_0_4_wrote_it(run_on_azure(server, monkeypatch), answered_by="mine")
    assert resume_runs("logs", model_args={"responses_api": True})[0].lacking == 0


def test_a_gemini_reply_that_was_continued_names_its_model():
    parts = [gemini_response(Reply(text, prompt_tokens=9, model="gemini-x")) for text in ("One", "two")]
    assert answerer_in(body_of(ModelCall(request={}, response={"responses": parts}))).answered_by == "gemini-x"


def test_an_earlier_releases_run_is_not_finished_by_another_model(server):
    shutil.copytree(STORED / "resumed", "logs")
    serve(server, "other")
    with pytest.raises(MrcrError, match="answered by m, and now it is other"):
        resume_runs("logs", model_base_url=f"{server.url}/v1")


def test_a_top_up_stops_when_a_sides_model_has_changed(server):
    run(some_rows(12, per_bin=2), **server.model(), log_dir="old")
    run(some_rows(12), log_dir="new")
    serve(server, "other", is_right=False)
    with pytest.raises(MrcrError, match="answered by m, and now it is other"):
        compare_runs("old", "new", **PLENTY)
    assert len(server.requests) == 1
    assert report_rows("old")["official"].tolist() == [1, 1]
    assert not compare_runs("old", "new").by_needles[0].is_sequential
    assert compare_runs("old", "new", **PLENTY, force=True).by_needles[0].wins > 2


@pytest.mark.parametrize("last", ["new", "old"])
def test_on_one_port_only_the_side_that_ran_last_is_topped_up(server, last):
    first = "old" if last == "new" else "new"
    serve(server, is_right=first == "old")
    run(some_rows(14, per_bin=12), **server.model(), log_dir=first)
    serve(server, is_right=last == "old")
    by_name = server.model() | {"model_base_url": f"http://localhost:{server.server_port}/v1/"}
    run(some_rows(14, per_bin=1), **by_name, log_dir=last)
    assert "--top-up" in compare_runs("old", "new").advice[0].command
    result = mrcr_command("compare", "old", "new", "--top-up", "--budget-tokens", "1m", "--force")
    assert result.exit_code == 1
    assert f"The {'baseline' if first == 'old' else 'candidate'} stays fixed" in result.stdout
    assert len(report_rows(first)) == 12
    assert set(report_rows("old")["official"]) == {1}
    assert set(report_rows("new")["official"]) == {0}


def test_a_fixed_baseline_with_too_few_rows_is_widened_by_the_printed_commands(server):
    for side in ("old", "new"):
        run(some_rows(14, per_bin=2), **server.model(), log_dir=side)
    Path("new.csv").write_text(write_report("new", rows=True), "utf-8")
    with pytest.raises(MrcrError, match="Neither side"):
        compare_runs("old", "new.csv", **PLENTY)
    undecided = compare_runs("old", "new", margin=0.4, **PLENTY)
    assert "serve the baseline again" in undecided.advice[1].reason
    assert len(server.requests) == 4
    for advice in undecided.advice[:2]:
        assert mrcr_command(*shlex.split(advice.command)[1:]).exit_code == 0
    assert compare_runs("old", "new", margin=0.4).verdict == "pass"


@pytest.mark.parametrize("other", [{"max_tokens": 500}, {"model": "openai-api/local/awq"}])
def test_on_one_port_the_earlier_side_stays_fixed_whatever_else_differs(server, other):
    """The new server repeats any name, and nothing shows that it is new."""
    run(some_rows(14, per_bin=8), **server.model(), log_dir="old")
    server.script = lambda request: Reply("No.", model="m" if "max_tokens" in other else "awq")
    run(some_rows(14, per_bin=1), **server.model() | other, log_dir="new")
    comparison = compare_runs("old", "new", margin=0.3, **PLENTY)
    assert comparison.verdict == "fail"
    assert "--same-server" in comparison.remarks[0]
    assert report_rows("old")["official"].tolist() == [1] * 8


def test_both_sides_of_one_port_are_topped_up_if_the_user_says_so_and_the_server_agrees(server):
    as_vllm(server, "fp16")
    run(some_rows(12, per_bin=2), **server.model(), log_dir="old")
    run(some_rows(12, per_bin=2), **server.model(), temperature=1, log_dir="warm")
    assert compare_runs("old", "warm", margin=0.4, same_server=True, **PLENTY).remarks == []
    assert len(report_rows("old")) > 2
    as_vllm(server, "awq")
    with pytest.raises(MrcrError, match="has changed"):
        compare_runs("old", "warm", same_server=True, **PLENTY)


def test_a_resume_of_a_folder_leaves_alone_a_run_whose_port_another_has_taken(server):
    for label, max_tokens in (("fp16", 500), ("awq", 600)):
        serve(server, failing={1})
        run(some_rows(2, label=label), **server.model(), max_tokens=max_tokens)
    serve(server)
    assert [(line.requests, line.lacking) for line in resume_runs("logs")] == [(0, 1), (1, 0)]
    assert len(server.requests) == 1
    assert resume_runs("logs", line="fp16")[0].lacking == 0


@pytest.mark.parametrize("baseline", ["old", "old.csv"])
def test_two_names_that_one_model_answered_get_no_verdict_unless_forced(server, baseline):
    serve(server, "chat@q8_0")
    run(some_rows(), **server.model(name="chat@q8_0"), log_dir="old")
    run(some_rows(per_bin=3), **server.model(name="chat@q2_k"), log_dir="new")
    Path("old.csv").write_text(write_report("old", rows=True), "utf-8")
    for flags in ([], ["--top-up", "--budget-tokens", "1m"]):
        refused = mrcr_command("compare", baseline, "new", "--margin", 0.9, *flags)
        assert refused.exit_code == 2
        assert "both answered by chat@q8_0" in refused.stderr
    assert len(server.requests) == 7
    assert mrcr_command("compare", baseline, "new", "--margin", 0.9, "--force").exit_code == 0


def test_a_file_name_on_two_servers_and_one_model_on_two_hosts_are_ordinary_answers(server):
    with ModelServer() as other:
        for name, each in (("old", server), ("new", other)):
            serve(each, "model.gguf")
            run(some_rows(), **each.model(name=name), log_dir=name)
    assert compare_runs("old", "new", margin=0.9).verdict == "pass"
    for host in ("nitro", "floor"):
        server.script = lambda request, host=host: Reply(request.answer, host=host)
        run(some_rows(), **server.model("openrouter", name=f"m:{host}"), log_dir=host)
    assert compare_runs("nitro", "floor", margin=0.9).verdict == "pass"
