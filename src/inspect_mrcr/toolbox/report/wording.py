"""The words and number formats that every form of the report shares."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.providers.table import name_at_provider
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEMO_DATASET
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, range_label
from inspect_mrcr.toolbox.analysis.losses import Share
from inspect_mrcr.toolbox.analysis.series import step_of
from inspect_mrcr.toolbox.analysis.statistics import Estimate
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.values import AggregateValue, Contrast
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.ledger.runs import Run

MOST_NAMED = 4
PARTIAL = "†"
SET_NAMES = {CUSTOM_DATASET: "Custom set", DEMO_DATASET: "Demo set"}
_BLANKS = {Status.TOO_LONG: "too long", Status.FAILED: "no result", Status.NOT_RUN: ""}


def title_of(table: Table) -> str:
    measured = table.measurement
    name = SET_NAMES.get(measured.dataset, f"{measured.dataset} (revision {measured.revision})")
    protocol = f"protocol {measured.protocol}" if measured.protocol.startswith("helm") else ""
    return ", ".join(filter(None, [name, f"{measured.needles} needles", protocol, " to ".join(dates_of(table.lines))]))


def set_name(table: Table) -> str:
    dataset = table.measurement.dataset
    return f"the {dataset} set" if dataset in SET_NAMES else dataset


def dates_of(lines: Iterable[Line]) -> list[str]:
    """The first and the last on which a run started, or the only one."""
    dates = sorted({line.run.date for line in lines if line.run.date})
    return dates if len(dates) < 2 else [dates[0], dates[-1]]


def metric_title(table: Table) -> str:
    is_own_set = table.measurement.dataset in SET_NAMES
    return "Score" if is_own_set and table.metric == "official" else METRICS[table.metric]


def column_title(aggregate: Aggregate) -> str:
    return {"area": "AUC", "mean": "Mean"}.get(aggregate.kind) or range_label(aggregate.bins or ())


def aggregate_words(table: Table, value: AggregateValue) -> str:
    words = {"area": f"the {value.aggregate.title}", "mean": f"the mean over {value.range}"}
    metric = "" if table.metric == "official" else f" ({metric_title(table).lower()})"
    return words.get(value.aggregate.kind, f"rows of {value.range}") + metric


def not_mrcr_remarks(table: Table) -> Iterator[str]:
    if table.measurement.dataset in SET_NAMES:
        yield "This is not the official data, so these are not MRCR scores."
    if any(line.is_reference for line in table.lines):
        yield "The mrcr/ models are reference programs, not language models."


def model_notes(lines: Sequence[Line]) -> list[str]:
    """Sentences that name the models which the runs' short names leave out."""
    unnamed: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        if line.run.short_model not in line.name:
            unnamed[line.run.short_model].append(line.name)
    if unnamed and len({line.name for line in lines}) > 1 and len({line.run.short_model for line in lines}) == 1:
        return [f"The model is {lines[0].run.short_model} throughout."]
    # Each checkpoint may be served under a name of its own, which would only repeat its label.
    checkpoints = [[line.name] for line in lines if step_of(line.run) is not None]
    return [f"{subject(names, 'is', 'are')} {model}." for model, names in unnamed.items() if names not in checkpoints]


def partial_notes(values: Iterable[AggregateValue]) -> list[str]:
    if any(value.is_marked for value in values):
        return [f"{PARTIAL} marks a score that lacks some rows, or whose prompts may have been cut."]
    return []


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} others"]
    return joined(names)


def names_of(lines: Iterable[Line]) -> str:
    return listed([line.name for line in lines])


def subject(names: Sequence[str], singular: str, plural: str) -> str:
    """The names, with the verb that fits them."""
    distinct = list(dict.fromkeys(names))
    return f"{listed(distinct)} {singular if len(distinct) == 1 else plural}"


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def number(value: float, sign: str = "", places: int = 3) -> str:
    return "" if math.isnan(value) else f"{value:{sign}.{places}f}"


def interval(estimate: Estimate, sign: str = "", places: int = 3) -> str:
    if math.isnan(estimate.low):
        return ""
    return f"{number(estimate.low, sign, places)} to {number(estimate.high, sign, places)}"


def marked(value: AggregateValue, places: int = 3) -> str:
    return number(value.estimate.mean, places=places) + (PARTIAL if value.is_marked else "")


def score_or_reason(value: AggregateValue, places: int = 3) -> str:
    return _BLANKS[value.why_blank] if value.why_blank else marked(value, places)


def contrast_cells(contrast: Contrast) -> list[str]:
    """Its difference, interval and verdict."""
    if not contrast.is_known:
        return ["", "", ""]
    verdict = "better" if contrast.is_better else "worse" if contrast.is_worse else "can't tell"
    return [number(contrast.difference.mean, "+"), interval(contrast.difference, "+"), verdict]


def unpaired_notes(contrasts: dict[Line, Contrast]) -> list[str]:
    if unpaired := [line.name for line, contrast in contrasts.items() if not contrast.is_paired]:
        return [f"{subject(unpaired, 'has', 'have')} few of those rows, so overall scores are compared instead."]
    return []


def money(dollars: float) -> str:
    if not dollars > 0:
        return ""
    return f"${dollars:,.2f}" if dollars >= 0.01 else "< $0.01"


def who_answered(runs: list[Run]) -> str:
    """Names who answered, where that is not just the model that was asked for. It leaves out a server's paths."""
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
