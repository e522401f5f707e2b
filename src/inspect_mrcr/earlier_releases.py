"""Brings what earlier releases stored up to today's form, as it is read. No other file needs to know their ways."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from inspect_ai.log import EvalLog, read_eval_log_sample
from inspect_ai.model import ModelUsage

from inspect_mrcr._util.log_archive import BULKY_FIELDS
from inspect_mrcr.log_schema import NOT_OWN, WINDOW_KEY, fact_in
from inspect_mrcr.providers.reported_usage import totals_in, usage_from_totals, with_counts
from inspect_mrcr.providers.table import JOINED_BY_INSPECT, ServerKind, is_deployment, provider_of, was_batched
from inspect_mrcr.rules.answerers import WEIGHT_VERSION
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.scoring.responses import ending_of, note_on

if TYPE_CHECKING:  # reports use this file, and must work with any Inspect that can read their logs
    from inspect_ai.event import Event
    from inspect_ai.scorer import SampleScore
    from inspect_ai.solver import TaskState


def upgrade_summary(summary: dict[str, Any], score_name: str, location: str, header: EvalLog) -> None:
    """Changes a sample's summary in place. `score_name` is the name of the score that counts."""
    metadata = summary["metadata"]
    _drop_names_that_the_user_chose(metadata, header.eval.model)
    if "attempts" in metadata and "attempt_usage" not in metadata:
        metadata["attempt_usage"] = list(map(asdict, _attempts_from_counts(summary, header)))

    score = summary["scores"].get(score_name, {})
    was_graded = bool(score.get("metadata")) and score.get("reason") != "excluded" and not summary.get("error")
    if was_graded and _came_from_cache(summary, location, header):
        summary["scores"][score_name] = {"value": math.nan, "reason": NOT_OWN}
    elif was_graded and _was_broken_off(summary, score["metadata"], location, header):
        summary["scores"][score_name] = {"value": math.nan, "reason": "broken_off"}
    elif score.get("reason") == "no_response" and _crossed_a_limit(summary):
        del summary["scores"][score_name]  # so that a resume grades the reply


def upgrade_table_row(cells: dict[str, Any]) -> None:
    """Changes a row of a saved table in place. Up to 0.4, the right needle counted only if it had the prefix too."""
    _drop_names_that_the_user_chose(cells, str(cells.get("model")))
    if "asked_needle" in cells and cells["asked_needle"] == cells.get("returned_needle"):
        cells["right_needle"] = 1
    versions, protocol = str(cells.get("package_version", "")), str(cells.get("protocol"))
    if joined_turns_unasked(str(cells.get("model")), protocol, versions):
        with suppress(KeyError, TypeError, ValueError):  # its settings may be missing or damaged
            cells["settings"] = json.dumps(json.loads(cells["settings"]) | {"merge_user_turns": True})


def joined_turns_unasked(model: str, protocol: str, versions: str) -> bool:
    """Up to 0.5, Inspect joined the opening user messages for some providers, and nothing recorded that."""
    is_early = all(re.match(r"0\.[1-5]\.", version) for version in versions.split())
    return is_early and provider_of(model) in JOINED_BY_INSPECT and protocol != "deepmind"


def upgrade_state(state: "TaskState", events: Sequence["Event"]) -> None:
    """For a regrade. Up to 0.3, the selection was in its store, and up to 0.5 no output had the window."""
    if selected := state.store.get("mrcr:selected"):
        state.metadata.setdefault("rows_selected", selected)  # a resume may have given it a larger selection
    is_early = "joined_turns" not in state.metadata and state.metadata.get("server") not in (None, ServerKind.LITELLM)
    for event in events if is_early else []:
        if event.event == "model":
            note_on(event.output, WINDOW_KEY, state.metadata.get("window"))


def rows_selected_of(score: "SampleScore") -> dict[str, int] | None:
    """For metrics, which Inspect may compute anew from a stored log. Up to 0.3, only the outcome's score had this."""
    return fact_in(score.sample_metadata, "rows_selected", dict) or fact_in(score.score.metadata, "selected", dict)


def folders_in(log_metadata: dict[str, Any] | None) -> list[str]:
    """Up to 0.4, the folders that a run was started in were in its log, and not in the user's own records."""
    return list((log_metadata or {}).get("mrcr_folders", []))


def without_count_of_unscored(tags: list[str] | None) -> list[str] | None:
    """Up to 0.5, a log was tagged with its number of unscored rows, which is wrong once rows are added."""
    return [tag for tag in tags or [] if not re.fullmatch(r"\d+ unscored", tag)] or None


def _drop_names_that_the_user_chose(facts: dict[str, Any], model: str) -> None:
    """Up to 0.4, an Azure deployment's name and SGLang's served name were taken to say which model answered."""
    if is_deployment(facts.get("answered_by"), model):
        facts["answered_by"] = None
    if facts.get("server") == ServerKind.SGLANG and WEIGHT_VERSION not in str(facts.get("loaded_model")):
        facts["loaded_model"] = None


def _attempts_from_counts(summary: dict[str, Any], header: EvalLog) -> Iterator[Usage]:
    """Up to 0.3, a sample had only the number of its attempts of each kind, and Inspect's totals of tokens."""
    counts = summary["metadata"]["attempts"]
    is_batched = summary["metadata"].get("batched", was_batched(header))

    def requests(count: int, is_answer: bool) -> Usage:
        sent = count * summary["metadata"]["prompt_tokens"]
        usage = Usage(header.eval.model, sent, requests=count, is_answer=is_answer, is_batched=is_batched)
        return replace(usage, cache_lasts_an_hour=counts.get("cache_lasts_an_hour", False))

    answers = requests(counts.get("answered") or 1, is_answer=True)
    yield from usage_from_totals(totals_in(summary), answers, was_answered="answered" in counts)
    if used := counts.get("broken_off_usage"):
        yield with_counts(requests(counts["broken_off"], is_answer=False), ModelUsage(**used))
    if "unknown" in counts:
        yield requests(counts["unknown"], is_answer=False)


def _came_from_cache(summary: dict[str, Any], location: str, header: EvalLog) -> bool:
    """Early releases scored replies from Inspect's cache. Those use no tokens, so few samples need to be opened."""
    had_cache = header.plan.config.cache or header.eval.model_generate_config.cache
    if not had_cache or any(total.total_tokens for total in totals_in(summary).values()):
        return False
    events = read_eval_log_sample(location, summary["id"], summary["epoch"]).events
    return any(event.event == "model" and event.cache == "read" for event in events)


def _was_broken_off(summary: dict[str, Any], found: dict[str, Any], location: str, header: EvalLog) -> bool:
    """Release 0.1 scored a reply that the server broke off, and took some of its faults for overflows."""
    is_from_first_release = "outcome" in found and "needle_visible" not in found
    if not is_from_first_release or found.get("exact_match"):
        return False
    if summary.get("limit") and found["outcome"] == Outcome.MISSING_PREFIX:
        return True

    sample = read_eval_log_sample(location, summary["id"], summary["epoch"], exclude_fields=BULKY_FIELDS)
    call = None
    if not sample.output.empty and sample.output.stop_reason == "unknown":
        events = read_eval_log_sample(location, summary["id"], summary["epoch"]).events
        call = next((event.call for event in reversed(events) if event.event == "model"), None)
    return isinstance(ending_of(sample.output, call, header.eval.model, str(sample.target)), Fault)


def _crossed_a_limit(summary: dict[str, Any]) -> bool:
    """Release 0.1 left a reply that crossed a token or cost limit without a grade."""
    return summary.get("limit") in ("token", "cost") and bool(summary.get("model_usage"))
