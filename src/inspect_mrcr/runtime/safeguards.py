"""Where a task meets its safeguards: once as it is built, and as each row starts and ends."""

from dataclasses import asdict
from functools import partial

from inspect_ai import Task, task_with
from inspect_ai.model import ChatMessage, ChatMessageUser, GenerateConfig, get_model
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError
from pydantic import TypeAdapter

from inspect_mrcr._util.redaction import clean_address
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.inspect_adapter.attempts import AttemptError
from inspect_mrcr.inspect_adapter.task_parts import keeping_safeguards, model_being_evaluated
from inspect_mrcr.inspect_adapter.typed_paths import Guess
from inspect_mrcr.log_schema import RETRY_KEY
from inspect_mrcr.options.task_options import RunOptions
from inspect_mrcr.providers.model_facts import address_from_environment, own_server
from inspect_mrcr.rules.usage import Usage, summed
from inspect_mrcr.runtime.request_history import RequestHistory
from inspect_mrcr.runtime.retries import RetryPolicy, applying, current_policy
from inspect_mrcr.runtime.scheduling import PromptOf
from inspect_mrcr.runtime.watch import LiveRun, RunWatch, current_run, note_fault, warn_once_a_run

# With Inspect's doubling waits, about 13 minutes. Its own default is to retry for ever.
MAX_RETRIES = 8
_USAGE = TypeAdapter(list[Usage])


def with_safeguards(
    task: Task, rows: SelectedRows, options: RunOptions, guess: Guess | None, prompt_of: PromptOf
) -> Task:
    """Adds the retries, the scheduling and the warnings. None of them changes a prompt's text or a reply's score."""
    # Providers charge for writing their cache, so it is on only for what is sent again.
    shares_chats = any(entry.transcript for entry in rows.entries)
    sending = GenerateConfig(max_retries=MAX_RETRIES, cache_prompt=None if shares_chats else False)
    task = task_with(
        task,
        config=task.config.merge(sending),
        # A failed row doesn't stop the others, but marks the log as unfinished.
        fail_on_error=True,
        continue_on_fail=True,
        early_stopping=RunWatch(rows, guess, options, task.scorer or [], prompt_of),
        cleanup=partial(_finish_row, slim_log=options.slim_log),
    )
    return keeping_safeguards(task)


def server_identity() -> dict[str, str]:
    """The address of the user's own server, by which `eval-set` can tell checkpoints with one name apart."""
    model = model_being_evaluated()
    server = own_server(model) if model else None
    return {"server": server} if server else {}


def start_row(state: TaskState, entry: Entry, messages: list[ChatMessage]) -> None:
    """Gives the row's requests their retry policy, and writes on its sample what the scorer and metrics need."""
    if not (run := current_run()):
        return
    state.metadata |= run.shares[entry.bin]
    state.metadata[RETRY_KEY] = True
    if address := address_from_environment(run.model):
        state.metadata["address"] = clean_address(address)
    run.progress.start(entry.id, state.epoch)
    characters = sum(len(message.text) for message in messages)
    policy = run.scheduler.apply_policy(entry, state.epoch, characters)
    policy.on_answerer = partial(run.answerers.note_reply, entry.id, state.epoch)


@solver
def guarded_generate() -> Solver:
    """Call the model. A failure is a short error that names its cure, and one that would hit every row stops the run.

    `--solver` replaces this, so end your own chain of solvers with it in place of `generate()`.
    """

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        # In another task, no setup has made one.
        policy = current_policy() or RetryPolicy(get_model(), RequestHistory(warn_once_a_run))
        try:
            with applying(policy):
                return await generate(state)
        except LimitExceededError:
            raise
        except Exception:
            if policy.last_fault is None:
                raise
            fault = policy.last_fault
        note_fault(state, fault)
        # Raised out here, so that the provider's error, which may quote the conversation, isn't chained to it.
        raise AttemptError(fault.message)

    return solve


async def _finish_row(state: TaskState, slim_log: bool) -> None:
    state.metadata.pop(RETRY_KEY, None)
    if run := current_run():
        _note_the_ending(state, run)
    # The model's event in the log still has the whole prompt.
    if slim_log and not state.output.empty:
        state.messages = [ChatMessageUser(content=state.input_text), state.output.message]


def _note_the_ending(state: TaskState, run: LiveRun) -> None:
    key = str(state.sample_id), state.epoch
    if attempts := run.scheduler.release(*key):
        state.metadata["attempt_usage"] = _USAGE.dump_python(summed(attempts), exclude_defaults=True)
    state.metadata |= asdict(run.answerers.release(*key))
    if run.scheduler.batches:
        state.metadata["batch_requests"] = run.scheduler.batches.collected.pop(key, [])
    was_answered = not state.output.empty and state.output.stop_reason != "model_length"
    run.progress.finish(*key, was_answered)
    # The window is noted only now, since a reply may have disproved it.
    server = run.lookup.server
    if server.kind:
        state.metadata["server"] = server.kind.value
        state.metadata["window"] = server.window
