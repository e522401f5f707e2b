"""`mrcr compare --top-up`: buy rows on both sides, a step at a time, until the gate decides or the budget is spent."""

import sys
from collections import Counter
from collections.abc import Generator, Iterator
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
from inspect_mrcr.toolbox.comparing.steps import Feed, Order, Step, Steps
from inspect_mrcr.toolbox.ledger.records import Log
from inspect_mrcr.toolbox.ledger.serving import share_a_server
from inspect_mrcr.toolbox.resuming.one_log import discard, keep, tidied
from inspect_mrcr.toolbox.resuming.retry import refusal_of, run_retries

TRIES = 2
# Inspect's usual number. Left to itself, it would wait for a twentieth of all the rows that may be bought.
ROWS_IN_MEMORY = 10
GOES_ON = "The answers so far are kept, and a top-up of the same logs goes on from here."


class TopUpLoop:
    def __init__(self, pairs: list[Pair], budget: Budget, prices: PriceBook) -> None:
        self._pairs, self._budget, self._prices = pairs, budget, prices
        self._said: set[tuple[Pair, str]] = set()
        self._tries: Counter[tuple[str, str]] = Counter()
        """By side and row."""
        self._stopped_sides: set[str] = set()
        """Those whose meter has refused a request."""
        self._is_short_of_budget = False

    def run(self) -> bool:
        """Returns whether it stopped for want of budget. However it stops, each run is left as one log."""
        plan = self._steps()
        step = next(plan, None)
        while step:  # one retry takes all the steps, unless a row has failed and must be sent again
            steps = Steps(step, plan, self._check)
            self._retry(steps)
            step = steps.left_over or next(plan, None)
        return self._is_short_of_budget

    def _retry(self, steps: Steps) -> None:
        feeds = [Feed(steps, pair, side, retry) for pair in self._pairs for side, retry in pair.retries()]
        for feed in feeds:
            self._say_once(feed.pair, f"Topping up the {feed.side}.", *(f"  {fact}" for fact in feed.retry.facts))
            feed.retry.steering.on_warning = partial(self._warn, feed.pair, feed.side)
        try:
            with redirect_stdout(sys.stderr):
                logs = run_retries([feed.retry for feed in feeds], display="none", log_buffer=ROWS_IN_MEMORY)
            for feed, log in zip(feeds, logs, strict=True):
                if log:
                    _put_in_place(feed, log)
        finally:
            for feed in {feed.retry.part.run: feed for feed in feeds}.values():
                feed.pair.runs[feed.side] = tidied(feed.retry.part.run)
        if any(log is None or log.was_stopped for log in logs):
            raise KeyboardInterrupt
        if steps.error:
            raise steps.error
        for feed, log in zip(feeds, logs, strict=True):
            self._check(feed)
            if log and log.error:
                raise MrcrError(log.error)

    def _check(self, feed: Feed) -> None:
        if refusal := refusal_of(feed.retry):
            raise MrcrError(refusal)
        if (run := feed.retry.steering.run) and (outage := run.guard.silence.fault):
            raise MrcrError(f"Stopped the {feed.side}, because {NO_ANSWER}. {outage.message}\n{GOES_ON}")

    def _steps(self) -> Iterator[Step]:
        open_pairs = list(self._pairs)
        while open_pairs:
            pair = open_pairs.pop(0)  # the needle counts take turns
            look = pair.look()
            if look:
                self._show(look)
            if look and look.verdict is Verdict.FAIL:
                self._is_short_of_budget = False
                return
            if look and look.obstacle:
                continue
            if look and look.verdict is Verdict.PASS and not pair.longest_untried():
                continue
            has_passed = bool(look and look.low >= -pair.gate.margin)
            left = {side: self._left(side) for side in SIDES}
            if rows := pair.next_rows(self._budget, partial(self._is_affordable, pair, left), has_passed):
                yield from self._buy_on_both_sides(pair, rows)
                open_pairs.append(pair)
            elif look:
                self._is_short_of_budget |= bool(pair.next_rows(self._budget, lambda rows: True, has_passed))
            else:
                raise MrcrError(
                    "The budget ran out before every bin had a row on both sides. Raise it, and the answers so far are "
                    "used, or run both on fewer bins."
                )

    def _left(self, side: str) -> float:
        return self._budget.limit - sum(self._budget.spent(pair.runs[side]) for pair in self._pairs)

    def _is_affordable(self, pair: Pair, left: dict[str, float], rows: set[str]) -> bool:
        for side in SIDES:
            if not (requests := pair.to_buy(side, rows)):
                continue
            if side in self._stopped_sides or self._budget.foreseen(pair.runs[side], requests) > left[side]:
                return False
        return True

    def _buy_on_both_sides(self, pair: Pair, rows: set[str]) -> Iterator[Step]:
        """Buys the rows that both sides lack, at the same time if it can, and then those that only one lacks."""
        shared = self._missing(pair, "baseline", rows) & self._missing(pair, "candidate", rows)
        if shared and not share_a_server(*pair.both):  # where they would only spoil each other's cache
            yield from self._step(pair, SIDES, shared)
        for side in SIDES:
            rows = rows - (yield from self._buy(pair, side, rows))

    def _missing(self, pair: Pair, side: str, rows: set[str]) -> set[str]:
        return {entry.id for entry in pair.to_buy(side, rows)}

    def _buy(self, pair: Pair, side: str, rows: set[str]) -> Generator[Step, None, set[str]]:
        """Returns the rows that the side's budget did not reach."""
        while (missing := self._missing(pair, side, rows)) and side not in self._stopped_sides:
            if any(self._tries[side, row] == TRIES for row in missing):
                raise MrcrError(f"Rows keep failing. See why in `inspect view`, and fix it. {GOES_ON}")
            yield from self._step(pair, (side,), missing)
        return missing

    def _step(self, pair: Pair, sides: tuple[str, ...], rows: set[str]) -> Iterator[Step]:
        meters = {side: self._budget.meter(pair.runs[side], self._left(side)) for side in sides}
        self._tries.update((side, row) for side in sides for row in rows)
        yield [Order(pair, side, pair.missing(side, rows), meters[side]) for side in sides]
        self._stopped_sides |= {side for side in sides if meters[side].has_refused}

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


def _put_in_place(feed: Feed, log: Log) -> None:
    try:
        if feed.released:
            keep(feed.retry, log)
        else:
            discard(feed.retry, log)
    except MrcrError as error:  # the verdict stands without it
        notify(error.message)
