"""The aggregate that a table's lines are ranked by, and the rows that it covers."""

from collections import Counter

from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, area_over, parse_aggregate
from inspect_mrcr.toolbox.analysis.run_scores import RunScores
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.ledger.runs import Run


def choose_headline(
    scores: dict[Run, RunScores], bins: list[Bin], rank_by: str | None, as_zero: list[Status]
) -> tuple[Aggregate, dict[Run, RunScores]]:
    """With the runs' scores on its rows."""
    left_out = _rows_left_out(list(scores))
    shared = scores
    if left_out:
        shared = {run: RunScores.of(run, each.metric, as_zero, left_out) for run, each in scores.items()}
    if not all(each.by_bin for each in shared.values()):  # their ranges don't meet
        shared, left_out = scores, set()
    aggregate = parse_aggregate(rank_by, bins) if rank_by else _default_aggregate(list(shared.values()))
    if set(map(bin_of_id, left_out)) & set(aggregate.bins or bins):
        return aggregate.on_shared_rows(), shared
    return aggregate, scores


def _rows_left_out(runs: list[Run]) -> set[str]:
    """The rows that some run's range or length filter leaves out, whether or not that run drew them."""
    rows = {row for run in runs for row in run.out_of_range | run.rows_with(Status.TOO_LONG)}
    results = [result for run in runs for result in run.results.values()]
    for selection in {repr(selection): selection for run in runs for selection in run.selections}.values():
        if limit := selection.max_row_tokens:
            rows |= {result.row for result in results if selection.has(result.bin) and result.length > limit}
    bins = {result.row: result.bin for result in results}
    for table in (run for run in runs if not run.logs):  # it doesn't say which rows of a bin were out of its range
        rows |= {row for row, bin in bins.items() if table.rows_outside[bin]} - table.rows
    return rows


def _shared_bins(scores: list[RunScores]) -> list[Bin]:
    """The bins that every run was asked for, or if there are none, those that the most of them were."""
    asked = Counter(bin for each in scores for bin in each.by_bin)
    return sorted(bin for bin, runs in asked.items() if runs == max(asked.values()))


def _default_aggregate(scores: list[RunScores]) -> Aggregate:
    """The area over the bins that were asked for, as in `plan` and `compare`, as far as any run could go."""
    bins = _shared_bins(scores)
    for length in range(len(bins), 0, -1):
        if any(all(each.has_all_of(bin) for bin in bins[:length]) for each in scores):
            return area_over(bins[:length])
    return area_over([bin for bin in bins if any(bin in each.values for each in scores)] or bins)
