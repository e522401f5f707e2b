"""`mrcr compare --top-up`: buy rows on both sides, a step at a time, until the gate decides or the budget is spent."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from functools import partial

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.guard.live_run import NO_ANSWER
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.toolbox.analysis.comparison import NeedleComparison
from inspect_mrcr.toolbox.analysis.gate import Verdict
from inspect_mrcr.toolbox.comparing.budget import Budget, spent_by_side, spent_lines
from inspect_mrcr.toolbox.comparing.pair import Pair
from inspect_mrcr.toolbox.comparing.sides import SIDES
from inspect_mrcr.toolbox.resuming.joining import join_logs
from inspect_mrcr.toolbox.resuming.locks import Locks
from inspect_mrcr.toolbox.resuming.rebuild import Rerun
from inspect_mrcr.toolbox.resuming.sending import Sent, can_go_together, send

TRIES = 2
GOES_ON = "The answers so far are kept, and a top-up of the same logs goes on from here."


class TopUpLoop:
    def __init__(self, pairs: list[Pair], budget: Budget, prices: PriceBook, locks: Locks) -> None:
        self._pairs, self._budget, self._prices = pairs, budget, prices
        self._locks = locks
        self._said: set[tuple[Pair, str]] = set()
        self._tries: Counter[tuple[str, str]] = Counter()
        """By side and row."""
        self._stopped_sides: set[str] = set()
        """Those whose meter has refused a request."""

    def run(self) -> bool:
        """Returns whether it stopped for want of budget. However it stops, each run is left as one log."""
        try:
            return self._buy_until_decided()
        finally:
            for pair in self._pairs:
                self._join(pair)

    def _join(self, pair: Pair) -> None:
        for side, run in pair.runs.items():
            try:
                pair.runs[side] = join_logs(run, self._locks)
            except MrcrError as error:  # the verdict stands without it
                notify(error.message)

    def _buy_until_decided(self) -> bool:
        is_short_of_budget = False
        open_pairs = list(self._pairs)
        while open_pairs:
            pair = open_pairs.pop(0)  # the needle counts take turns
            look = pair.look()
            if look:
                self._show(look)
            if look and look.verdict is Verdict.FAIL:
                return False
            if look and look.obstacle:
                continue
            if look and look.verdict is Verdict.PASS and not pair.longest_untried():
                continue
            has_passed = bool(look and look.low >= -pair.gate.margin)
            left = {side: self._left(side) for side in SIDES}
            if rows := pair.next_rows(self._budget, partial(self._is_affordable, pair, left), has_passed):
                self._buy_on_both_sides(pair, rows)
                open_pairs.append(pair)
            elif look:
                is_short_of_budget |= bool(pair.next_rows(self._budget, lambda rows: True, has_passed))
            else:
                raise MrcrError(
                    "The budget ran out before every bin had a row on both sides. Raise it, and the answers so far are "
                    "used, or run both on fewer bins."
                )
        return is_short_of_budget

    def _left(self, side: str) -> float:
        return self._budget.limit - sum(self._budget.spent(pair.runs[side]) for pair in self._pairs)

    def _is_affordable(self, pair: Pair, left: dict[str, float], rows: set[str]) -> bool:
        for side in SIDES:
            if not (requests := pair.to_buy(side, rows)):
                continue
            if side in self._stopped_sides or self._budget.foreseen(pair.runs[side], requests) > left[side]:
                return False
        return True

    def _buy_on_both_sides(self, pair: Pair, rows: set[str]) -> None:
        """Buys the rows that both sides lack, at the same time if it can, and then those that only one lacks."""
        shared = self._missing(pair, "baseline", rows) & self._missing(pair, "candidate", rows)
        if shared and can_go_together(*pair.both):
            reruns = {side: pair.rerun(side, shared) for side in SIDES}
            if reruns["baseline"].eval_arguments == reruns["candidate"].eval_arguments:
                self._send(pair, reruns)
        for side in SIDES:
            rows = rows - self._buy(pair, side, rows)

    def _missing(self, pair: Pair, side: str, rows: set[str]) -> set[str]:
        return {entry.id for entry in pair.to_buy(side, rows)}

    def _buy(self, pair: Pair, side: str, rows: set[str]) -> set[str]:
        """Returns the rows that the side's budget did not reach."""
        while (missing := self._missing(pair, side, rows)) and side not in self._stopped_sides:
            if any(self._tries[side, row] == TRIES for row in missing):
                raise MrcrError(f"Rows keep failing. See why in `inspect view`, and fix it. {GOES_ON}")
            self._send(pair, {side: pair.rerun(side, missing)})
        return missing

    def _send(self, pair: Pair, reruns: dict[str, Rerun]) -> None:
        meters = {side: self._budget.meter(pair.runs[side], self._left(side)) for side in reruns}
        for side, rerun in reruns.items():
            self._locks.check_writable(rerun.run)
            self._say_once(pair, f"Topping up the {side}.", *(f"  {fact}" for fact in rerun.facts))
            self._tries.update({(side, row) for row, _ in rerun.missing})
            rerun.watch.meter = meters[side]
            rerun.watch.on_warning = partial(self._warn, pair, side)
        with redirect_stdout(sys.stderr):
            by_side = dict(zip(reruns, send(list(reruns.values()), display="none"), strict=True))
        for side, sent in by_side.items():
            pair.runs[side] = pair.runs[side].with_logs(sent.logs)
            if meters[side].has_refused:
                self._stopped_sides.add(side)
        for side, sent in by_side.items():
            _raise_if_stopped(side, sent)

    def _warn(self, pair: Pair, side: str, warning: str) -> None:
        self._say_once(pair, f"The {side}: {warning}")

    def _say_once(self, pair: Pair, first_line: str, *more: str) -> None:
        if (pair, first_line) not in self._said:
            self._said.add((pair, first_line))
            notify(first_line, *more)

    def _show(self, look: NeedleComparison) -> None:
        change = f"{look.difference:+.3f} ({look.low:+.3f} to {look.high:+.3f})"
        spent = spent_by_side([pair.both for pair in self._pairs], self._prices)
        standing = f"{look.needles} needles, {look.rows:,} rows: {change}, {look.verdict}."
        notify(standing, *(f"  {line}" for line in spent_lines(spent)))


def _raise_if_stopped(side: str, sent: Sent) -> None:
    if sent.refusal:
        raise MrcrError(sent.refusal)
    if sent.was_interrupted:
        raise KeyboardInterrupt
    if sent.outage:
        raise MrcrError(f"Stopped the {side}, because {NO_ANSWER}. {sent.outage.message}\n{GOES_ON}")
