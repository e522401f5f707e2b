"""`mrcr compare --top-up`: buy rows on both sides, a step at a time, until the gate decides or the budget is spent."""

import sys
from contextlib import redirect_stdout
from functools import partial

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.runtime.meter import Meter
from inspect_mrcr.runtime.providers.price_book import PriceBook
from inspect_mrcr.runtime.request_history import NO_ANSWER
from inspect_mrcr.toolbox.analysis.comparison import NeedleComparison
from inspect_mrcr.toolbox.analysis.gate import Verdict
from inspect_mrcr.toolbox.comparing.budget import Budget, spent_by_side, spent_lines
from inspect_mrcr.toolbox.comparing.pair import Pair
from inspect_mrcr.toolbox.comparing.sides import SIDES
from inspect_mrcr.toolbox.resuming.joining import join_logs
from inspect_mrcr.toolbox.resuming.locks import Locks

TRIES = 2


class TopUpLoop:
    def __init__(self, pairs: list[Pair], budget: Budget, prices: PriceBook, locks: Locks) -> None:
        self._pairs, self._budget, self._prices = pairs, budget, prices
        self._locks = locks
        self._said: set[tuple[Pair, str]] = set()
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
            if look and look.verdict is Verdict.PASS:
                continue
            has_passed = bool(look and look.low >= -pair.gate.margin)
            left = {side: self._left(side) for side in SIDES}
            if rows := pair.next_rows(partial(self._is_affordable, pair, left), has_passed):
                self._buy_on_both_sides(pair, rows)
                open_pairs.append(pair)
            elif look:
                is_short_of_budget |= bool(pair.next_rows(lambda rows: True, has_passed))
            else:
                raise MrcrError(
                    "The budget ran out before every bin had a pair of rows. Raise it, and the answers so far are "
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
        for side in SIDES:
            rows = rows - self._buy(pair, side, rows)

    def _buy(self, pair: Pair, side: str, rows: set[str]) -> set[str]:
        """Returns the rows that the side's budget did not reach."""
        missing = {entry.id for entry in pair.to_buy(side, rows)}
        tries = 0
        while missing and side not in self._stopped_sides:
            if tries == TRIES:
                raise MrcrError(
                    "Rows keep failing. See why in `inspect view`, mend it, and run the same command again."
                )
            tries += 1
            meter = self._budget.meter(pair.runs[side], self._left(side))
            self._send(pair, side, missing, meter)
            if meter.has_refused:
                self._stopped_sides.add(side)
            missing = {entry.id for entry in pair.to_buy(side, rows)}
        return missing

    def _send(self, pair: Pair, side: str, rows: set[str], meter: Meter) -> None:
        self._locks.check_writable(pair.runs[side])
        rerun = pair.rerun(side, rows)
        self._say_once(pair, f"Topping up the {side}.", *(f"  {fact}" for fact in rerun.facts))
        with redirect_stdout(sys.stderr):
            sent = rerun.send(show_warning=lambda warning: self._say_once(pair, f"The {side}: {warning}"), meter=meter)
        pair.runs[side] = pair.runs[side].with_logs(sent.logs)
        if sent.refusal:
            raise MrcrError(sent.refusal)
        if sent.was_interrupted:
            raise KeyboardInterrupt
        if sent.outage:
            raise MrcrError(
                f"Stopped the {side}, because {NO_ANSWER}. {sent.outage.message}\n"
                "The answers so far are kept, and the same command goes on from here."
            )

    def _say_once(self, pair: Pair, first_line: str, *more: str) -> None:
        if (pair, first_line) not in self._said:
            self._said.add((pair, first_line))
            notify(first_line, *more)

    def _show(self, look: NeedleComparison) -> None:
        change = f"{look.difference:+.3f} ({look.low:+.3f} to {look.high:+.3f})"
        spent = spent_by_side([pair.both for pair in self._pairs], self._prices)
        standing = f"{look.needles} needles, {look.rows:,} rows: {change}, {look.verdict}."
        notify(standing, *(f"  {line}" for line in spent_lines(spent)))
