"""MRCR (multi-round co-reference resolution), from "Michelangelo: Long Context Evaluations Beyond Haystacks via
Latent Structure Queries", Vodrahalli et al. 2024, https://arxiv.org/abs/2409.12640

# OpenAI's set, with four needles, up to 128k tokens
inspect eval inspect_mrcr/mrcr -T needles=4 -T bins=4k-128k --model openai/gpt-5.4

# DeepMind's set
inspect eval inspect_mrcr/deepmind_mrcr_v2 -T needles=8 --model google/gemini-3.8-flash
"""

import inspect
from collections.abc import Callable
from typing import Any, Literal, Unpack

from inspect_ai import Task, task, task_with
from inspect_ai.model import GenerateConfig
from inspect_ai.solver import Generate, Solver, TaskState, solver

from inspect_mrcr.data.loading import SelectedRows, rows_to_run
from inspect_mrcr.data.run_record import run_record
from inspect_mrcr.dataset import chat_messages, question_samples
from inspect_mrcr.guard.live_run import finish_row, start_row
from inspect_mrcr.guard.requests import MAX_RETRIES
from inspect_mrcr.guard.solver import guarded_generate
from inspect_mrcr.guard.watch import RunWatch
from inspect_mrcr.log_schema import QUESTION_ONLY_KEY, RECORD_KEY, TASK_VERSION
from inspect_mrcr.options.task_options import CHATS_AHEAD, Data, RunOptions, TaskOptions, parse_run_options
from inspect_mrcr.options.typed_paths import Guess, guess_path
from inspect_mrcr.options.values import Typed, refuse_unknown
from inspect_mrcr.outcome_scorer import mrcr_outcome, viewer_config
from inspect_mrcr.providers.addresses import server_identity
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEEPMIND_TASK, DEMO_DATASET, OPENAI_TASK
from inspect_mrcr.scorer import mrcr_scorer


def _mrcr_task(name: str, options: RunOptions, data: Data, **selection: Any) -> Task:
    guess = guess_path(data)
    return task_of_rows(
        rows_to_run(name, data=guess.found if guess else data, **selection), options, guess, **server_identity()
    )


def task_of_rows(rows: SelectedRows, options: RunOptions, guess: Guess | None = None, **identity: str) -> Task:
    """Every task below is this one: send each row's conversation once, and grade the reply."""
    protocol = rows.options.protocol
    shares_chats = any(entry.transcript for entry in rows.entries)
    mrcr_task = Task(
        dataset=question_samples(rows, options.chats_ahead),
        setup=load_conversation(rows, options.merge_user_turns, **identity),
        solver=guarded_generate(),  # `generate()`, with short errors
        scorer=[mrcr_scorer(), mrcr_outcome()],
        cleanup=finish_row,
        config=GenerateConfig(
            temperature=protocol.temperature,
            max_tokens=protocol.max_tokens,
            max_retries=MAX_RETRIES,
            cache_prompt=None if shares_chats else False,  # providers charge for writing their cache
        ),
        # A failed row doesn't stop the others, but marks the log as unfinished.
        fail_on_error=True,
        continue_on_fail=True,
        version=TASK_VERSION,
        metadata={RECORD_KEY: run_record(rows, options).logged()},
        display_name=_display_name(rows),
        viewer=viewer_config(),
    )
    return task_with(mrcr_task, early_stopping=RunWatch(mrcr_task, rows, options, guess))


@solver
def load_conversation(rows: SelectedRows, merge_user_turns: bool, **identity: str) -> Solver:
    """Put the row's conversation in place of the bare question. As the task's setup, it runs under any `--solver`.

    `identity` is only logged, since `eval-set` tells tasks apart by their solvers' arguments.
    """
    entries = {entry.id: entry for entry in rows.entries}

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        entry = entries[str(state.sample_id)]
        messages = chat_messages(rows, entry, merge_user_turns)
        state.metadata.pop(QUESTION_ONLY_KEY, None)
        start_row(state, messages)
        state.messages = messages  # last, since it may raise a message limit
        return state

    return solve


@task
def mrcr(
    needles: Typed = None,
    *,
    bins: Typed = None,
    per_bin: Typed = None,
    seed: Typed = 0,
    max_row_tokens: Typed = None,
    data: Data = None,
    revision: str | None = None,
    label: str | None = None,
    protocol: Literal["openai", "helm"] = "openai",
    max_words: Typed = None,
    merge_user_turns: bool = False,
    slim_log: bool = False,
    chats_ahead: Typed = CHATS_AHEAD,
    batch_tokens: Typed = None,
    **unknown: Any,
) -> Task:
    """OpenAI's MRCR: return the i-th of several look-alike writings in a long chat, behind a prefix.

    A sample of its dataset holds only the question until it runs. `mrcr_samples` gives whole conversations.

    Args:
        needles: 2, 4 or 8, or what a local set holds. By default 8, or a local set's only count.
        bins: Labels such as `4k-8k`, a list of them, or a span such as `4k-128k`. By default all.
        per_bin: Take a seeded sample of this many rows from each bin, before any length filter.
        seed: The seed of that sample.
        max_row_tokens: Leave out longer rows: `131072`, `128k`, `1m`.
        data: `demo`, a file or folder, a Hub dataset or a `datasets.Dataset`. By default `openai/mrcr`.
        revision: `fixed` (the default), `original` or a commit.
        label: A name for this run's line in reports.
        protocol: `helm` for HELM's revision, output cap and word filter.
        max_words: Leave out rows whose prompt has more words.
        merge_user_turns: Join the two opening user messages, even if the server would take them as they are.
        slim_log: Keep each prompt in the log once and not twice.
        chats_ahead: Where rows share chats, how many are sent to the cache before their turn.
        batch_tokens: With `--batch`, the most prompt tokens to have enqueued at once.
        **unknown: Refused, so that a misspelt option can't start a run on the defaults.
    """
    refuse_unknown(unknown, _options_of(mrcr), OPENAI_TASK)
    options = parse_run_options(
        label=label,
        slim_log=slim_log,
        chats_ahead=chats_ahead,
        batch_tokens=batch_tokens,
        merge_user_turns=merge_user_turns,
    )
    source = {"needles": needles, "revision": revision, "protocol": protocol, "max_words": max_words}
    selection = {"bins": bins, "per_bin": per_bin, "seed": seed, "max_row_tokens": max_row_tokens}
    return _mrcr_task(OPENAI_TASK, options, data, **source, **selection)


@task
def mrcr_2needle(**options: Unpack[TaskOptions]) -> Task:
    """`mrcr` with two needles. It takes the same options, less `needles`."""
    return _variant(2, options)


@task
def mrcr_4needle(**options: Unpack[TaskOptions]) -> Task:
    """`mrcr` with four needles. It takes the same options, less `needles`."""
    return _variant(4, options)


@task
def mrcr_8needle(**options: Unpack[TaskOptions]) -> Task:
    """`mrcr` with eight needles. It takes the same options, less `needles`."""
    return _variant(8, options)


@task
def deepmind_mrcr_v2(
    needles: Typed = None,
    *,
    bins: Typed = None,
    per_bin: Typed = None,
    seed: Typed = 0,
    max_row_tokens: Typed = None,
    data: Data = None,
    label: str | None = None,
    slim_log: bool = False,
    chats_ahead: Typed = CHATS_AHEAD,
    batch_tokens: Typed = None,
    **unknown: Any,
) -> Task:
    """Google DeepMind's MRCR v2: another dataset, with another grade.

    The options are those of `mrcr`, but `bins` is `4k-128k` by default.
    """
    refuse_unknown(unknown, _options_of(deepmind_mrcr_v2), DEEPMIND_TASK)
    options = parse_run_options(label=label, slim_log=slim_log, chats_ahead=chats_ahead, batch_tokens=batch_tokens)
    selection = {"bins": bins, "per_bin": per_bin, "seed": seed, "max_row_tokens": max_row_tokens}
    return _mrcr_task(DEEPMIND_TASK, options, data, needles=needles, **selection)


def _variant(needles: int, options: Any) -> Task:
    valid = [name for name in _options_of(mrcr) if name != "needles"]
    refuse_unknown(options, valid, f"mrcr_{needles}needle")
    return mrcr(needles, **options)


def _options_of(task: Callable[..., Task]) -> list[str]:
    return [name for name in inspect.signature(task).parameters if name != "unknown"]


def _display_name(rows: SelectedRows) -> str | None:
    """Only a published set goes by the task's bare name."""
    dataset = rows.store.provenance.dataset
    return f"mrcr ({dataset} set, {rows.needles} needles)" if dataset in (DEMO_DATASET, CUSTOM_DATASET) else None
