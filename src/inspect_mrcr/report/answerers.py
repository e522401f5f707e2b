"""Who answered each run, in words. Another name than the one that was asked for is a fact, and not a fault."""

from collections import defaultdict
from dataclasses import replace

from inspect_mrcr.analysis.losses import Share
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.report.wording import joined, subject
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.runtime.providers.table import name_at_provider


def who_answered(runs: list[Run]) -> str:
    """Of the runs whose responses say more than the name that was asked for. A server's paths stay out of papers."""
    answered: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        named = set(filter(None, (replace(answerer, loaded_model=None) for answerer in run.answerers)))
        if named - {Answerer(name_at_provider(run.settings.model))}:
            answered[" or ".join(sorted(map(str, named)))].append(run.short_name)
    return joined([f"{subject(names, 'was', 'were')} answered by {who}" for who, names in answered.items()])


def mixture_words(run: Run, shares: list[Share]) -> str:
    one, many = ("row", "rows") if run.epochs == 1 else ("reply", "replies")
    parts = []
    for share in shares:
        count = f"{share.replies:,} {one if share.replies == 1 else many}"
        parts.append(f"{share.answerer or 'an unnamed model'} ({count}, mean {share.mean:.3f})")
    return (
        f"The score of {run.short_name} mixes several models or hosts: {joined(sorted(parts))}. "
        "To measure one, pin it in a new run."
    )
