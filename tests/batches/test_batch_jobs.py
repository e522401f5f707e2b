"""A batch is bought once, wherever its run is stopped."""

import json
import os
import random
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from inspect_ai import eval_retry
from inspect_ai.log import ProvenanceData, invalidate_samples, list_eval_logs, read_eval_log, write_eval_log
from inspect_ai.model import BatchConfig
from inspect_ai.solver import generate
from support.api_bodies import Failure
from support.batch_api import EXPIRED
from support.processes import Command
from support.rows import file_of, row_of
from support.running import dollars, mrcr_command, results, run, seeds, standing
from support.servers import BAD_LUCK, Request

from inspect_mrcr import mrcr, report_rows, resume_runs

CLIENTS = ["openai", "anthropic", "google"]
SMALL = {"size": 2, "max_size": 2, "tick": 0.03, "send_delay": 0.2}
QUICK = BatchConfig(**SMALL)
ROWS = 5


def start(server, client, *more, command="eval", rows=ROWS, env=None):
    Path("batch.json").write_text(json.dumps(SMALL), encoding="utf-8")
    model = server.model(client)
    flags = ["--model", model["model"], "--model-base-url", model["model_base_url"], "--batch", "batch.json"]
    flags += [f"-M{name}={value}" for name, value in model["model_args"].items()]
    return Command("inspect", command, "inspect_mrcr/mrcr", "-T", f"data={file_of(rows)}", *flags, *more, env=env)


def rows_enqueued(server):
    """How often the provider has been given each row."""
    return Counter(row_of(Request(body)) for batch in server.batches.values() for body in batch.bodies.values())


def stop_while_waiting(server, client="openai", *more, with_signal=signal.SIGINT, **options):
    server.batches_may_end = False
    process = start(server, client, *more, **options)
    polls = []
    server.on_step = lambda step: polls.append(step) if step == "poll" and len(rows_enqueued(server)) == ROWS else None
    process.wait_until(lambda: len(polls) > 6)
    process.stop(with_signal)
    server.batches_may_end = True


def is_each_bought_once(server):
    return rows_enqueued(server) == Counter(range(ROWS))


@pytest.mark.parametrize("client", CLIENTS)
def test_a_resume_waits_for_the_batches_of_a_stopped_run_and_sends_only_what_has_no_reply(server, client, cache):
    stop_while_waiting(server, client)
    shutil.rmtree(cache)
    said = mrcr_command("resume", "logs", "--dry-run").stderr
    assert "5 to collect from batches that were sent, and nothing to send." in said

    first_round = {1: BAD_LUCK, 2: EXPIRED}
    server.script = lambda request: first_round.pop(row_of(request), request.answer)
    server.batches_may_end, polls = False, []

    def end_after_a_while(step):
        polls.append(step)
        server.batches_may_end = len(polls) > 20

    server.on_step = end_after_a_while
    assert mrcr_command("resume", "logs").exit_code == 0
    assert rows_enqueued(server) == Counter([0, 1, 1, 2, 2, 3, 4])
    assert standing() == [[ROWS, 1, False, False]]


@pytest.mark.parametrize("seed", seeds(3))
def test_a_run_that_is_stopped_at_any_point_buys_each_row_once(server, seed):
    """It and its first resume are each stopped as the provider takes a step, before they hear of that.

    If a batch was being created just then, nobody can know whether it exists, and only --force sends its rows.
    """
    rng = random.Random(seed)
    begins = (lambda: start(server, CLIENTS[seed % 3]), lambda: Command("mrcr", "resume", "logs"))
    stops = [stop_at_a_step(server, begin, rng) for begin in begins]
    server.on_step = lambda step: None
    resumed = mrcr_command("resume", "logs")
    assert set(rows_enqueued(server).values()) <= {1}
    if resumed.exit_code:
        assert any(stops)
        assert "id never came back" in resumed.stderr
        before, lacking = rows_enqueued(server), report_rows("logs").query("official.isna()")["id"]
        assert len(lacking) <= 2 * SMALL["size"]
        assert mrcr_command("resume", "logs", "--force").exit_code == 0
        assert rows_enqueued(server) - before == Counter(int(row[-3:]) for row in lacking)
    assert standing() == [[ROWS, 1, False, False]]
    [log] = list_eval_logs("logs")
    [billed] = read_eval_log(log, header_only=True).stats.model_usage.values()
    assert billed.output_tokens == 50 * ROWS
    prices = {"": (0, 1000)}
    assert dollars(prices=prices) == pytest.approx(report_rows("logs", prices=prices)["dollars"].sum())


def stop_at_a_step(server, begin, rng):
    """Returns whether it was left without the provider's answer."""
    steps_left, unheard = [rng.randrange(9)], [False]
    with_signal, reaches_provider = (
        rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM]),
        rng.random() < 0.7,
    )

    def on_step(step):
        steps_left[0] -= 1
        if steps_left[0] == -1:
            unheard[0] = with_signal == signal.SIGKILL or not reaches_provider
            os.kill(process.pid, with_signal)
            server.closing.wait(0.1)
            if not reaches_provider:
                raise ConnectionError

    server.on_step = on_step
    process = begin()
    process.finish()
    return unheard[0]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_batch_whose_id_never_came_back_is_sent_again_only_with_force(server, client):
    server.on_step = dropping_once("created")
    found = results(run(mrcr(data=file_of(ROWS)), **server.model(client), batch=QUICK))
    assert sum("id never came back" in each and "--force" in each for each in found) == 2
    assert mrcr_command("resume", "logs").exit_code == 2
    assert is_each_bought_once(server)
    assert mrcr_command("resume", "logs", "--force").exit_code == 0
    assert rows_enqueued(server).total() == ROWS + 2


def test_an_upload_that_fails_has_bought_nothing_and_is_tried_again(server):
    server.on_step = dropping_once("upload")
    assert results(run(mrcr(data=file_of(ROWS)), **server.model("openai"), batch=QUICK)) == ["right_needle"] * ROWS
    assert is_each_bought_once(server)


def dropping_once(step):
    to_drop = [step]

    def on_step(taken):
        if taken in to_drop:
            to_drop.clear()
            raise ConnectionError

    return on_step


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: json.dumps(line)[:-20],
        lambda line: json.dumps(line | {"response": {"status_code": 200, "body": {"answer": "Of a new form."}}}),
        lambda line: json.dumps({"custom_id": line["custom_id"], "outcome": line["response"]}),
    ],
)
def test_a_result_that_cant_be_read_is_bought_again_only_with_force(server, spoil):
    server.write_line = lambda line: spoil(line) if "h000000001" in str(line) else json.dumps(line)
    found = results(run(mrcr(data=file_of(ROWS)), **server.model("openai"), batch=QUICK))
    assert ["can't be read" in each for each in found] == [False, True, False, False, False]
    for _ in range(2):
        stopped = mrcr_command("resume", "logs")
        assert stopped.exit_code == 2
        assert "--force" in stopped.stderr
    assert is_each_bought_once(server)

    def mend_new_batches(step):
        if step == "created":
            server.write_line = json.dumps

    server.on_step = mend_new_batches
    assert mrcr_command("resume", "logs", "--force").exit_code == 0
    assert rows_enqueued(server) == Counter([1, *range(ROWS)])


def test_retry_on_error_does_not_buy_a_result_that_cant_be_read_again(server):
    server.write_line = lambda line: json.dumps(line)[:-20]
    run(mrcr(data=file_of(ROWS)), **server.model("openai"), batch=QUICK, retry_on_error=1)
    assert is_each_bought_once(server)


def test_results_that_cant_be_downloaded_for_a_while_are_not_bought_again(server):
    failures = list(range(12))

    def fail(step):
        if step == "download" and failures:
            failures.pop()
            raise ConnectionError

    server.on_step = fail
    run(mrcr(data=file_of(ROWS)), **server.model("google"), batch=QUICK, max_retries=1)
    assert is_each_bought_once(server)
    assert standing() == [[ROWS, 1, False, False]]


def test_a_provider_that_does_not_say_how_a_batch_is_doing_is_named_and_waited_for(server, warnings):
    failures = list(range(20))

    def fail(step):
        if step == "poll" and failures and not any("how a batch is doing" in each for each in warnings):
            failures.pop()
            raise ConnectionError

    server.on_step = fail
    run(mrcr(data=file_of(1)), **server.model("openai"), batch=QUICK)
    assert any("The provider doesn't say how a batch is doing" in each for each in warnings)
    assert (len(server.batches), standing()) == (1, [[1, 1, False, False]])


def without_timeout(log):
    log.plan.config.attempt_timeout = log.eval.model_generate_config.attempt_timeout = None
    return log


def test_an_attempts_timeout_does_not_buy_its_row_again(server):
    server.batches_may_end = False
    config = BatchConfig(size=1, tick=0.5)
    log = run(mrcr(data=file_of(1)), **server.model("openai"), batch=config, solver=generate(), attempt_timeout=1)
    assert log.samples[0].error
    server.batches_may_end = True
    write_eval_log(without_timeout(read_eval_log(log.location)))
    resume_runs("logs")
    assert rows_enqueued(server) == Counter([0])
    assert standing() == [[1, 1, False, False]]


def forget_batches(server):
    server.batches = {}


def delete_record(server):
    shutil.rmtree("logs/mrcr-batches")


def damage_record(server):
    for path in Path("logs/mrcr-batches").iterdir():
        path.write_text("{", encoding="utf-8")


def lose_ids(server):
    for path in Path("logs/mrcr-batches").iterdir():
        record = json.loads(path.read_bytes())
        record["batches"] = [batch | {"id": None} for batch in record["batches"]]
        path.write_text(json.dumps(record), encoding="utf-8")


@pytest.mark.parametrize(
    ("mishap", "flags", "cause"),
    [
        (forget_batches, [], "No batch found"),
        (delete_record, [], "no record of them"),
        (lose_ids, [], "id never came back"),
        (None, ["--batch", "false"], "only --batch collects them"),
        (None, ["-M", "responses_api=true"], "another request than the one that is in its batch"),
    ],
)
def test_a_batch_that_cant_be_rejoined_stops_the_resume_until_force(server, mishap, flags, cause):
    stop_while_waiting(server)
    if mishap:
        mishap(server)
    before = len(server.batches)
    stopped = mrcr_command("resume", "logs", *flags)
    assert stopped.exit_code == 2
    assert cause in stopped.stderr
    assert "--force" in stopped.stderr
    assert len(server.batches) == before
    assert server.requests == []

    assert mrcr_command("resume", "logs", *flags, "--force").exit_code == 0
    assert standing() == [[ROWS, 1, False, False]]


def test_a_damaged_record_is_named(server):
    stop_while_waiting(server)
    damage_record(server)
    stopped = mrcr_command("resume", "logs")
    assert stopped.exit_code == 2
    assert "is damaged" in stopped.stderr
    assert is_each_bought_once(server)


def test_force_still_collects_what_it_can_from_a_folder_that_has_moved(server):
    stop_while_waiting(server, with_signal=signal.SIGKILL)
    shutil.move("logs", "moved")
    assert resume_runs("moved", force=True)[0].lacking == 0
    assert is_each_bought_once(server)


def test_a_copy_of_a_stopped_run_collects_what_the_original_has_collected_too(server):
    stop_while_waiting(server)
    shutil.copytree("logs", "copy")
    assert [resume_runs(folder)[0].lacking for folder in ("logs", "copy")] == [0, 0]
    assert is_each_bought_once(server)


def test_eval_retry_collects_them_although_it_logs_to_another_folder(server):
    stop_while_waiting(server, "openai", "--log-dir", "first")
    [log] = eval_retry(list_eval_logs("first")[0])
    assert log.status == "success"
    assert is_each_bought_once(server)


def test_an_address_from_the_environment_is_remembered_although_no_row_has_ended(server):
    Path("batch.json").write_text(json.dumps(SMALL), encoding="utf-8")
    server.batches_may_end = False
    flags = ["-T", f"data={file_of(ROWS)}", "--model", "openai/gpt-4.1", "--batch", "batch.json"]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *flags, env={"OPENAI_BASE_URL": f"{server.url}/v1"})
    process.wait_until(lambda: process.output.count("waiting for batch") == 3)
    process.stop(signal.SIGINT)
    server.batches_may_end = True
    assert f"at {server.url}/v1" in mrcr_command("resume", "logs", "--dry-run").stderr
    assert resume_runs("logs")[0].lacking == 0
    assert is_each_bought_once(server)


def test_they_are_recorded_beside_a_log_in_a_bucket(server, bucket):
    stop_while_waiting(server, "openai", "--log-dir", "s3://team/batched", env=bucket)
    fresh_home = {"XDG_CONFIG_HOME": str(Path("other").absolute())}
    status, output = Command("mrcr", "resume", "s3://team/batched", "--trust", env=bucket | fresh_home).finish()
    assert status == 0
    assert "Traceback" not in output
    assert is_each_bought_once(server)


def test_eval_set_collects_them(server):
    stop_while_waiting(server, "anthropic", "--log-dir", "logs", command="eval-set")
    assert start(server, "anthropic", "--log-dir", "logs", command="eval-set").finish()[0] == 0
    assert is_each_bought_once(server)


def test_each_call_of_a_solver_is_collected(server):
    Path("twice.py").write_text(
        "from inspect_ai.solver import solver\n"
        "@solver\ndef twice():\n"
        "    async def solve(state, generate):\n"
        "        prompt = list(state.messages)\n"
        "        await generate(state)\n"
        "        state.messages = prompt\n"
        "        return await generate(state)\n"
        "    return solve\n",
        encoding="utf-8",
    )
    process = start(server, "openai", "--solver", "twice.py", rows=1)

    def hold_the_second(step):
        server.batches_may_end = len(server.batches) < 2

    server.on_step = hold_the_second
    process.wait_until(lambda: len(server.batches) == 2)
    process.stop(signal.SIGINT)
    server.on_step, server.batches_may_end = lambda step: None, True
    assert resume_runs("logs")[0].lacking == 0
    assert rows_enqueued(server) == Counter([0, 0])


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_reply_that_was_invalidated_or_broken_off_is_not_collected_again(server, is_renamed):
    server.script = lambda request: Failure(500, "Down") if row_of(request) == 1 else request.answer
    log = run(mrcr(data=file_of(2)), **server.model("openai"), batch=QUICK, max_retries=0)
    answered = next(sample for sample in log.samples if not sample.error)
    write_eval_log(invalidate_samples(read_eval_log(log.location), [answered.uuid], ProvenanceData(author="test")))
    if is_renamed:
        Path(log.location).rename("logs/mine.eval")
    server.batches = {}  # as after a month
    server.fail_rows(0, 1)
    assert resume_runs("logs")[0].lacking == 2
    server.fail_rows()
    assert resume_runs("logs")[0].lacking == 0
    assert server.rows_sent == [0, 1]
