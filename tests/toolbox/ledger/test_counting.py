"""Which result counts for a row."""

import os
import random
import shutil
import signal
from contextlib import nullcontext
from pathlib import Path
from zipfile import is_zipfile

import pytest
from inspect_ai import score
from inspect_ai.log import ProvenanceData, exclude_samples, invalidate_samples, read_eval_log, write_eval_log
from inspect_ai.model import ModelFallback, ModelOutput, get_model
from support.api_bodies import Reply
from support.processes import python
from support.rows import make_row, row_of, rows_in_bins, task_of, write_rows
from support.running import mrcr_command, outcomes, panel, run, seeds
from support.servers import BAD_LUCK, ModelServer

from inspect_mrcr import (
    MrcrError,
    compare_runs,
    grade_replies,
    mrcr,
    mrcr_scorer,
    report_rows,
    report_table,
    resume_runs,
)
from inspect_mrcr.guard.notices import REPLIES_ARE_NOT_OWN
from inspect_mrcr.toolbox.ledger.counting import the_one_that_counts
from inspect_mrcr.toolbox.ledger.records import Result, Status

BY_HAND = ProvenanceData(author="tester", reason="It looked wrong.")


def mean_of_all(logs="logs"):
    return report_table(logs).query("figure == 'mean_all'")


@pytest.fixture
def four_rows():
    return mrcr(data=write_rows("rows.jsonl", rows_in_bins([4])))


@pytest.mark.parametrize("address_is_a_flag", [True, False])
def test_two_servers_of_one_name_are_two_lines_each_finished_at_its_own_address(
    server, four_rows, monkeypatch, address_is_a_flag
):
    with ModelServer() as quantised:
        for each, failing in ((server, {0, 1}), (quantised, {2, 3})):
            each.fail_rows(*failing)
            monkeypatch.setenv("LOCAL_BASE_URL", f"{each.url}/v1")
            model = get_model(
                "openai-api/local/m", base_url=f"{each.url}/v1" if address_is_a_flag else None, memoize=False
            )
            run(four_rows, model)
            each.fail_rows()
        with pytest.raises(MrcrError, match="--line"):
            resume_runs("logs", model_base_url=f"{server.url}/v1")
        assert mrcr_command("resume", "logs").exit_code == 0
    assert server.rows_sent == [0, 1]
    assert quantised.rows_sent == [2, 3]
    names = {f"openai-api/local/m (at 127.0.0.1:{each.server_port})" for each in (server, quantised)}
    assert set(mean_of_all()["line"]) == names


def test_replies_from_inspects_cache_hold_the_verdict_until_the_model_answers(server, four_rows, warnings):
    run(four_rows, **server.model(), cache=True, log_dir="old")
    cached = run(four_rows, **server.model(), cache=True, log_dir="new")
    assert panel(cached)["rows_scored"] == 0
    assert warnings == [REPLIES_ARE_NOT_OWN]
    assert outcomes("new") == ["not_own"] * 4
    assert compare_runs("old", "new", margin=0.9).verdict == "undecided"
    log = read_eval_log(cached.location)
    resume_runs("new")
    assert len(server.requests) == 8
    assert compare_runs("old", "new", margin=0.9).verdict == "pass"

    # An earlier release scored such replies.
    for sample in log.samples:
        sample.scores = read_eval_log(next(Path("old").glob("*.eval"))).samples[0].scores
    write_eval_log(log, "earlier/run.eval")
    assert outcomes("earlier") == ["not_own"] * 4


def test_a_fallback_models_reply_is_not_scored():
    row = make_row()
    output = ModelOutput.from_content("model", row["answer"])
    output.fallback = ModelFallback(model="asked", fallback_model="other")
    log = run(mrcr(data=write_rows("rows.jsonl", [row])), get_model("mockllm/model", custom_outputs=[output]))
    assert panel(log)["not_own"] == 1
    assert outcomes() == ["not_own"]


def test_invalidated_rows_are_bought_again_and_excluded_ones_are_not(server, four_rows):
    run(four_rows, **server.model(), log_dir="old")
    log = read_eval_log(run(four_rows, **server.model(), log_dir="new").location)
    exclude_samples(log, [log.samples[0].id], BY_HAND)
    write_eval_log(invalidate_samples(log, [log.samples[1].uuid], BY_HAND), log.location)
    assert outcomes("new") == ["excluded", "invalidated", "right_needle", "right_needle"]
    assert compare_runs("old", "new", margin=0.9).verdict == "undecided"
    server.fail_rows()
    resume_runs("new")
    assert server.rows_sent == [1]
    verdict = mrcr_command("compare", "old", "new", "--margin", 0.9)
    assert verdict.exit_code == 0
    assert "excluded" in verdict.stdout


def test_rows_that_an_imported_file_lacks_hold_the_verdict(four_rows):
    run(four_rows, log_dir="old")
    replies = [{"id": sample.id, "reply": sample.target} for sample in four_rows.dataset]
    log = grade_replies(write_rows("replies.jsonl", replies[:3]), name="mine", data="rows.jsonl", log_dir="new")
    assert panel(log)["overall"] == 0.75
    assert outcomes("new") == ["right_needle"] * 3 + ["not_run"]
    assert compare_runs("old", "new", margin=0.9).verdict == "undecided"
    grade_replies(write_rows("replies.jsonl", replies[3:]), name="mine", data="rows.jsonl", log_dir="new")
    assert compare_runs("old", "new", margin=0.9).verdict == "pass"


def test_each_bin_keeps_its_own_selection_when_widened(server):
    rows = [make_row(n, tokens=tokens) for n, tokens in enumerate([0] * 4 + [9000] * 2 + [14_000] * 2)]
    data = write_rows("rows.jsonl", rows)
    run(mrcr(data=data, bins="4k-8k", per_bin=1), **server.model())
    run(mrcr(data=data, bins="8k-16k", per_bin=4, max_row_tokens="12k"), **server.model())
    resume_runs("logs", task_args={"max_row_tokens": "16k"})
    assert len(server.requests) == 5
    resume_runs("logs", task_args={"max_row_tokens": "32k"})
    assert len(server.requests) == 5


def test_the_later_grade_counts_whatever_the_files_names_and_times():
    log = read_eval_log(run(task_of(1), "mrcr/random-reply").location)
    log.samples[0].scores["mrcr_scorer"].value = 0.999
    regraded = score(log, mrcr_scorer(), action="overwrite")
    for folder, copies in (("a", [log, regraded]), ("b", [regraded, log])):
        for number, copy in enumerate(copies):
            write_eval_log(copy, f"{folder}/{number}.eval")
            os.utime(f"{folder}/{number}.eval", (number, number))
        assert mean_of_all(folder)["score"].item() == regraded.samples[0].scores["mrcr_scorer"].value


def test_the_panel_and_the_report_give_one_mean(server):
    server.script = lambda request: request.answer if request.size < 9000 else request.prefix
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 6])), per_bin=2)
    shown = panel(run(task, **server.model(), epochs=2))
    assert shown["mean"] == pytest.approx(0.25)
    assert shown["right_needle"] == pytest.approx(0.25)
    assert mean_of_all()["score"].item() == pytest.approx(shown["mean"])
    assert mean_of_all()["exact_match"].item() == pytest.approx(shown["exact_match"])


# Runs `mrcr resume`, and kills it just before the given call of a function.
KILLED_RESUME = """
import itertools, os, signal, sys
from unittest.mock import patch
import inspect_mrcr.cli, inspect_mrcr.toolbox.resuming.resume

function, last_call = sys.argv[1], int(sys.argv[2])
calls, real = itertools.count(1), patch(function).get_original()[0]
def call_or_die(*arguments, **options):
    if next(calls) == last_call:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments, **options)
with patch(function, call_or_die):
    inspect_mrcr.cli.main(["resume", "logs"])
"""
# In the middle of the retry's seed, in the middle of the run's new file, and before the other logs are deleted.
MOMENTS = [
    ("inspect_mrcr.toolbox.resuming.retry.write_eval_log", 1),
    ("inspect_mrcr.toolbox.resuming.one_log.write_eval_log", 1),
    ("inspect_mrcr.toolbox.resuming.one_log.delete_anywhere", 1),
]


@pytest.mark.parametrize("seed", seeds(len(MOMENTS)))
def test_any_mix_of_swaps_caches_failures_damage_kills_and_resumes_agrees_with_a_simple_model(
    four_rows, seed, monkeypatch, tmp_path
):
    """In the model, a row has a score once its own server's first model has answered it, until it is invalidated."""
    monkeypatch.setenv("INSPECT_CACHE_DIR", str(tmp_path / "cache"))  # an earlier test may have had the same port
    rng = random.Random(seed)
    with ModelServer() as right, ModelServer() as wrong:
        shifts = {right: 0, wrong: 1}
        answered = {server: set() for server in shifts}
        failing, swapped = set(), set()

        def script_of(server):
            def script(request):
                if server in swapped:
                    return Reply("No.", model="another")
                if row_of(request) in failing:
                    return BAD_LUCK
                bought_twice.extend({row_of(request)} & answered[server])
                answered[server].add(row_of(request))
                return request.prefix + request.needle(shifts[server])

            return script

        def readable_logs():
            found = [*Path("logs").glob("*.eval"), *Path("logs").glob("*/*_mrcr_*.eval")]
            return sorted(filter(is_zipfile, found), key=lambda path: (path.stat().st_mtime_ns, path))

        def copy_a_log():
            shutil.copy(rng.choice(readable_logs()), f"logs/copy{rng.random()}.eval")

        def regrade_a_log():
            log = read_eval_log(rng.choice(readable_logs()))
            write_eval_log(score(log, mrcr_scorer(), action="overwrite"), f"logs/regraded{rng.random()}.eval")

        def damage_a_log():
            path = rng.choice(readable_logs())
            path.write_bytes(path.read_bytes()[: -rng.randrange(30, 200)])
            resume()  # which mends it

        def invalidate_a_row():
            rows = report_rows("logs").dropna(subset="official")
            row = rows.iloc[rng.randrange(len(rows))]
            server = right if row["official"] == 1 else wrong
            for path in readable_logs():
                if (log := read_eval_log(path)).eval.model_base_url == f"{server.url}/v1":
                    uuids = [sample.uuid for sample in log.samples if sample.id == row["id"]]
                    write_eval_log(invalidate_samples(log, uuids, BY_HAND), path)
            answered[server].remove(int(row["id"][-3:]))

        def resume():
            failing.clear()
            failing.update(rng.sample(range(4), 2))
            resume_runs("logs")

        def kill_a_resume_while_it_writes():
            invalidate_a_row()  # so that it has a row to add
            assert python(KILLED_RESUME, *MOMENTS[seed % len(MOMENTS)])[0] == -signal.SIGKILL

        def resume_on_a_swapped_server():
            server = rng.choice([right, wrong])
            swapped.add(server)
            with pytest.raises(MrcrError) if len(answered[server]) < 4 else nullcontext():
                resume()
            swapped.clear()

        def shuffled_copy():
            """The logs under other names, with other file times, and given in another order."""
            folder = Path(f"shuffled{rng.random()}")
            folder.mkdir()
            paths = readable_logs()
            rng.shuffle(paths)
            return [shutil.copy(path, folder / f"{rng.random()}.eval") for path in paths]

        bought_twice = []
        for server in shifts:
            server.script = script_of(server)
            run(four_rows, **server.model(), cache=True, sample_id=four_rows.dataset[0].id, log_dir="warm-up")
            answered[server].clear()
            failing.add(1)
            run(four_rows, **server.model(), cache=True)
        steps = [copy_a_log, regrade_a_log, invalidate_a_row, damage_a_log, kill_a_resume_while_it_writes]
        rng.shuffle(steps)
        steps.insert(rng.randrange(steps.index(damage_a_log) + 1), resume_on_a_swapped_server)
        for step in [*steps, failing.clear, lambda: resume_runs("logs")]:
            step()
            assert report_rows(shuffled_copy()).drop(columns="log").equals(report_rows("logs").drop(columns="log"))
            rows = report_rows("logs").dropna(subset="official")
            for server, shift in shifts.items():
                own = rows[rows["line"].str.contains(f":{server.server_port}")]
                assert {int(row[-3:]) for row in own["id"]} == answered[server]
                assert set(own["outcome"]) <= {"wrong_needle" if shift else "right_needle"}
    assert bought_twice == []
    assert len(rows) == 8
    assert list(Path("logs").glob("*.partial")) == []
    own_logs = [read_eval_log(path) for path in Path("logs").glob("*_mrcr_*.eval")]
    in_inspect = {log.eval.model_base_url: panel(log) for log in own_logs}
    assert [log.status for log in own_logs] == ["success"] * 2
    for reported in mean_of_all().itertuples():
        assert in_inspect[reported.address]["overall"] == pytest.approx(reported.score)
        assert in_inspect[reported.address]["mean"] == pytest.approx(reported.score)
        assert in_inspect[reported.address]["exact_match"] == pytest.approx(reported.exact_match)
        assert in_inspect[reported.address]["rows_scored"] == reported.rows_scored


@pytest.mark.parametrize(
    ("statuses", "place"),
    [
        ([Status.FAILED, Status.SCORED], 1),
        ([Status.SCORED, Status.FAILED], 0),
        ([Status.SCORED, Status.OVERFLOW], 0),
        ([Status.SCORED, Status.SCORED], 1),
        ([Status.OVERFLOW, Status.FAILED], 1),
        ([Status.EXCLUDED, Status.FAILED], 0),
    ],
)
def test_the_latest_request_counts_but_never_in_place_of_a_score(statuses, place):
    requests = [Result("row", 1, status, request=str(n), started=str(n)) for n, status in enumerate(statuses)]
    assert the_one_that_counts(requests) is requests[place]
    assert the_one_that_counts(requests[::-1]) is requests[place]
