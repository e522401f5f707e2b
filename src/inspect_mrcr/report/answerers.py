"""Who answered each run, in words. Another name than the one that was asked for is a fact, and not a fault."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from inspect_mrcr.ledger.records import Status
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.report.wording import joined
from inspect_mrcr.rules.answerers import Answerer, are_several
from inspect_mrcr.runtime.providers.table import name_at_provider


def who_answered(runs: list[Run]) -> str:
    """Of the runs whose responses say more than the name that was asked for. A server's paths stay out of papers."""
    clauses = []
    for run in runs:
        named = set(filter(None, (replace(answerer, loaded_model=None) for answerer in run.answerers)))
        if named - {Answerer(name_at_provider(run.settings.model))}:
            clauses.append(f"{run.short_name} was answered by {' or '.join(sorted(map(str, named)))}")
    return joined(list(dict.fromkeys(clauses)))


def mixed_answerers(run: Run, metric: str) -> str | None:
    if not are_several(run.answerers):
        return None
    scores: dict[str, list[float]] = defaultdict(list)
    for result in run.results.values():
        if result.status is Status.SCORED:
            scores[str(result.answerer or "an unnamed model")].append(result.scores[metric])
    one, many = ("row", "rows") if run.epochs == 1 else ("reply", "replies")
    parts = []
    for name, own in sorted(scores.items()):
        parts.append(f"{name} ({len(own):,} {one if len(own) == 1 else many}, mean {fmean(own):.3f})")
    return (
        f"The score of {run.short_name} mixes several models or hosts: {joined(parts)}. "
        "To measure one, pin it in a new run."
    )
