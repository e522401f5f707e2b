"""The two runs that a top-up adds to, and which rows come next."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import zip_longest

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.data.selection import fits, in_drawing_order
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.options.task_options import CHATS_AHEAD
from inspect_mrcr.rules.bins import Bin, Key, bin_of_id, count_by_bin
from inspect_mrcr.toolbox.analysis.aggregates import parse_aggregate, range_label
from inspect_mrcr.toolbox.analysis.allocation import PerBin, next_step
from inspect_mrcr.toolbox.analysis.comparison import (
    NeedleComparison,
    check_comparable,
    compare_rows,
    rows_lacking,
    sequential_gate,
    unanswered_bins,
    unpairable_rows,
)
from inspect_mrcr.toolbox.analysis.gate import Gate
from inspect_mrcr.toolbox.comparing.budget import Budget
from inspect_mrcr.toolbox.ledger.records import DID_NOT_FIT, LACKING, Status, TopUp
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.planning.pilot import PILOT_RATIO_DOUBT
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.parts import Part, parts_of
from inspect_mrcr.toolbox.resuming.plan import Retry, done_in, plan_retry
from inspect_mrcr.toolbox.resuming.source import load_source
from inspect_mrcr.toolbox.resuming.widening import every_epoch

# DeepMind's chats are bought this many questions at a time.
PART_OF_A_CHAT = 20

RowGroup = list[Entry]
"""Rows that are bought together, because a server reads their chat only once."""


class Pair:
    """The two sides' runs of one needle count, and the rows that could still be bought for them."""

    def __init__(
        self,
        baseline: Run,
        candidate: Run,
        gate: Gate,
        figure_name: str | None,
        metric: str,
        fixed_side: str | None,
        changes: Changes,
    ) -> None:
        """`fixed_side` gets no rows, since the other side's model is now served at its address."""
        check_comparable(baseline, candidate, metric)
        self.runs = {"baseline": baseline, "candidate": candidate}
        self.needles = baseline.settings.measurement.needles
        self._gate, self._figure_name, self._metric = gate, figure_name, metric
        self._changes = changes
        live = {side: run for side, run in self.runs.items() if run.is_of_our_task and side != fixed_side}
        bins = _selected_bins(baseline, "baseline" in live) & _selected_bins(candidate, "candidate" in live)
        if not bins:
            raise MrcrError("The two sides have no bin in common. Give both the same bins.")
        self._sources = {
            side: load_source(run, changes, bins | {result.bin for result in run.results.values()})
            for side, run in live.items()
        }
        if not self._sources:
            raise MrcrError(
                "Neither side can be topped up. That takes the logs of one of our tasks, with a model that was the "
                "last to run at its address. Compare them without --top-up."
            )
        if len(live) == 2 and baseline.task_ids & candidate.task_ids:
            raise MrcrError("The two sides are copies of one run, so they can't be topped up. Start a new run for one.")
        rows = next(iter(self._sources.values()))
        self._entries = {entry.id: entry for entry in rows.in_source}
        seed = live.get("candidate", baseline).selections[-1].seed
        self._pool = [
            entry for entry in in_drawing_order(rows.in_source, seed) if entry.bin in bins and self._may_use(entry)
        ]

    def _may_use(self, entry: Entry) -> bool:
        for side, run in self.runs.items():
            if side not in self._sources:
                if (result := run.results.get((entry.id, 1))) is None or result.status in (*LACKING, Status.TOO_LONG):
                    return False
            elif entry.id in run.out_of_range:
                return False
            elif not fits(entry, run.selection_of(entry.bin) or Selection()):
                if side == "candidate":  # leaving such rows out would hide that it can't take them
                    raise MrcrError(
                        "The candidate has a length filter that the baseline hasn't. "
                        "Remove it with `mrcr resume LOGS -T max_row_tokens=none`, or give both the same."
                    )
                return False
        return True

    @property
    def _pool_sizes(self) -> dict[str, int]:
        return count_by_bin(entry.bin for entry in self._pool)

    @property
    def gate(self) -> Gate:
        return sequential_gate(self._gate, self._pool_sizes, *self.both)

    @property
    def both(self) -> tuple[Run, Run]:
        return self.runs["baseline"], self.runs["candidate"]

    def look(self) -> NeedleComparison | None:
        """The comparison so far, or None until every bin has a row that both sides answered."""
        if not all(self._paired_by_bin().values()):
            return None
        return compare_rows(*self.both, self.gate, self._figure_name, self._metric)

    def _paired(self) -> set[str]:
        baseline, candidate = self.both
        answered = candidate.rows_with(Status.SCORED, *DID_NOT_FIT) - candidate.rows_with(*LACKING)
        return baseline.rows_with(Status.SCORED) & answered

    def _weights(self) -> dict[Bin, float]:
        baseline = self.runs["baseline"]
        scored = set(map(bin_of_id, baseline.rows_with(Status.SCORED)))
        beyond_window = set(map(bin_of_id, baseline.rows_with(Status.OVERFLOW))) - scored
        bins = {entry.bin for entry in self._pool} - beyond_window
        if not bins:
            raise MrcrError("The baseline has no row that fits its window. Run both on shorter bins.")
        aggregate = parse_aggregate(self._figure_name, bins)
        if absent := sorted(set(aggregate.bins or ()) - bins):
            raise MrcrError(f"{aggregate.name} needs {range_label(absent)}, which the two can't both run.")
        return aggregate.weights({bin: baseline.in_source[bin] for bin in bins})

    def _paired_by_bin(self) -> PerBin:
        paired = [self._entries[row].bin for row in self._paired()]
        return {bin: paired.count(bin) for bin in self._weights()}

    def longest_untried(self) -> set[str]:
        """Each bin's longest row that fits the baseline, unless both have it. A limit on length shows there first."""
        weights, pairable = self._weights(), self._in_baselines_reach() - unpairable_rows(*self.both)
        rows = [entry for entry in self._pool if entry.bin in weights and entry.id in pairable]
        longest = {entry.bin: entry.id for entry in sorted(rows, key=lambda entry: entry.length)}
        return set(longest.values()) - self._paired()

    def _in_baselines_reach(self) -> set[str]:
        """The rows that it has answered, and those that its window and its overflows leave no doubt of."""
        baseline = self.runs["baseline"]
        window = (baseline.window or math.inf) / (baseline.token_ratio or 1) * (1 - PILOT_RATIO_DOUBT)
        overflows = baseline.rows_with(Status.OVERFLOW) & self._entries.keys()
        limit = min([window, *(self._entries[row].length for row in overflows)])
        return baseline.rows_with(Status.SCORED) | {entry.id for entry in self._pool if entry.length < limit}

    def next_rows(self, budget: Budget, is_affordable: Callable[[set[str]], bool], has_passed: bool) -> set[str]:
        """The rows to buy next. With `has_passed`, only the rows that must be run before any pass are bought."""
        baseline, candidate = self.both
        weights, had = self._weights(), self._paired_by_bin()
        owed = rows_lacking(candidate, baseline.rows_with(Status.SCORED))
        unanswered = unanswered_bins(baseline, candidate, self._figure_name)
        owed |= {row for row in baseline.rows_with(*LACKING) if bin_of_id(row) in unanswered}
        longest = self.longest_untried()
        used = self._paired() | unpairable_rows(baseline, candidate)
        unused = [entry for entry in self._pool if entry.id not in used and entry.bin in weights]
        unused.sort(key=self._urgency(owed | longest))
        groups_of = _parts_of_chats if baseline.settings.measurement.is_deepminds else _whole_chats
        groups = {bin: groups_of([entry for entry in unused if entry.bin == bin]) for bin in weights}
        waiting = {bin: [entry.id for group in groups[bin] for entry in group] for bin in weights}

        def added(per_bin: PerBin) -> set[str]:
            return {row for bin in weights for row in waiting[bin][: per_bin[bin] - had[bin]]}

        sizes = {bin: list(map(len, groups[bin])) for bin in weights}
        row_costs = self._row_costs(budget)
        step = next_step(self.gate, weights, row_costs, had, sizes, lambda per_bin: is_affordable(added(per_bin)))
        if added(step) and not has_passed:
            return added(step)
        owed = (owed | longest) & {entry.id for entry in unused}
        return owed if is_affordable(owed) else set()

    def _row_costs(self, budget: Budget) -> dict[Bin, float]:
        """What a row of each bin costs, in the budget's unit. Until that is known for every bin, it is its length."""
        rows = {bin: [entry for entry in self._pool if entry.bin == bin] for bin in self._weights()}
        by_side = [budget.row_costs(self.runs[side], rows) for side in self._sources]
        costs = {bin: sum(own[bin] for own in by_side) for bin in rows}
        return costs if all(costs.values()) else {bin: bin.top for bin in rows}

    def _urgency(self, owed: set[str]) -> Callable[[Entry], tuple[bool, ...]]:
        """A sort key. Rows that one side has come early, as they cost half, and so do chats that may be cached."""
        held = {row for run in self.both for row in run.rows_with(Status.SCORED)}
        begun = {self._entries[row].chat for row in held & self._entries.keys()}
        in_reach = self._in_baselines_reach()

        def lateness(entry: Entry) -> tuple[bool, ...]:
            return entry.id not in owed, entry.id not in in_reach, entry.id not in held, entry.chat not in begun

        return lateness

    def to_buy(self, side: str, rows: set[str]) -> list[Entry]:
        if side not in self._sources:
            return []
        return [self._entries[row] for row, _ in self.missing(side, rows)]

    def missing(self, side: str, rows: set[str]) -> set[Key]:
        """The epochs of these rows that would have to be bought."""
        run = self.runs[side]
        return every_epoch(rows - unpairable_rows(*self.both), run.epochs) - done_in(run)

    def retries(self) -> Iterator[tuple[str, Retry]]:
        """For each side, the retry of each of its files that could get more rows. It may be given any of those."""
        for side in self._sources:
            run = self.runs[side]
            [other] = (each for name, each in self.runs.items() if name != side)
            against = other.logs[0].task_id if other.logs else None
            pool = self.missing(side, {entry.id for entry in self._pool})
            for part in parts_of(run, pool):
                if part.keys & pool:
                    changes = replace(self._changes, task_args={"chats_ahead": _chats_ahead(part)})
                    retry = plan_retry(part, changes)
                    retry.top_up = TopUp(self._pool_sizes, against, created=datetime.now(UTC).isoformat())
                    yield side, retry


def _chats_ahead(part: Part) -> int:
    """Unless the user chose otherwise, one chat goes at a time, since a small cache forgets it as it reads the next."""
    logged: int = part.task_args.get("chats_ahead", CHATS_AHEAD)
    return 0 if logged == CHATS_AHEAD else logged


def _selected_bins(run: Run, is_live: bool) -> set[Bin]:
    return run.selected_bins if is_live else {result.bin for result in run.results.values()}


def _whole_chats(rows: list[Entry]) -> list[RowGroup]:
    """In the order of their first rows."""
    return grouped(rows, lambda entry: entry.chat)


def _parts_of_chats(rows: list[Entry]) -> list[RowGroup]:
    """A bin of DeepMind's set may be one chat, so its chats are bought a few questions at a time, in turn."""
    size = PART_OF_A_CHAT
    parts = [[chat[start : start + size] for start in range(0, len(chat), size)] for chat in _whole_chats(rows)]
    return [group for turn in zip_longest(*parts) for group in turn if group]
