"""The options of a task that say how its rows are sent and logged, and not which rows they are."""

import logging
from dataclasses import dataclass

from inspect_mrcr.options import DataOptions
from inspect_mrcr.options.values import Typed, as_typed, parse_size, parse_switch, parse_whole

logger = logging.getLogger(__name__)

CHATS_AHEAD = 2


class TaskOptions(DataOptions, total=False):
    label: str | None
    merge_user_turns: bool
    slim_log: bool
    chats_ahead: Typed
    batch_tokens: Typed


@dataclass(frozen=True)
class RunOptions:
    label: str | None
    merge_user_turns: bool
    slim_log: bool
    chats_ahead: int
    batch_tokens: int | None


def parse_run_options(
    *,
    label: object = None,
    slim_log: bool = False,
    chats_ahead: Typed = CHATS_AHEAD,
    batch_tokens: Typed = None,
    merge_user_turns: bool = False,
) -> RunOptions:
    if isinstance(label, float | bool):
        logger.warning(
            f"The label was read as {label}, and so is every other spelling of that value (1.1 and 1.10, no and off). "
            f"To keep it as you typed it, quote it twice: -T label='\"{label}\"'."
        )
    return RunOptions(
        label=None if label is None else as_typed(label),
        merge_user_turns=parse_switch("merge_user_turns", merge_user_turns),
        slim_log=parse_switch("slim_log", slim_log),
        chats_ahead=parse_whole("chats_ahead", chats_ahead, least=0),
        batch_tokens=parse_size("batch_tokens", batch_tokens),
    )
