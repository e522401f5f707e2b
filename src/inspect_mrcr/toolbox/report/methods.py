"""A sentence on how a table was measured, for a paper's methods."""

from inspect_mrcr.rules.protocols import DEEPMIND_DATASET, OPENAI_DATASET
from inspect_mrcr.toolbox.analysis.aggregates import range_label
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.ledger.omissions import omissions_of
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.report.wording import SET_NAMES, dates_of, joined, who_answered

_LABS = {OPENAI_DATASET: "OpenAI's MRCR", DEEPMIND_DATASET: "Google DeepMind's MRCR v2"}


def methods(tables: list[Table]) -> str:
    """The tables differ only in their needles."""
    lines = [line for table in tables for line in table.lines]
    runs = [line.run for line in lines]
    measured = tables[0].measurement
    if measured.dataset in SET_NAMES:
        data = f"a {SET_NAMES[measured.dataset].lower()} in MRCR's format{_checksums(tables)}"
    else:
        commit = next((f", commit {run.commit[:7]}" for run in runs if run.commit), "")
        data = f"{_LABS.get(measured.dataset, 'MRCR')} ({measured.dataset}, revision {measured.revision}{commit})"
    needles = joined([str(table.measurement.needles) for table in tables])
    rows = _span([line.whole.rows_scored for line in lines])
    lengths = range_label(sorted({bin for line in lines for bin in line.scores.by_bin}))
    versions = joined(sorted({version for run in runs for version in run.versions}))
    named = who_answered(runs)
    answered = f"; by the responses, {named}" if named else ""
    each = "model" if len(tables) == 1 else "model and needle count"
    return (
        f"We ran {data} with {needles} needles{_when(lines)}, scoring {rows} rows per {each}{_sample(lines)} "
        f"in the bins {lengths}, "
        f"{_settings(tables)}, using {f'inspect-mrcr {versions}'.strip()} (task version {measured.task_version})"
        f"{answered}."
    )


def _sample(lines: list[Line]) -> str:
    runs = [line.run for line in lines if line.whole.sampled]
    if not runs:
        return ""
    if any(run.top_up or not run.selections or any(omissions_of(run)) for run in runs):
        return " from a part of the set"
    seeds = sorted({selection.seed for run in runs for selection in run.selections if selection.per_bin})
    return f" from a random sample (seed {joined(list(map(str, seeds)))})"


def _checksums(tables: list[Table]) -> str:
    hashes = list(dict.fromkeys(table.sha256[:12] for table in tables if table.sha256))
    return f" (SHA-256 {joined(hashes)})" if hashes else ""


def _when(lines: list[Line]) -> str:
    dates = dates_of(lines)
    if not dates or any(line.run.settings.is_imported for line in lines):  # an import is dated by its grading
        return ""
    return f" on {dates[0]}" if len(dates) == 1 else f" from {dates[0]} to {dates[1]}"


def _settings(tables: list[Table]) -> str:
    runs = [line.run for table in tables for line in table.lines]
    if not all(run.has_settings for run in runs):
        return "with settings that were not all recorded"
    common = [
        f"{name.replace('_', ' ')} {value}"
        for name, value in runs[0].settings.generation.items()
        if all(run.settings.generation.get(name) == value for run in runs)
    ]
    if (epochs := _span([run.epochs for run in runs])) != "1":
        common.append(f"{epochs} replies to each row")
    if tables[0].measurement.protocol.startswith("helm"):
        common.append(f"the protocol {tables[0].measurement.protocol}")
    if differing := _differing_settings(runs):
        common.append(f"settings that differ between runs ({', '.join(differing)})")
    if common:
        return f"requesting {joined(common)}"
    if any(run.settings.is_imported for run in runs):
        return "with settings that were not recorded"
    return "with the provider's default settings"


def _differing_settings(runs: list[Run]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.settings.generation)
    values = {name: {repr(run.settings.generation.get(name)) for run in runs} for name in names}
    return [name.replace("_", " ") for name in names if len(values[name]) > 1]


def _span(counts: list[int]) -> str:
    return f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"
