"""What a logged sample used: as the meter recorded it, or else as far as Inspect's own totals show."""

from collections.abc import Iterator
from dataclasses import replace

from inspect_ai.model import ModelUsage

from inspect_mrcr.log_schema import Attempts, SampleMetadata
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.runtime.providers.reported_usage import counted_prompt_tokens, with_counts


def attempts_of(sample: SampleMetadata, totals: dict[str, ModelUsage], terms: Usage, was_scored: bool) -> list[Usage]:
    """`totals` are Inspect's, by model, and `terms` are those of the run's own model."""
    attempts = sample.attempt_usage
    if attempts is None:
        attempts = list(_unmetered(sample, totals, terms, was_scored))
    return [_with_logged_cost(usage, attempts, totals.get(usage.model)) for usage in attempts]


def _unmetered(
    sample: SampleMetadata, totals: dict[str, ModelUsage], terms: Usage, was_scored: bool
) -> Iterator[Usage]:
    """Of an import, a task of the user's own, or a run of release 0.3 or before."""
    noted = sample.attempts or Attempts()

    def requests(count: int, is_answer: bool) -> Usage:
        sent = count * sample.prompt_tokens
        hour = noted.cache_lasts_an_hour
        return replace(terms, sent=sent, requests=count, is_answer=is_answer, cache_lasts_an_hour=hour)

    if was_scored or terms.model in totals:
        yield with_counts(requests(noted.answered or 1, is_answer=True), totals.get(terms.model))
    for model, counts in totals.items():
        if model != terms.model:
            yield with_counts(Usage(model, counted_prompt_tokens(counts)), counts)
    if noted.broken_off_usage:
        yield with_counts(requests(noted.broken_off, is_answer=False), noted.broken_off_usage)
    if noted.unknown:
        yield requests(noted.unknown, is_answer=False)


def _with_logged_cost(usage: Usage, attempts: list[Usage], total: ModelUsage | None) -> Usage:
    """Inspect logs one cost for all of a model's answers. Each attempt takes its share by its tokens."""
    answered = sum(each.prompt + each.output for each in attempts if each.is_answer and each.model == usage.model)
    if total is None or total.total_cost is None or not (answered and usage.is_counted):
        return usage
    return replace(usage, logged_cost=total.total_cost * (usage.prompt + usage.output) / answered)
