"""MRCR (multi-round co-reference resolution), from "Michelangelo: Long Context Evaluations Beyond Haystacks via
Latent Structure Queries", Vodrahalli et al. 2024, https://arxiv.org/abs/2409.12640

# OpenAI's set, with four needles, up to 128k tokens
inspect eval inspect_mrcr/mrcr -T needles=4 -T bins=4k-128k --model openai/gpt-5.4

# DeepMind's set
inspect eval inspect_mrcr/deepmind_mrcr_v2 -T needles=8 --model google/gemini-3.8-flash
"""

import inspect
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, Unpack

from inspect_ai import Task, task
from inspect_ai.model import GenerateConfig

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.loading import SelectedRows, load_rows
from inspect_mrcr.dataset import build_dataset, finish_row, load_conversation, run_record
from inspect_mrcr.log_schema import FOLDERS_KEY, RECORD_KEY
from inspect_mrcr.options import Data, DataOptions, parse_options
from inspect_mrcr.options.values import Typed, as_typed, parse_size, parse_switch, parse_whole, refuse_unknown
from inspect_mrcr.rules.bins import count_by_bin
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEEPMIND_TASK, DEMO_DATASET, OPENAI_TASK
from inspect_mrcr.runtime.guard import guarded_generate
from inspect_mrcr.runtime.inspect_adapter.guarded_task import GuardedTask
from inspect_mrcr.runtime.inspect_adapter.typed_paths import guess_path, likely_folders
from inspect_mrcr.runtime.viewer import viewer_config
from inspect_mrcr.runtime.watch import RunWatch
from inspect_mrcr.scorer import mrcr_outcome, mrcr_scorer

logger = logging.getLogger(__name__)

# Raise this when scores stop being comparable with earlier ones.
TASK_VERSION = 1
# With Inspect's doubling waits, about 13 minutes. Its own default is to retry for ever.
MAX_RETRIES = 8
CHATS_AHEAD = 2


class TaskOptions(DataOptions, total=False):
    label: str | None
    merge_user_turns: bool
    slim_log: bool
    chats_ahead: Typed
    batch_tokens: Typed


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

    A sample of its dataset holds only the question until it runs. `mrcr_dataset` gives whole rows.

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
        merge_user_turns: Join the two opening user messages, for strict chat templates.
        slim_log: Keep each prompt in the log once and not twice.
        chats_ahead: Where rows share chats, how many are sent to the cache before their turn.
        batch_tokens: With `--batch`, the most prompt tokens to have enqueued at once.
        **unknown: Refused, so that a misspelt option can't start a run on the defaults.
    """
    _refuse_unknown(unknown, mrcr)
    selection = {"bins": bins, "per_bin": per_bin, "seed": seed, "max_row_tokens": max_row_tokens}
    source = {"data": data, "needles": needles, "revision": revision, "protocol": protocol, "max_words": max_words}
    return _build(
        OPENAI_TASK,
        source | selection,
        label=label,
        slim_log=slim_log,
        merge_user_turns=merge_user_turns,
        chats_ahead=chats_ahead,
        batch_tokens=batch_tokens,
    )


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
    _refuse_unknown(unknown, deepmind_mrcr_v2)
    selection = {"bins": bins, "per_bin": per_bin, "seed": seed, "max_row_tokens": max_row_tokens}
    typed = {"data": data, "needles": needles} | selection
    return _build(
        DEEPMIND_TASK, typed, label=label, slim_log=slim_log, chats_ahead=chats_ahead, batch_tokens=batch_tokens
    )


def _build(
    task_name: str,
    typed: dict[str, Any],
    *,
    label: str | None,
    slim_log: bool,
    chats_ahead: Typed,
    batch_tokens: Typed,
    merge_user_turns: bool = False,
) -> Task:
    merge_user_turns = parse_switch("merge_user_turns", merge_user_turns)
    slim_log = parse_switch("slim_log", slim_log)
    ahead = parse_whole("chats_ahead", chats_ahead, least=0)
    queue_limit = parse_size("batch_tokens", batch_tokens)
    if guess := guess_path(typed["data"]):
        typed["data"] = guess.found
    rows = load_rows(parse_options(task_name, **typed))
    _check_solvable(rows)
    if in_part := count_by_bin(entry.bin for entry in rows.out_of_range):
        logger.warning(f"bins covers only part of {' and '.join(in_part)}, so that score is not the official figure.")
    if isinstance(label, float | bool):
        logger.warning(
            f"The label was read as {label}, and so is every other spelling of that value (1.1 and 1.10, no and off). "
            f"To keep it as you typed it, quote it twice: -T label='\"{label}\"'."
        )
    protocol, provenance = rows.options.protocol, rows.store.provenance
    is_published = provenance.dataset not in (DEMO_DATASET, CUSTOM_DATASET)
    return GuardedTask(
        dataset=build_dataset(rows, ahead),
        setup=load_conversation(rows, merge_user_turns),
        solver=guarded_generate(),
        scorer=[mrcr_scorer(), mrcr_outcome()],
        cleanup=partial(finish_row, slim_log=slim_log),
        config=GenerateConfig(
            temperature=protocol.temperature,
            max_tokens=protocol.max_tokens,
            # Providers charge for writing their cache, so it is on only for what is sent again.
            cache_prompt=None if any(entry.transcript for entry in rows.entries) else False,
            max_retries=MAX_RETRIES,
        ),
        # A failed row doesn't stop the others, but marks the log as unfinished.
        fail_on_error=True,
        continue_on_fail=True,
        early_stopping=RunWatch(rows, guess, queue_limit),
        display_name=None if is_published else f"mrcr ({provenance.dataset} set, {rows.needles} needles)",
        version=TASK_VERSION,
        metadata={
            RECORD_KEY: run_record(rows, None if label is None else as_typed(label), merge_user_turns).logged(),
            FOLDERS_KEY: likely_folders(guess),
        },
        viewer=viewer_config(),
    )


def _check_solvable(rows: SelectedRows) -> None:
    selected = rows.entries
    if not (broken := [entry.id for entry in selected if not entry.is_solvable]):
        return
    problem = (
        f"{len(broken)} of the {len(selected)} rows selected have no question or lack the needle that it asks for, "
        f"starting with {broken[0]}. A spreadsheet may have cut their cells. `mrcr check` lists them."
    )
    if 2 * len(broken) > len(selected) and rows.store.provenance.dataset == CUSTOM_DATASET:
        raise MrcrError(problem)
    logger.warning(problem)


def _variant(needles: int, options: Any) -> Task:
    _refuse_unknown(options, mrcr, fixed="needles")
    return mrcr(needles, **options)


def _refuse_unknown(names: Iterable[str], task: Callable[..., Task], fixed: str = "") -> None:
    refuse_unknown(names, [name for name in inspect.signature(task).parameters if name not in ("unknown", fixed)])
