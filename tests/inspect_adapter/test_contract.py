"""What the package assumes of Inspect beyond its documented interface. An upgrade should fail here first."""

import asyncio
import json
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from zipfile import ZipFile

import anyio
import inspect_ai
import pytest
from inspect_ai import Task, task_with
from inspect_ai.dataset import Sample
from inspect_ai.log import (
    list_eval_logs,
    read_eval_log,
    read_eval_log_async,
    read_eval_log_sample_summaries,
    transcript,
)
from inspect_ai.model import GenerateConfig, ModelOutput, get_model, model_output_from_openai_responses
from inspect_ai.solver import solver
from inspect_ai.util import EarlyStop
from support import api_bodies
from support.api_bodies import Failure, Reply
from support.processes import Command, shell
from support.rows import make_row, task_of, write_rows
from support.running import panel, run
from support.servers import HANG, TOO_LONG, ModelServer

from inspect_mrcr import mrcr_samples, mrcr_scorer
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.inspect_adapter.attempts import AttemptError, Received, intercepting
from inspect_mrcr.inspect_adapter.batcher import batching, first_attempt
from inspect_mrcr.inspect_adapter.clients import provider_client
from inspect_mrcr.inspect_adapter.joined_log import SampleCopy, recover_killed, write_joined_log
from inspect_mrcr.inspect_adapter.log_archive import mend_archive, read_summaries
from inspect_mrcr.inspect_adapter.logged_samples import is_commentary, messages_after_setup
from inspect_mrcr.inspect_adapter.provider_settings import ATTRIBUTES, chosen_cache_lifetime, for_an_hour
from inspect_mrcr.inspect_adapter.running_eval import (
    join_tables,
    list_package,
    log_location,
    side_by_side,
    start_rows_in_order,
    tag_unscored,
)
from inspect_mrcr.inspect_adapter.task_parts import AnnotatedDataset, model_being_evaluated
from inspect_mrcr.log_schema import NO_MODEL
from inspect_mrcr.metrics import side_grades
from inspect_mrcr.runtime.output_cap import INSPECTS_CAP


def rows_whole():
    return mrcr_samples(data=write_rows("rows.jsonl", [make_row()]))


def asked(model, send=lambda attempt: attempt.send(), **options):
    """The output of one call, whose attempts go to `send`."""

    async def ask():
        with intercepting(lambda model: nullcontext(send)):
            return await model.generate("Hello.", **options)

    return anyio.run(ask)


def test_a_model_calls_the_generate_and_should_retry_of_its_api_object_and_repeats_the_message_ids():
    attempts = []

    async def fail_once(attempt):
        attempts.append(attempt.messages[-1].id)
        if len(attempts) == 1:
            raise AttemptError("Again.", deserves_retry=True)
        return Received(ModelOutput.from_content(attempt.model, "Ours."))

    assert asked(get_model("mockllm/model", memoize=False), fail_once).completion == "Ours."
    assert attempts == [attempts[0]] * 2


@pytest.mark.parametrize("chosen", [None, 2048])
def test_an_attempt_has_only_a_cap_that_was_chosen(chosen):
    attempts = []

    async def answer(attempt):
        attempts.append(attempt)
        return Received(ModelOutput.from_content(attempt.model, ""))

    asked(get_model("together/lab/m", memoize=False), answer, config=GenerateConfig(max_tokens=chosen))
    assert attempts[0].config.max_tokens == chosen
    assert attempts[0].default_cap == INSPECTS_CAP
    assert attempts[0].api.qualified_model_name == "together/lab/m"


@pytest.mark.parametrize("model", ["openai/gpt-4.1", "anthropic/claude-sonnet-4-5"])
def test_a_provider_keeps_its_client_library_as_client(model):
    assert provider_client(get_model(model).api).api_key == "test"


@pytest.mark.parametrize("provider", ["vllm", "sglang"])
@pytest.mark.parametrize("users_wait", [{}, {"retry_delay": 9}])
def test_a_providers_fixed_wait_gives_way_to_the_doubling_ones_unless_the_user_chose_it(server, provider, users_wait):
    waits = []

    async def answer(attempt):
        waits.append(attempt.api.retry_wait())
        return Received(ModelOutput.from_content(attempt.model, ""))

    model = get_model(f"{provider}/m", base_url=server.url, memoize=False, **users_wait)
    asked(model, answer)
    assert (waits == [None]) == (not users_wait)
    assert model.api.retry_wait() is not None


def test_vllms_provider_keeps_to_the_address_that_it_was_given():
    with ModelServer() as first, ModelServer() as second:
        for server in (first, second):
            server.script = lambda request, url=server.url: url
            model = get_model("vllm/m", base_url=server.url, memoize=False)
            assert asked(model).completion == server.url
            assert asked(model).completion == server.url


def test_openais_client_parses_each_body_in_one_method_that_sees_its_headers(server):
    server.script = lambda request: Reply([{"type": "text", "text": "Yes."}])
    received = []

    async def send(attempt):
        received.append(await attempt.send())
        return received[-1]

    assert asked(get_model("openai-api/local/m", base_url=server.url, memoize=False), send).completion == "Yes."
    assert received[0].arrived.has_output
    assert received[0].arrived.headers["content-type"] == "application/json"


def test_a_text_part_keeps_its_phase():
    body = api_bodies.openai_response(Reply("Yes.", prompt_tokens=9, commentary="Looking."))
    output = anyio.run(model_output_from_openai_responses, body)
    assert list(map(is_commentary, output.message.content)) == [True, False]


def test_the_first_state_event_holds_the_messages_that_the_setup_made():
    seen = []

    @solver
    def forget():
        async def solve(state, generate):
            state.messages = state.messages[-1:]
            seen.extend(message._asdict() for message in messages_after_setup(state.input_text, transcript().events))
            return state

        return solve

    run(task_of(1), solver=forget())
    assert seen == json.loads(make_row(0)["prompt"])


def test_a_finished_log_is_a_zip_archive_with_its_summaries_and_can_be_mended():
    location = run(task_of(2)).location
    assert "summaries.json" in ZipFile(location).namelist()
    for ours, inspects in zip(read_summaries(location), read_eval_log_sample_summaries(location), strict=True):
        assert type(inspects).model_validate(ours) == inspects
    Path("cut.eval").write_bytes(Path(location).read_bytes()[:-200])
    mend_archive(Path("cut.eval"), Path("mended.eval"))
    assert read_eval_log("mended.eval").samples == read_eval_log(location).samples

    summary = next(member for member in ZipFile(location).infolist() if "/summaries/" in member.filename)
    Path("cut.eval").write_bytes(Path(location).read_bytes()[: summary.header_offset])
    mend_archive(Path("cut.eval"), Path("mended.eval"))
    assert read_eval_log_sample_summaries("mended.eval") == []
    assert read_summaries("mended.eval")[0]["scores"]


def test_recovery_says_still_running_of_a_live_run(server):
    server.script = lambda request: HANG
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", "-T", "data=demo", "--limit", 1, *server.flags())
    try:
        process.wait_until(lambda: server.requests)
        with pytest.raises(MrcrError, match="It is alive"):
            recover_killed(list_eval_logs("logs")[0].name.removeprefix("file://"), None, MrcrError("It is alive."))
    finally:
        process.stop()


class Manager:
    """It skips the row that it is given, and makes each other row wait."""

    def __init__(self, skipped=None, wait=0):
        self.skipped, self.wait, self.scheduled = skipped, wait, []

    async def start_task(self, task, samples, epochs):
        return "theirs"

    async def schedule_sample(self, id, epoch):
        self.scheduled.append((id, epoch))
        await anyio.sleep(self.wait)
        return EarlyStop(id=id, epoch=epoch) if id == self.skipped else None

    async def complete_sample(self, id, epoch, scores):
        pass

    async def complete_task(self):
        return {}


def test_a_samples_clock_starts_after_it_is_scheduled():
    started = time.monotonic()
    [sample] = run(Task([Sample("Hello.")], early_stopping=Manager(wait=1))).samples
    assert sample.total_time <= time.monotonic() - started - 1


def test_every_first_epoch_is_scheduled_before_any_second():
    manager = Manager()
    run(Task([Sample("One."), Sample("Two.")], early_stopping=manager), epochs=2, max_samples=1)
    assert manager.scheduled == [(1, 1), (2, 1), (1, 2), (2, 2)]


def test_as_a_task_starts_its_log_has_a_header_its_rows_can_be_ordered_and_its_async_task_outlasts_the_log():
    seen = []

    class Watcher(Manager):
        async def start_task(self, task, samples, epochs):
            location = log_location(task)
            seen.append((await read_eval_log_async(location, header_only=True)).status)
            asyncio.current_task().add_done_callback(lambda _: seen.append(ZipFile(location).namelist()))
            start_rows_in_order(lambda start: start)
            return "watcher"

    manager = Watcher()
    run(Task([Sample("One."), Sample("Two.")], early_stopping=manager), epochs=2, max_samples=1)
    assert manager.scheduled == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert seen[0] == "started"
    assert "header.json" in seen[1]


@pytest.mark.parametrize("client", ["openai", "gpt-5.4", "anthropic", "google"])
def test_a_provider_hands_a_batched_request_to_a_batcher_which_can_send_list_and_read_a_batch(server, client):
    server.script = lambda request: "Hi."
    named = server.model(client)
    config = GenerateConfig(batch=7)
    model = get_model(named["model"], base_url=named["model_base_url"], config=config, **named["model_args"])
    taken = []

    async def reply(body):
        taken.append(body.api.size)
        batch_id = await body.api.create({"ours": body})
        taken.extend([listed async for listed, _ in body.api.newest_first()] + [batch_id])
        return (await body.api.results(batch_id, ["ours"]))["ours"]

    async def send(attempt):
        with batching(attempt, reply):
            return await attempt.send()

    assert asked(model, send).completion == "Hi."
    size, listed, created = taken
    assert size == 7
    assert listed == created


def test_a_call_can_be_stopped_before_its_first_attempt_and_leaves_no_event():
    @solver
    def peek():
        async def solve(state, generate):
            attempt = await first_attempt(get_model(), state.messages)
            state.metadata["temperature"] = attempt.config.temperature
            return state

        return solve

    [sample] = run(Task([Sample("Hello.")], solver=peek()), temperature=0.3).samples
    assert sample.metadata["temperature"] == 0.3
    assert "model" not in [event.event for event in sample.events]


def test_task_with_assigns_to_attributes_so_a_users_manager_runs_beside_our_safeguards(server):
    cleaned = []

    async def cleanup(state):
        cleaned.append(state.sample_id)

    task = task_with(
        task_of(4), early_stopping=Manager(skipped="2needle_4k-8k_000"), cleanup=cleanup, metadata={"a": 1}
    )
    server.script = lambda request: Failure(401, "Incorrect API key")
    log = run(task, **server.model(), max_connections=1)
    assert "every row would fail" in log.error.message
    assert cleaned == ["2needle_4k-8k_001"]
    assert {"a", "mrcr"} <= log.eval.metadata.keys()

    server.script = lambda request: Reply(request.answer[:20], stop="abort")
    log = run(task_with(task_of(1), early_stopping=None), **server.model(), max_retries=0)
    assert "broke off" in log.samples[0].error.message


@pytest.mark.parametrize("part", [{"limit": 2}, {"limit": (1, 3)}, {"sample_id": ["a", "c"]}])
def test_limit_slices_a_dataset_and_sample_id_filters_it(part):
    def count(samples):
        return [sample.model_copy(update={"metadata": {"of": len(samples)}}) for sample in samples]

    dataset = AnnotatedDataset([Sample("Hello.", id=name) for name in "abc"], "three", count)
    assert [sample.metadata["of"] for sample in run(Task(dataset), **part).samples] == [2, 2]


def test_the_spec_that_a_run_starts_with_becomes_the_logs_header():
    class Tagger(Manager):
        async def start_task(self, task, samples, epochs):
            self.spec = task
            return "tagger"

        async def complete_task(self):
            list_package(self.spec)
            tag_unscored(self.spec, 1)
            return {}

    header = read_eval_log(run(Task([Sample("Hello.")], early_stopping=Tagger())).location, header_only=True)
    assert header.tags == ["1 unscored"]
    assert "inspect-mrcr" in header.eval.packages


def test_a_scorers_metrics_and_a_metrics_view_are_read_from_each_ones_own_registry_entry():
    joined, untouched = mrcr_scorer(), mrcr_scorer()
    join_tables(joined, side_grades, epochs=1)
    tables = [len(run(Task(rows_whole(), scorer=scorer)).results.scores) for scorer in (joined, untouched)]
    assert tables == [1, 2]


def test_a_sample_inherits_the_context_of_its_runs_start():
    assert panel(run(task_of(3), limit=2))["rows_selected"] == 2


def test_a_solvers_argument_is_logged_by_its_name_attribute():
    assert run(task_of(1)).plan.steps[0].params["rows"] == "Rows"


def test_extensions_are_imported_before_inspect_moves_to_a_task_files_folder(tmp_path):
    Path("tasks").mkdir()
    Path("tasks/where.py").write_text(
        "import os\nfrom inspect_ai import task\n"
        "from inspect_mrcr.inspect_adapter.typed_paths import likely_folders\n"
        "@task\ndef where():\n    raise SystemExit(f'{likely_folders(None)}')\n",
        "utf-8",
    )
    _, output = shell("inspect", "eval", "tasks/where.py", "--model", "mrcr/oracle")
    assert str([str(tmp_path / "tasks"), str(tmp_path)]) in output


def test_the_hf_provider_keeps_its_model_and_tokenizer_as_attributes():
    """Importing it needs PyTorch, so it is run only by tests/real_servers."""
    source = Path(inspect_ai.__file__).with_name("model").joinpath("_providers/hf.py").read_text("utf-8")
    assert [name for name in ATTRIBUTES if f"self.{name}" not in source] == []


def test_a_copy_of_a_provider_sends_a_request_with_its_own_cache_lifetime(server):
    model = get_model("anthropic/claude-sonnet-4-5", base_url=server.url, memoize=False)
    server.script = lambda request: "Yes."

    asked(model, lambda attempt: for_an_hour(attempt, model).send())
    assert server.requests[0].body["cache_control"]["ttl"] == "1h"
    assert chosen_cache_lifetime(model) is None


def test_a_task_that_is_given_as_a_function_is_built_with_each_model_active(monkeypatch):
    monkeypatch.setenv("INSPECT_EVAL_MODEL", "mockllm/default")
    seen = []

    @inspect_ai.task
    def noting_its_model():
        seen.append(str(model_being_evaluated()))
        return Task([Sample("Hello")], solver=[])

    inspect_ai.eval(noting_its_model, model=["mrcr/oracle", "mrcr/random-reply"])
    inspect_ai.eval(noting_its_model, model=None)
    assert seen == ["mrcr/oracle", "mrcr/random-reply", NO_MODEL]
    assert model_being_evaluated() is None


@pytest.mark.parametrize("new_metadata", [{}, {"weight": 9}])
def test_inspect_reads_a_log_whose_members_were_copied_from_another(server, new_metadata):
    server.script = lambda request: TOO_LONG if request.prefix.endswith("1") else request.answer + " é\u2028😀"
    log = read_eval_log(run(task_of(2), **server.model()).location)
    copies = [SampleCopy(log.location, summary, new_metadata) for summary in read_summaries(log.location)]
    write_joined_log("joined.eval", log, copies)
    for sample in log.samples:
        sample.metadata |= new_metadata
    assert read_eval_log("joined.eval").model_dump_json() == log.model_dump_json()
    assert ZipFile("joined.eval").testzip() is None
    assert len(read_eval_log_sample_summaries("joined.eval")) == 2


def test_eval_set_cuts_a_log_back_to_the_rows_of_its_command_which_is_why_a_widened_one_is_not_its_own():
    inspect_ai.eval_set(task_of(3), "logs", model="mrcr/oracle")
    inspect_ai.eval_set(task_of(3), "logs", model="mrcr/oracle", limit=1, epochs=2)
    [log] = list_eval_logs("logs")
    assert len({summary.id for summary in read_eval_log_sample_summaries(log)}) == 1


def test_two_tasks_of_one_call_can_have_their_own_folders_and_connections(server):
    models = [get_model("openai-api/local/m", base_url=f"{server.url}/v1", memoize=False) for _ in range(2)]
    tasks = [Task([Sample("Hello")], name=name, model=model) for name, model in zip("ab", models, strict=True)]
    both_are_asked = threading.Barrier(2)
    server.script = lambda request: f"Number {both_are_asked.wait(timeout=30)}."
    with side_by_side(lambda spec: str(Path(spec.task).absolute()), models):
        logs = inspect_ai.eval(tasks, model=None, max_tasks=2, max_connections=1, log_dir="a")
    assert [log.status for log in logs] == ["success", "success"]
    assert [read_eval_log(list_eval_logs(name)[0]).eval.task for name in "ab"] == ["a", "b"]
    assert not both_are_asked.broken
