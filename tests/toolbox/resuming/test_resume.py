"""`mrcr resume` finishes any run, and no row is answered twice."""

import itertools
import random
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest
from inspect_ai import eval_retry
from inspect_ai.log import list_eval_logs, read_eval_log, write_eval_log
from inspect_ai.solver import SolverSpec, generate, system_message
from support.api_bodies import Reply
from support.processes import Command
from support.rows import make_row, row_of, rows_in_bins, two_bands, write_rows
from support.running import mrcr_command, resume_without_joining, run, run_with_row_1_failing, seeds, standing
from support.servers import BAD_LUCK, HANG, TOO_LONG, ModelServer

from inspect_mrcr import MrcrError, deepmind_mrcr_v2, mrcr, report_rows, report_table, resume_runs


def test_a_timeout_is_raised_and_only_that_row_is_sent(server):
    server.script = lambda request: HANG if request.prefix.endswith("1") else request.answer
    options = server.model(client_timeout=2, max_retries=0)
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3]))), **options, max_retries=0, temperature=0.5)
    server.fail_rows()
    [line] = resume_runs("logs", model_args={"client_timeout": 900})
    assert server.rows_sent == [1]
    assert line.requests == 1
    assert line.lacking == 0
    assert standing() == [[3, 1, False, False]]
    assert server.requests[0].body["temperature"] == 0.5
    assert read_eval_log(line.log).eval.metadata["mrcr_resume"]["joined"]["model_args"]["client_timeout"] == 900
    assert "-M client_timeout=900" in mrcr_command("resume", "logs", "--epochs", 2, "--dry-run").stderr


def test_it_writes_beside_a_file_from_any_folder_and_says_by_its_status_what_is_left(
    server, tmp_path_factory, monkeypatch
):
    log = run_with_row_1_failing(server, tmp_path_factory.mktemp("runs").as_posix(), {"label": "awq", "slim_log": True})
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    dry = mrcr_command("resume", log.location, "--dry-run", "--price", "1000,0")
    assert dry.exit_code == 1
    assert "1 to send" in dry.stderr
    assert "$" in dry.stderr
    assert server.requests == []
    server.script = lambda request: BAD_LUCK
    assert mrcr_command("resume", log.location).exit_code == 1
    server.fail_rows()
    assert [mrcr_command("resume", log.location).exit_code for _ in range(2)] == [0, 0]
    assert server.rows_sent == [1]
    assert standing(Path(log.location).parent) == [[3, 1, False, False]]
    assert list(Path().iterdir()) == []


def test_overflowed_rows_are_finished_on_a_larger_window_at_another_address(server):
    server.script = lambda request: TOO_LONG if request.size > 10_000 else request.answer
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 2]))), **server.model())
    with ModelServer() as larger:
        address = ["--model-base-url", f"{larger.url}/v1"]
        assert mrcr_command("resume", "logs", *address).exit_code == 0
        assert larger.requests == []
        assert mrcr_command("resume", "logs", *address, "--overflow").exit_code == 0
        assert larger.rows_sent == [0, 1]
        assert len(server.requests) == 4
        assert standing() == [[4, 1, False, False]]


def test_widening_runs_only_what_is_new(server):
    data = write_rows("rows.jsonl", rows_in_bins([4, 4, 4]))
    run(mrcr(data=data, bins="4k-8k", per_bin=1, seed=7, max_row_tokens="16k"), **server.model())
    for flags, rows in [("-T per_bin=3", 3), ("-T bins=8k-32k", 6), ("-T per_bin=2", 6), ("-T max_row_tokens=1m", 9)]:
        assert mrcr_command("resume", "logs", *flags.split()).exit_code == 0
        assert len(server.requests) == rows
        assert standing()[0][0] == rows
    sample = mrcr(data=data, per_bin=3, seed=7).dataset
    assert server.rows_sent == sorted(row.metadata["index"] for row in sample)
    resume_runs("logs", epochs=2)
    assert set(Counter(server.rows_sent).values()) == {2}
    assert standing() == [[9, 1, False, False]]


@pytest.mark.parametrize("limit", [{"limit": 4}, {"sample_id": ["*_4k-8k_03[01]", "*_8k-16k_02[23]"]}])
def test_a_run_that_was_cut_short_is_widened_by_what_is_typed_and_no_more(server, limit):
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([12, 12, 12, 3])), bins="4k-16k"), **server.model(), **limit)
    assert len(server.requests) == 4
    steps = [("bins", "16k-32k", [2, 2, 2]), ("per_bin", 5, [5, 5, 5]), ("bins", "all", [5, 5, 5, 3])]
    for option, value, counts in [*steps, ("per_bin", 6, [6, 6, 6, 3]), ("max_row_tokens", "1m", [6, 6, 6, 3])]:
        resume_runs("logs", task_args={option: value})
        assert list(report_rows("logs")["bin"].value_counts(sort=False)) == counts
        assert len(server.requests) == sum(counts)


def test_bins_that_a_limit_never_reached_are_not_bought(server):
    data = write_rows("rows.jsonl", rows_in_bins([3, 3, 3, 3]))
    run(mrcr(data=data, max_row_tokens="32k"), **server.model(), limit=2)
    assert resume_runs("logs", task_args={"max_row_tokens": "1m"})[0].requests == 0
    assert resume_runs("logs", task_args={"per_bin": 2})[0].requests == 2
    assert resume_runs("logs", task_args={"max_row_tokens": "1m"})[0].requests == 0


@pytest.mark.parametrize("counts", [{"4k-8k": 3, "8k-16k": 1}, {"8k-16k": 1, "4k-8k": 3}])
def test_a_new_bin_is_chosen_like_the_runs_longest_in_whichever_order_its_parts_ran(counts):
    data = write_rows("rows.jsonl", rows_in_bins([4, 4, 4]))
    for bins, per_bin in counts.items():
        run(mrcr(data=data, bins=bins, per_bin=per_bin))
    assert resume_runs("logs", task_args={"bins": "all"})[0].requests == 1


@pytest.mark.parametrize("seed", seeds(2))
def test_any_widening_buys_what_its_dry_run_said_and_loses_no_row_and_nothing_buys_it_again(seed):
    rng = random.Random(seed)
    data = write_rows("rows.jsonl", rows_in_bins([4, 4, 3]))
    for bins in rng.choice([["4k-16k"], ["4k-8k", "8k-16k"], ["4k-8k", "8k-32k"], ["8k-32k", "4k-8k"]]):
        run(mrcr(data=data, bins=bins, per_bin=rng.choice([1, 2, None]), max_row_tokens=rng.choice([None, "16k"])))
    choices = {"per_bin": [2, 3], "bins": ["all", "16k-32k"], "max_row_tokens": ["8k", 20_660, "1m"]}
    for _ in range(3):
        typed = {name: rng.choice(choices[name]) for name in rng.sample(sorted(choices), rng.randrange(3))}
        options = {"task_args": typed, "epochs": rng.choice([None, 2])}
        [foreseen], before = resume_runs("logs", **options, dry_run=True), report_rows("logs")
        resume = resume_without_joining if foreseen.requests and rng.random() < 0.3 else resume_runs
        resume("logs", **options)
        after = report_rows("logs")
        assert after["official"].count() - before["official"].count() == foreseen.requests
        assert set(before["id"]) <= set(after["id"])
        assert resume_runs("logs", **options, dry_run=True)[0].requests == 0
    resume_runs("logs")
    for log in map(read_eval_log, list_eval_logs("logs")):
        [retried] = eval_retry(log.location, log_dir="retried")
        assert {sample.uuid for sample in retried.samples} == {sample.uuid for sample in log.samples}


def test_deepminds_bands_are_widened_too():
    run(deepmind_mrcr_v2(data=two_bands(), bins="4k-8k"))
    assert resume_runs("logs", task_args={"bins": "8k-16k"})[0].requests == 2
    assert standing() == [[4, 1, False, False]]


def test_moved_data_is_taken_and_other_data_and_other_measurements_are_refused(server):
    run_with_row_1_failing(server)
    shutil.move("rows.jsonl", "moved.jsonl")
    write_rows("other.jsonl", rows_in_bins([4]))
    for flags, words in [
        ("", "-T data="),
        ("-T data=other.jsonl", "its content differs"),
        ("-T data=moved.jsonl -T seed=1", "another measurement"),
        ("-T data=moved.jsonl -M revision=2", "may change what the model answers"),
        ("--line nobody", "No run is called"),
    ]:
        refused = mrcr_command("resume", "logs", *flags.split())
        assert refused.exit_code == 2
        assert words in refused.stderr
        assert server.requests == []
    assert mrcr_command("resume", "logs", "-T", "data=moved.jsonl").exit_code == 0
    assert server.rows_sent == [1]


def test_only_the_line_that_is_named(server):
    for label in ("awq", "fp16"):
        run_with_row_1_failing(server, task_args={"label": label})
    assert [line.line for line in resume_runs("logs", line="aw")] == ["openai-api/local/m [awq]"]
    assert sorted(standing()) == [[2, 1, True, True], [3, 1, False, False]]


def test_two_runs_of_a_hosted_model_are_both_finished():
    data = write_rows("rows.jsonl", rows_in_bins([1]))
    for _ in range(2):
        run(mrcr(data=data), "mockllm/model")
    assert [line.requests for line in resume_runs("logs", epochs=2)] == [1, 1]


def test_a_solver_is_announced_and_rebuilt(server):
    Path("method.py").write_text(
        "from inspect_ai.solver import chain, generate, solver, system_message\n"
        "@solver\ndef told(words):\n    return chain(system_message(words), generate())\n",
        "utf-8",
    )
    arguments = {"words": "Be exact."}
    run_with_row_1_failing(server, solver=SolverSpec("method.py@told", arguments, arguments))
    run_with_row_1_failing(server, model="openai-api/local/other", solver=[system_message("Be brief."), generate()])
    Path("method.py").rename("away.py")
    with pytest.raises(MrcrError, match=r"method\.py was not found"):
        resume_runs("logs")
    Path("away.py").rename("method.py")
    assert f"Code: {Path('method.py').absolute()}" in mrcr_command("resume", "logs").stderr
    assert sorted(request.messages[0]["content"] for request in server.requests) == ["Be brief.", "Be exact."]
    assert standing() == [[3, 1, False, False]] * 2


def test_a_key_in_a_log_is_not_used(server):
    log = read_eval_log(run_with_row_1_failing(server).location)
    log.eval.model_args |= {"api_key_var": "HOME"}
    write_eval_log(log, log.location)
    resumed = mrcr_command("resume", "logs")
    assert resumed.exit_code == 0
    assert "Not taken from the log, as it may hold a key: api_key_var" in resumed.stderr
    assert "-M api_key_var" not in resumed.stderr
    [joined] = Path("logs").glob("*.eval")
    assert read_eval_log(joined).eval.metadata["mrcr_resume"]["joined"]["model_args"] == {}


@pytest.mark.parametrize("seed", seeds(1))
def test_any_history_ends_in_one_line_equal_to_a_clean_runs(server, seed):
    rng, answered, state = random.Random(seed), Counter(), {"luck": 0.5, "kill_at": None}

    def script(request):
        row = row_of(request)
        if state["kill_at"] and len(server.requests) >= state["kill_at"]:
            return HANG
        if random.Random(f"{seed} {row} {next(attempts[row])}").random() > state["luck"]:
            return BAD_LUCK if row % 2 else Reply(request.answer[:50], stop="abort")
        answered[row] += 1
        return request.prefix + request.needle(row % 3)

    attempts = [itertools.count() for _ in range(12)]
    server.script = script
    data = write_rows("rows.jsonl", [make_row(n, 4, tokens=9000 * (n % 2)) for n in range(12)])
    run(mrcr(data=data, bins="4k-8k", per_bin=2), **server.model(), max_retries=0, max_connections=1)
    steps = ["", "", "-T per_bin=4", "-T bins=8k-16k", "--epochs 2", "-T per_bin=6"]
    rng.shuffle(steps)
    killed = rng.choice([step for step in steps if step.startswith(("--", "-T bins"))])  # each has rows to send
    for step in steps:
        if step == killed:
            state["kill_at"], before = len(server.requests) + 2, answered.copy()
            process = Command("mrcr", "resume", "logs", *step.split())
            process.wait_until(lambda: len(server.requests) >= state["kill_at"])
            process.stop()
            # Its one reply came a moment before the kill, and may not have been logged yet.
            state["kill_at"], unlogged = None, answered - before
        else:
            assert mrcr_command("resume", "logs", *step.split()).exit_code in (0, 1)
    state["luck"] = 1
    assert mrcr_command("resume", "logs").exit_code == 0
    once_an_epoch = Counter(dict.fromkeys(range(12), 2))
    assert unlogged.total() <= 1
    assert answered in (once_an_epoch, once_an_epoch + unlogged)

    run(mrcr(data=data), **server.model(), epochs=2, log_dir="clean")
    resumed, clean = (report_table(logs).drop(columns="selection") for logs in ("logs", "clean"))
    timeless = [name for name in clean if "seconds" not in name]
    assert resumed[timeless].equals(clean[timeless])


def test_a_disk_that_cannot_be_written_is_a_short_error(server, monkeypatch):
    run_with_row_1_failing(server)
    monkeypatch.setattr("tempfile.tempdir", "/dev/null/nowhere")
    result = mrcr_command("resume", "logs")
    assert result.exit_code == 2
    assert "free space" in result.stderr


def test_one_failed_row_does_not_let_every_row_start_at_once(server):
    server.script = lambda request: BAD_LUCK if request.prefix.endswith("1") else request.answer
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([8]))), **server.model(), max_connections=1)
    server.script = lambda request: time.sleep(0.1) or request.answer
    samples = read_eval_log(resume_runs("logs", epochs=2)[0].log).samples
    open_rows = [
        {other.id for other in samples if other.started_at <= each.started_at < other.completed_at} for each in samples
    ]
    assert max(map(len, open_rows)) <= 2


def test_counts_by_name_may_add_a_bin_and_a_new_bin_needs_one():
    data = write_rows("rows.jsonl", rows_in_bins([3, 3, 3]))
    run(mrcr(data=data, per_bin="4k-8k:1"))
    assert resume_runs("logs", task_args={"per_bin": "4k-8k:2,8k-16k:1"})[0].requests == 2
    with pytest.raises(MrcrError, match="Give one for 16k-32k"):
        resume_runs("logs", task_args={"bins": "all"})
