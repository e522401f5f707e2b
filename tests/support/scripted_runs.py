"""Runs with chosen scores and no log behind them, for the tests of what is worked out from runs."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.providers.price_book import read_prices
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.analysis.reference_scores import built_in_figures
from inspect_mrcr.toolbox.analysis.study import study_of
from inspect_mrcr.toolbox.analysis.table import ReportOptions, build_tables
from inspect_mrcr.toolbox.ledger.names import name_runs
from inspect_mrcr.toolbox.ledger.reading import Ledger
from inspect_mrcr.toolbox.ledger.records import Measurement, Result, SavedTable, Settings, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.report.sections import short_report

BINS = ["4k-8k", "8k-16k", "16k-32k", "32k-64k", "64k-128k", "128k-256k", "256k-512k", "512k-1m"]
OVERFLOW = math.nan
OFFICIAL = Measurement("openai/mrcr", "openai", 8, "fixed", "1")


def make_run(
    by_bin,
    model="lab/model",
    label=None,
    generation=None,
    facts=None,
    when="2026-01-01T00:00",
    first_row=0,
    source_rows=None,
    **measurement,
):
    """`by_bin` holds each row's score, a list of them for epochs, or None for a row that has not run.

    A bin's rows are evenly spread over its lengths. `facts` are further fields of every result.
    """
    results = {}
    for bin, rows in by_bin.items():
        top = Bin.named(bin).top
        for index, row in enumerate(rows):
            for epoch, score in enumerate(row if isinstance(row, list) else [row], 1):
                result = Result(f"8needle_{bin}_{first_row + index:03d}", epoch, Status.NOT_RUN)
                if score is not None:
                    result = replace(_answered(result, score, asked=1 + index % 8), **facts or {})
                    result.prompt_tokens = top // 2 + top * (index + 1) // (2 * len(rows))
                    result.attempts = [Usage(model, fresh=70, cache_read=30, output=5, reasoning=2)]
                    result.started = f"{when}:00+00:00"
                results[result.key] = result
    sizes = source_rows or {bin: len(rows) for bin, rows in by_bin.items()}
    generation = {"temperature": 0.0} | (generation or {})
    settings = Settings(OFFICIAL._replace(**measurement), model, label, generation=generation)
    saved = SavedTable(Path("scripted.csv"), model, has_settings=True)
    return Run(settings, results, {Bin.named(bin): size for bin, size in sizes.items()}, saved=saved)


def _answered(result, score, asked):
    if math.isnan(score):
        return replace(result, status=Status.OVERFLOW)
    is_right = score > 0.9
    return replace(
        result,
        status=Status.SCORED,
        scores=dict.fromkeys(METRICS, score) | {"exact": float(score == 1), "right-needle": float(is_right)},
        diagnosis=Outcome.RIGHT_NEEDLE if is_right else Outcome.WRONG_NEEDLE,
        asked_needle=asked,
        returned_needle=asked if is_right else 1 + asked % 8,
        depth=(asked - 0.5) / 8,
    )


def named(*runs):
    """In groups that can be compared."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.settings.measurement].append(run)
    name_runs(list(groups.values()))
    return list(groups.values())


def study(*runs, prices=None, **options):
    options = ReportOptions(prices=read_prices(prices, None), **options)
    return study_of(build_tables(Ledger(named(*runs), []), options), built_in_figures())


def findings(*runs, **options):
    [of_the_one_table] = study(*runs, **options).findings
    return of_the_one_table


def text_of(*runs, **options):
    """The short report, on one line."""
    return " ".join(short_report(study(*runs, **options), "table").split())


def names(lines):
    return [line.name for line in lines]


def values_of(line):
    return {aggregate.name: value for aggregate, value in line.values.items()}
