"""Scores between lengths that the user chose, where the bins are too coarse to show a cliff."""

from collections.abc import Sequence
from itertools import pairwise

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, K, Span, bin_of_id
from inspect_mrcr.toolbox.analysis.aggregates import Aggregate, bin_aggregate, range_aggregate
from inspect_mrcr.toolbox.analysis.run_scores import BinRows, RunScores
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.ledger.runs import Run


class Lengths:
    """The length of every row. A row that never ran has none in its own log, so the other runs' logs are used."""

    def __init__(self, runs: list[Run]) -> None:
        known = {row: length for run in runs for row, length in run.unsent_lengths.items()}
        known |= {result.row: result.length for run in runs for result in run.results.values() if result.length}
        self._of_row = {row: bin_of_id(row).nearest_length(length) for row, length in known.items()}
        self._rows_run = {row for run in runs for row in run.rows}
        for run in runs:
            if run.saved and run.rows_with(Status.SCORED) - known.keys():
                raise MrcrError(f"{run.saved.path} has no lengths. Give its logs, or save it from them again.")

    def aggregates(self, bins: Sequence[Bin], edges: Sequence[int]) -> list[Aggregate]:
        """The ranges between the edges that have rows, and the bins that lie beyond the first and the last."""
        edges = [edge if edge > 4 * K else 0 for edge in edges]  # "4k" takes the few rows under it too
        bin_edges = {edge for bin in bins for edge in bin.span}
        kept = {edge for edge in bin_edges if not edges[0] < edge < edges[-1]}
        whole_bins = {bin.span: bin for bin in bins}
        aggregates = []
        for span in map(Span._make, pairwise(sorted({*kept, *edges}))):
            held = sorted(set(map(bin_of_id, self._rows_in(span) & self._rows_run)))
            if span in whole_bins:
                aggregates.append(bin_aggregate(whole_bins[span]))
            elif held:
                aggregates.append(range_aggregate(span, held))
        return aggregates

    def scores_in(self, aggregate: Aggregate, scores: RunScores) -> RunScores:
        """A row keeps the weight that it has in its bin."""
        inside = self._rows_in(aggregate.span) if aggregate.span else set()
        run, by_bin = scores.run, {}
        for bin in aggregate.bins or ():
            whole = scores.rows_in(bin)
            results = [result for result in whole.results if result.row in inside]
            in_range = whole.row_weight * len({result.row for result in results}) if results else 0
            outside = sum(bin_of_id(row) == bin for row in run.out_of_range & inside)
            may_lack_rows = run.has_unknown_rows or any(result.row not in self._of_row for result in whole.results)
            may_lack_rows |= bool(run.rows_outside[bin]) and not run.logs
            by_bin[bin] = BinRows(results, in_range + outside, whole.as_zero, outside, may_lack_rows)
        return RunScores(run, scores.metric, by_bin)

    def _rows_in(self, span: Span) -> set[str]:
        return {row for row, length in self._of_row.items() if span.holds(length)}
