"""What a sample records of its row's requests."""

from dataclasses import asdict

from inspect_ai.log import transcript
from inspect_ai.solver import TaskState
from pydantic import TypeAdapter

from inspect_mrcr.guard.wrapper import Row
from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens, with_counts, with_terms
from inspect_mrcr.rules.usage import Usage, summed
from inspect_mrcr.scoring.responses import body_of

_USAGE = TypeAdapter(list[Usage])


def record_row(row: Row, state: TaskState) -> None:
    """Who answered, and in what form it was asked."""
    guard, server = row.guard, row.guard.lookup.server
    state.metadata |= asdict(row.answerer)
    state.metadata["joined_turns"] = bool(guard.learnt.get("joins_turns")) and row.is_chat
    if server.kind:
        state.metadata |= {"server": server.kind.value, "window": server.window}


def record_usage(row: Row, state: TaskState) -> None:
    """Once, when the row has ended."""
    for usage in _calls_to_other_models():
        row.guard.count(row, usage)
    if row.used:
        state.metadata["attempt_usage"] = _USAGE.dump_python(summed(row.used), exclude_defaults=True)


def _calls_to_other_models() -> list[Usage]:
    """Those of a solver or a scorer. The guard has seen none of them, so their outputs lack its mark."""
    used = []
    for event in transcript().events:
        if event.event != "model" or event.error or event.cache == "read":
            continue
        if ENDING_KEY not in (event.output.metadata or {}):
            request = Usage(event.model, counted_prompt_tokens(event.output.usage))
            used.append(with_terms(with_counts(request, event.output.usage), body_of(event.call)))
    return used
