"""A run that has been resumed or topped up is one log, and Inspect's own tools are right about it."""

import json
import os
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
from datasets import Dataset
from inspect_ai import Epochs, eval_retry, eval_set, score, task_with
from inspect_ai.analysis import evals_df
from inspect_ai.log import (
    ProvenanceData,
    TagsEdit,
    edit_eval_log,
    exclude_samples,
    list_eval_logs,
    read_eval_log,
    write_eval_log,
)
from inspect_ai.scorer import includes
from support.api_bodies import Reply
from support.processes import python
from support.rows import file_of, row_of, rows_in_bins, two_bands, write_rows
from support.running import (
    PLENTY,
    ROOT,
    dollars,
    mrcr_command,
    names_in,
    only_log,
    outcomes,
    panel,
    resume_without_joining,
    run,
    run_with_row_1_failing,
    standing,
)
from support.servers import BAD_LUCK, TOO_LONG

from inspect_mrcr import (
    MrcrError,
    compare_runs,
    deepmind_mrcr_v2,
    mrcr,
    mrcr_2needle,
    mrcr_outcome,
    mrcr_scorer,
    report_rows,
    report_table,
    resume_runs,
)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.eval")}


def by_row(failing=(), overflowing=()):
    """Each row has a score of its own."""

    def script(request):
        if row_of(request) in failing:
            return BAD_LUCK
        return TOO_LONG if row_of(request) in overflowing else request.answer[: -1 - 9 * row_of(request)]

    return script


def regraded(log):
    return score(log, [mrcr_scorer(), mrcr_outcome()], action="overwrite", model="mrcr/oracle")


def sweep(server, log_dir="logs", model_args=None, **options):
    task_args = {"data": "rows.jsonl", **options}
    model = server.model(**model_args or {})
    return eval_set(mrcr_2needle, log_dir, task_args=task_args, **model, retry_attempts=0)[0]


@pytest.fixture(autouse=True)
def rows(in_own_folder):
    write_rows("rows.jsonl", rows_in_bins([2, 6]))


@pytest.mark.parametrize("options", [{}, {"epochs": Epochs(2, "max")}, {"log_format": "json"}, {"limit": 5}])
def test_a_resumed_run_is_the_log_that_a_clean_run_would_have_been(server, options):
    server.script = by_row(failing={0, 6}, overflowing={1})
    first = run(
        str(ROOT / "mrcr.py"), **server.model(), task_args={"data": str(Path("rows.jsonl").absolute())}, **options
    )
    server.script = by_row(overflowing={1})
    clean = run(mrcr(data="rows.jsonl"), **server.model(), log_dir="clean", **options)
    resume_runs("logs")

    assert standing() == standing("clean")
    log = only_log()
    assert log.status == "success"
    assert log.eval.task_id == first.eval.task_id
    assert log.eval.task_file == first.eval.task_file
    assert [(each.id, each.epoch) for each in log.samples] == [(each.id, each.epoch) for each in clean.samples]
    assert panel(log) == pytest.approx(panel(clean))
    assert log.results.headline == clean.results.headline
    assert (
        log.stats.model_usage["openai-api/local/m"].total_tokens
        == clean.stats.model_usage["openai-api/local/m"].total_tokens
    )
    assert set(evals_df("logs").filter(like="score_")) == set(evals_df("clean").filter(like="score_"))


def test_eval_retry_and_eval_set_know_that_it_is_finished(server):
    server.fail_rows(1, 5)
    assert not sweep(server, model_args={"client_timeout": 50})
    server.fail_rows(5)
    resume_runs("logs", model_args={"client_timeout": 900})
    assert only_log().status == "error"
    server.fail_rows()
    resume_runs("logs")
    assert server.rows_sent == [5]
    assert [entry["status"] for entry in json.loads(Path("logs/logs.json").read_bytes()).values()] == ["success"]

    assert sweep(server, model_args={"client_timeout": 50})
    [retried] = eval_retry(only_log().location, log_dir="retried")
    assert panel(retried) == panel(only_log())
    assert server.rows_sent == [5]


@pytest.mark.parametrize("finish", [lambda server: sweep(server), lambda server: eval_retry(only_log().location)])
def test_inspect_finishes_what_a_resume_left(server, finish):
    server.fail_rows(1, 5)
    sweep(server)
    server.fail_rows(5)
    resume_runs("logs")
    server.fail_rows()
    finish(server)
    assert server.rows_sent == [5]
    assert standing() == [[8, 1, False, False]]


@pytest.mark.parametrize("wider", [{"per_bin": 4}, {"bins": "all"}, {"max_row_tokens": "none", "bins": "all"}])
def test_a_widened_log_can_be_copied_and_regraded_alone(server, wider):
    """The rows that are added overflow, so no scored sample was sent knowing of them."""
    write_rows("rows.jsonl", rows_in_bins([2, 6, 3]))
    first = {"bins": "4k-16k", "per_bin": 2, "max_row_tokens": "10k"}
    server.script = by_row()
    run(mrcr(data="rows.jsonl", **first), **server.model())
    added = set(range(11)) - set(server.rows_sent)
    server.script = by_row(overflowing=added)
    wider = {"max_row_tokens": "1m"} | wider
    resume_runs("logs", task_args=wider)
    clean = run(mrcr(data="rows.jsonl", **first | wider), **server.model(), log_dir="clean")

    alone = read_eval_log(shutil.copy(only_log().location.removeprefix("file://"), "alone.eval"))
    assert panel(clean)["unscored"] > 0
    assert panel(alone) == pytest.approx(panel(clean))
    assert panel(regraded(alone)) == pytest.approx(panel(clean))
    assert standing("alone.eval") == standing("clean")


@pytest.mark.parametrize("wider", [{"task_args": {"per_bin": 4}}, {"epochs": 2}])
def test_eval_retry_finishes_a_widened_log_and_eval_set_does_not_cut_it_back(server, wider):
    sweep(server, per_bin=2)
    server.script = lambda request: BAD_LUCK if len(server.requests) == 5 else request.answer
    resume_runs("logs", max_connections=1, **wider)
    held = len(only_log().samples)
    server.fail_rows()
    with pytest.raises(Exception, match="not associated"):
        sweep(server, per_bin=2)
    [retried] = eval_retry(only_log().location)
    assert retried.status == "success"
    assert len(retried.samples) == held
    assert len(server.requests) == 1


def test_eval_retry_buys_nothing_if_the_first_command_with_a_larger_per_bin_would_select_fewer_rows(server):
    """The higher limit adds no row at the time, since the one row that was drawn from its bin is still too long."""
    write_rows("rows.jsonl", rows_in_bins([3, 3, 3]))
    server.fail_rows(*range(9))
    run(mrcr(data="rows.jsonl", per_bin=1, max_row_tokens="16k"), **server.model())
    server.fail_rows()
    assert resume_runs("logs", task_args={"max_row_tokens": 20_660})[0].requests == 2
    assert resume_runs("logs", task_args={"per_bin": 3})[0].requests == 5
    assert len(eval_retry(only_log().location)[0].samples) == len(server.requests) == 7


@pytest.mark.parametrize(("first", "limit", "wider", "count"), [(1, 2, 2, 4), (1, None, "8k-16k:2", 3)])
def test_eval_retry_keeps_just_the_rows_of_a_run_that_had_a_limit_or_counts_by_bin(first, limit, wider, count):
    run(mrcr(data="rows.jsonl", per_bin=first), limit=limit)
    resume_runs("logs", task_args={"per_bin": wider})
    log = only_log()
    assert len(log.samples) == count
    [retried] = eval_retry(log.location)
    assert {sample.uuid for sample in retried.samples} == {sample.uuid for sample in log.samples}
    assert panel(retried) == pytest.approx(panel(log))


def test_a_run_of_every_band_keeps_one_whose_rows_were_all_too_long():
    first = run(deepmind_mrcr_v2(data=two_bands(), bins="all", max_row_tokens="8k"))
    resume_runs("logs", epochs=2)
    assert outcomes().count("too_long") == 2
    assert only_log().eval.metadata["mrcr"]["source_rows"] == first.eval.metadata["mrcr"]["source_rows"]


def test_a_widening_that_was_killed_is_finished_as_it_was_typed(server):
    wider = {"per_bin": 4, "max_row_tokens": "1m"}
    for folder, widen in (("logs", resume_without_joining), ("clean", resume_runs)):
        run(mrcr(data="rows.jsonl", per_bin=1, max_row_tokens="16k"), **server.model(), log_dir=folder)
        widen(folder, task_args=wider)
        resume_runs(folder)
    assert report_table("logs")["selection"].equals(report_table("clean")["selection"])


def test_a_run_with_a_larger_per_bin_is_what_eval_set_would_have_made_of_that(server):
    sweep(server, per_bin=1, slim_log=True)
    for per_bin in (2, 4):
        assert mrcr_command("resume", "logs", "-T", f"per_bin={per_bin}").exit_code == 0
        assert sweep(server, per_bin=per_bin, slim_log=True)
    assert len(server.requests) == 6
    assert evals_df("logs")["task_arg_per_bin"].item() == 4


def test_eval_retry_takes_a_log_that_has_gained_one_of_deepminds_bands():
    run(deepmind_mrcr_v2(data=two_bands(), bins="4k-8k"))
    resume_runs("logs", task_args={"bins": "8k-16k"})
    assert panel(eval_retry(only_log().location)[0])["rows_scored"] == 4


def test_a_top_up_leaves_one_log_a_side_that_remembers_what_it_spent(server):
    write_rows("rows.jsonl", rows_in_bins([30]))
    server.script = lambda request: request.answer[: -1 - row_of(request)]
    for side, temperature in (("old", 0), ("new", 1)):
        run(mrcr(data="rows.jsonl", per_bin=2), **server.model(), temperature=temperature, log_dir=side)
    topped_up = compare_runs("old", "new", margin=0.3, same_server=True, **PLENTY)
    assert topped_up.verdict == "pass"
    assert compare_runs("old", "new", margin=0.3) == topped_up
    sent = len(server.requests)
    for side in ("old", "new"):
        log = only_log(side)
        assert len(log.samples) == log.results.total_samples == sent / 2
        assert not log.results.early_stopping
        assert panel(log)["mean"] == pytest.approx(standing(side)[0][1])
        assert panel(eval_retry(log.location, log_dir="retried")[0]) == pytest.approx(panel(log))
    assert len(server.requests) == sent


def test_what_failed_attempts_cost_is_kept(server):
    server.script = lambda request: Reply("Half", stop="abort") if row_of(request) == 1 else request.answer
    run(mrcr(data="rows.jsonl"), **server.model())
    resume_without_joining("logs")
    server.fail_rows()
    resume_without_joining("logs")
    prices = {"": "1000,1000"}
    spent, rows = dollars(prices=prices), report_rows("logs", prices=prices)
    resume_runs("logs")
    assert dollars(prices=prices) == pytest.approx(spent)
    assert report_rows("logs", prices=prices).drop(columns="log").equals(rows.drop(columns="log"))
    assert only_log().stats.model_usage["openai-api/local/m"].total_tokens == pytest.approx(1000 * spent)


def test_rows_keep_their_batch_price_when_the_rest_is_sent_singly(server):
    run_with_row_1_failing(server, **server.model("anthropic"), batch={"size": 3, "send_delay": 0.1, "tick": 0.05})
    resume_runs("logs", batch=False)
    assert list(report_rows("logs")["batched"]) == [True, False, True]


def test_each_part_of_a_split_sweep_keeps_its_own_log(server):
    write_rows("rows.jsonl", rows_in_bins([2, 2, 2]))
    parts = {"logs/short": "4k-8k", "logs/long": "8k-16k"}
    server.script = lambda request: BAD_LUCK if row_of(request) % 2 else request.answer
    for folder, bins in parts.items():
        sweep(server, folder, bins=bins)
    server.fail_rows()
    resume_runs("logs")
    assert all(sweep(server, folder, bins=bins) for folder, bins in parts.items())
    assert len(server.requests) == 2
    resume_runs("logs", task_args={"bins": "16k-32k"})
    assert [panel(only_log(folder))["rows_selected"] for folder in parts] == [2, 4]
    assert standing() == [[6, 1, False, False]]
    assert standing("logs/short") == [[2, 1, False, False]]


@pytest.mark.parametrize("parts", [["4k-8k", "8k-32k"], ["8k-32k", "4k-8k"]])
def test_a_part_of_a_split_sweep_keeps_a_bin_whose_rows_were_all_too_long(server, parts):
    write_rows("rows.jsonl", rows_in_bins([2, 2, 2]))
    for folder, script in (("logs", by_row(failing={3, 5})), ("clean", by_row())):
        server.script = script
        for bins in parts:
            run(mrcr(data="rows.jsonl", bins=bins, max_row_tokens="16k"), **server.model(), log_dir=f"{folder}/{bins}")
    assert sum(each.requests for each in resume_runs("logs")) == 2
    assert outcomes() == outcomes("clean")
    assert report_table("logs")["score"].equals(report_table("clean")["score"])
    assert resume_runs("logs", task_args={"max_row_tokens": "1m"})[0].requests == 2
    assert [len(only_log(f"logs/{bins}").samples) for bins in sorted(parts)] == [2, 4]


def test_each_part_is_finished_in_turn_where_a_later_one_ran_what_was_too_long_for_the_first(server):
    write_rows("rows.jsonl", rows_in_bins([2, 2, 2, 2]))
    server.fail_rows(3, 7)
    run(mrcr(data="rows.jsonl", max_row_tokens="16k"), **server.model(), log_dir="logs/first")
    run(mrcr(data="rows.jsonl", bins="16k-32k"), **server.model(), log_dir="logs/long")
    server.fail_rows()
    for logs in ("logs/long", "logs"):
        assert resume_runs(logs)[0].requests == 1
    assert resume_runs("logs", task_args={"per_bin": "16k-32k:2"}, epochs=2)[0].requests == 6
    assert outcomes().count("too_long") == 2


def test_the_users_copies_tags_and_other_scores_are_kept(server):
    log = read_eval_log(run_with_row_1_failing(server).location)
    Path("logs/backup").mkdir()
    copies = [Path(shutil.copy(log.location, place)) for place in ("logs/a.eval", "logs/backup", "logs/z.eval")]
    tagged = edit_eval_log(log, [TagsEdit(tags_add=["reviewed"])], ProvenanceData(author="tester"))
    write_eval_log(score(tagged, includes(), action="append", model="mrcr/oracle"), log.location)
    before = [copy.read_bytes() for copy in copies]
    Path(log.location).chmod(0o600)
    resume_runs("logs")
    assert Path(log.location).stat().st_mode & 0o777 == 0o600
    assert [copy.read_bytes() for copy in copies] == before
    assert len(list_eval_logs("logs")) == 4
    joined = read_eval_log(log.location)
    assert joined.tags == ["reviewed"]
    assert ["includes" in sample.scores for sample in joined.samples if sample.id[-1] != "1"] == [True, True]
    assert standing() == [[3, 1, False, False]]
    assert resume_runs("logs")[0].log is None


def test_a_backup_of_a_chain_of_logs_is_never_touched(server):
    run_with_row_1_failing(server)
    resume_without_joining("logs")
    backup = shutil.move(shutil.copytree("logs", "backup"), "logs")
    before = files_in(backup)
    for epochs in (1, 2):
        resume_runs("logs", epochs=epochs)
    assert files_in(backup) == before
    assert len(list_eval_logs("logs", recursive=False)) == 1


@pytest.mark.parametrize("place", ["logs/copy.eval", "logs", "logs/backup"])
@pytest.mark.parametrize("name", ["*_*.eval", "seed-0.eval"])
def test_a_copy_from_a_retrys_folder_never_takes_the_place_of_the_runs_own_file(server, name, place):
    own = run_with_row_1_failing(server).location
    [in_retry] = resume_without_joining("logs").parent.glob(name)
    Path("logs/backup").mkdir()
    copy = Path(shutil.copy(in_retry, place))
    before = copy.read_bytes()
    for epochs in (1, 2, 3):
        resume_runs("logs", epochs=epochs)
        assert copy.read_bytes() == before
        assert len(read_eval_log(own).samples) == 3 * epochs
    assert len(server.requests) == 7


def test_a_retrys_log_that_is_all_that_is_left_becomes_the_runs_own_file(server):
    run_with_row_1_failing(server)
    Path("rescued").mkdir()
    own = shutil.copy(resume_without_joining("logs"), "rescued/run.eval")
    resume_without_joining("rescued", epochs=2)
    resume_runs("rescued")
    assert list(files_in("rescued")) == [Path(own)]
    assert len(read_eval_log(own).samples) == 6
    assert len(server.requests) == 4


def test_new_rows_are_scored_under_the_users_name(server):
    server.fail_rows(1)
    run(task_with(mrcr(data="rows.jsonl"), scorer={"recall": mrcr_scorer()}), **server.model())
    server.fail_rows()
    resume_runs("logs")
    assert {(each.name, each.scored_samples) for each in only_log().results.scores} == {("recall", 8)}


def test_replies_with_no_grade_become_one_graded_log():
    run(mrcr(data="rows.jsonl"), score=False)
    resume_runs("logs")
    assert panel(only_log())["overall"] == 1
    assert panel(only_log())["rows_scored"] == 8


def test_a_full_disk_loses_nothing_and_the_next_resume_joins_the_logs(server):
    write_rows("rows.jsonl", rows_in_bins([3]))
    first = Path(run_with_row_1_failing(server).location)
    resume_without_joining("logs", epochs=2)
    before = files_in("logs")
    status, output = python(
        "import resource, signal, inspect_mrcr.cli\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, [{first.stat().st_size}] * 2)\n"
        "inspect_mrcr.cli.main(['resume', 'logs'])"
    )
    assert status == 0
    assert "stays in several logs" in output
    assert "No row is lost" in output
    assert files_in("logs") == before
    server.fail_rows()
    assert mrcr_command("resume", "logs").exit_code == 0
    assert len(only_log().samples) == 6
    assert server.requests == []


# Inspect writes a log as it starts, and then replaces it.
RESUME_WITH_ROOM_FOR_ONE_WRITE = """
import errno, os, inspect_mrcr.cli
replace = os.replace
def replace_only_new_logs(source, target):
    if "mrcr-retry" in str(target) and str(target).endswith(".eval") and os.path.exists(target):
        raise OSError(errno.ENOSPC, "No space left on device")
    replace(source, target)
os.replace = replace_only_new_logs
inspect_mrcr.cli.main(["resume", "logs"])
"""


def test_a_disk_that_fills_while_rows_are_sent_loses_none(server):
    run_with_row_1_failing(server)
    assert "Free some space" in python(RESUME_WITH_ROOM_FOR_ONE_WRITE)[1]
    assert mrcr_command("resume", "logs").exit_code == 0
    assert server.rows_sent == [1]
    assert panel(only_log())["rows_scored"] == 3


def test_a_joined_log_that_loses_its_end_is_mended_and_the_damaged_file_is_kept(server):
    run_with_row_1_failing(server)
    log = Path(resume_runs("logs")[0].log)
    log.write_bytes(log.read_bytes()[: ZipFile(log).getinfo("summaries.json").header_offset])
    server.fail_rows()
    assert resume_runs("logs", epochs=2, force=True)[0].requests == 3
    assert len(only_log().samples) == 6
    assert Path(f"{log}.damaged").exists()


def test_a_repeat_from_a_resumed_runs_config_is_a_run_of_its_own(server):
    path = run_with_row_1_failing(server).location
    resume_runs("logs")
    metadata = read_eval_log(path, header_only=True).eval.metadata  # as `inspect log export-config` hands it on
    run(mrcr(data="rows.jsonl"), **server.model(), metadata=metadata)
    assert len(names_in()) == 2
    server.requests.clear()
    relabelled = run(mrcr(data="rows.jsonl", label="mine"), **server.model(), metadata=metadata, log_dir="other")
    assert "Delete `metadata`" in relabelled.error.message
    assert server.requests == []


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_widened_log_keeps_its_data_as_it_was_typed(tmp_path, monkeypatch, is_absolute):
    """`eval-retry` looks for a relative path in the folder that it is run in, and not in one above the log."""
    for folder in ("sets", "work"):
        Path(folder).mkdir()
    Path(file_of(2)).rename("sets/rows.jsonl")
    monkeypatch.chdir("work")
    monkeypatch.setenv("PWD", str(tmp_path / "work"))
    typed = str(tmp_path / "sets/rows.jsonl") if is_absolute else "../sets/rows.jsonl"
    run(mrcr(data=typed, per_bin=1))
    for epochs in (2, 3):
        resume_runs("logs", epochs=epochs)
        assert only_log().eval.task_args["data"] == typed
    [retried] = eval_retry(only_log().location)
    assert retried.status == "success"


def test_a_failed_row_that_was_excluded_is_never_sent(server):
    log = read_eval_log(run_with_row_1_failing(server).location)
    exclude_samples(log, [sample.id for sample in log.samples if sample.error], ProvenanceData(author="a", reason="b"))
    write_eval_log(log)
    for _ in range(2):
        assert resume_runs("logs", epochs=2)[0].lacking == 0
    assert server.rows_sent == [0, 1, 2]
    assert outcomes().count("excluded") == 1


@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_a_resume_that_meets_another_model_changes_nothing_but_the_cost(server, log_format):
    run_with_row_1_failing(server, log_format=log_format)
    prices = {"": "1000,1000"}
    before, spent = report_rows("logs"), dollars(prices=prices)
    server.script = lambda request: Reply(request.answer, model="another")
    with pytest.raises(MrcrError, match="now it is another"):
        resume_runs("logs", epochs=2)
    assert report_rows("logs").equals(before)
    assert dollars(prices=prices) > spent
    assert len(only_log().samples) == 3


def test_a_run_whose_retrys_folder_is_gone_is_sent_nothing_without_force(server):
    run_with_row_1_failing(server)
    shutil.rmtree(resume_without_joining("logs").parent)
    server.fail_rows()
    assert "the folder of the retry that it names is gone" in mrcr_command("resume", "logs").stderr
    assert server.requests == []
    assert mrcr_command("resume", "logs", "--force").exit_code == 0
    assert len(list(Path("logs").glob("[!.]*"))) == 1


def test_a_log_that_was_renamed_after_a_killed_resume_does_not_buy_its_rows_again(server):
    location = run_with_row_1_failing(server).location
    resume_without_joining("logs")
    Path(location).rename("logs/mine.eval")
    assert "Do the same to it" in mrcr_command("resume", "logs").stderr
    Path(f"{location}.retry").rename("logs/mine.eval.retry")
    assert mrcr_command("resume", "logs").exit_code == 0
    assert server.rows_sent == [1]
    assert [path.name for path in Path("logs").glob("[!.]*")] == ["mine.eval"]


def test_a_row_that_the_user_excludes_while_a_resume_runs_stays_excluded(server):
    location = run_with_row_1_failing(server).location
    log = read_eval_log(location)
    exclude_samples(log, [log.samples[0].id], ProvenanceData(author="a", reason="b"))
    write_eval_log(log, "edited.eval")
    server.script = lambda request: shutil.copy("edited.eval", location) and request.answer
    assert "was changed meanwhile" in mrcr_command("resume", "logs").stderr
    assert mrcr_command("resume", "logs").exit_code == 0
    assert server.rows_sent == [1]
    assert outcomes() == ["excluded", "right_needle", "right_needle"]
    assert only_log().status == "success"


@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_scores_that_the_user_adds_while_a_resume_runs_are_kept(server, log_format):
    log = read_eval_log(run(mrcr(data="rows.jsonl"), **server.model(), limit=2, log_format=log_format).location)
    write_eval_log(score(log, includes(), action="append", model="mrcr/oracle"), f"judged.{log_format}")
    server.script = lambda request: shutil.copy(f"judged.{log_format}", log.location) and request.answer
    assert "was changed meanwhile" in mrcr_command("resume", "logs", "--epochs", 2, "--max-connections", 1).stderr
    assert mrcr_command("resume", "logs").exit_code == 0
    assert len(server.requests) == 4
    assert ["includes" in sample.scores for sample in only_log().samples if sample.epoch == 1] == [True, True]
    assert standing() == [[2, 1, False, False]]


def test_a_run_on_a_dataset_in_memory_is_finished_when_that_is_given_again(server):
    data = Dataset.from_list(rows_in_bins([2]))
    server.fail_rows(1)
    run(mrcr(data=data), **server.model())
    server.fail_rows()
    assert resume_runs("logs", task_args={"data": data}, epochs=2)[0].lacking == 0
    assert len(only_log().samples) == 4


def test_logs_whose_names_have_no_id_are_resumed_and_topped_up(server, monkeypatch):
    monkeypatch.setenv("INSPECT_EVAL_LOG_FILE_PATTERN", "{task}")
    run_with_row_1_failing(server)
    resume_runs("logs")
    assert server.rows_sent == [1]
    assert only_log().location.endswith("_mrcr.eval")
    assert standing() == [[3, 1, False, False]]
    for side in "ab":
        run(mrcr(data="rows.jsonl", per_bin=1), log_dir=side)
    compare_runs("a", "b", margin=0.05, **PLENTY)
    assert [len(only_log(side).samples) for side in "ab"] == [3, 3]
    assert os.environ["INSPECT_EVAL_LOG_FILE_PATTERN"] == "{task}"


def test_nothing_is_sent_while_vs_code_forces_such_names(server, monkeypatch):
    run_with_row_1_failing(server)
    Path(".env").write_text("INSPECT_EVAL_LOG_FILE_PATTERN={task}", encoding="utf-8")
    monkeypatch.setenv("INSPECT_EVAL_LOG_FILE_PATTERN", "{task}")
    monkeypatch.setenv("VSCODE_PID", "1")
    assert "Add {id}" in mrcr_command("resume", "logs").stderr
    assert not server.requests


@pytest.mark.parametrize("folder", ["run#2", "why?/logs", "sweep/my%20run"])
def test_a_run_is_finished_in_a_path_that_reads_as_a_url(server, folder):
    first = run_with_row_1_failing(server, log_dir=folder)
    resume_runs(folder)
    assert server.rows_sent == [1]
    assert standing(folder) == [[3, 1, False, False]]
    assert [log.name for log in Path().rglob("*.eval*")] == [first.location.rpartition("/")[2]]


def test_a_top_up_is_finished_in_paths_that_read_as_urls(server):
    write_rows("rows.jsonl", rows_in_bins([30]))
    for side, temperature in (("run#1", 0), ("why?/logs", 1)):
        run(mrcr(data="rows.jsonl", per_bin=2), **server.model(), temperature=temperature, log_dir=side)
    assert compare_runs("run#1", "why?/logs", margin=0.3, same_server=True, **PLENTY).verdict == "pass"
    assert standing("run#1") == standing("why?/logs") == [[len(server.requests) / 2, 1, False, False]]
    assert len(list(Path().rglob("*.eval*"))) == 2


def test_a_top_up_saves_its_rows_as_often_as_a_run_of_their_number_however_many_it_could_buy(server):
    """Until then they are in memory. Inspect would wait for a twentieth of 1,000 rows."""
    write_rows("rows.jsonl", rows_in_bins([1000]))
    for side, temperature in (("old", 0), ("new", 1)):
        run(mrcr(data="rows.jsonl", per_bin=2), **server.model(), temperature=temperature, log_dir=side)
    saved = []

    def count_saved_rows(request):
        if len(server.requests) >= 60 and not saved:
            saved.extend(report_rows(side)["official"].count() for side in ("old", "new"))
        return request.answer

    server.script = count_saved_rows
    compare_runs("old", "new", margin=0.1, same_server=True, **PLENTY)
    assert min(saved) >= 10
