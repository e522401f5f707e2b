"""What a few finished rows show of a model: its server, its window, its tokens and its speed."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean, mode, stdev

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.servers import LARGEST_WINDOW
from inspect_mrcr.providers.forecast import Forecast, Range
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.providers.prices import Price, Tier
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.toolbox.analysis.comparison import FLIP
from inspect_mrcr.toolbox.analysis.run_scores import RunScores
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.spending import start_of
from inspect_mrcr.toolbox.planning.timing import Period, Work, busy_seconds, fit_rates

FEWEST_MEASURED_ROWS, FEWEST_PAIRS = 3, 10
# The error that is allowed for in a pilot's token ratio.
PILOT_RATIO_DOUBT = 0.02
# Output and cached tokens usually cost about this much, beside fresh input.
USUAL_OUTPUT_FACTOR, USUAL_CACHE_SHARE = 5, 0.1


@dataclass(frozen=True)
class Pilot:
    runs: list[Run]
    """They have the same model, address and generation settings. Oldest first."""

    @cached_property
    def answered(self) -> list[Result]:
        results = [result for run in self.runs for result in run.results.values()]
        scored = [result for result in results if result.status is Status.SCORED and not result.prompt_cut]
        return sorted(scored, key=lambda result: result.started)

    @property
    def server(self) -> str | None:
        return self.runs[-1].server

    @property
    def window(self) -> int | None:
        return self.runs[-1].window

    @cached_property
    def service_tier(self) -> str | None:
        """The service tier that gave most of its answers."""
        answers = [usage for result in self.answered for usage in result.usage]
        tiers = [usage.service_tier for usage in answers if self.runs[-1].settings.is_model_of(usage)]
        return mode(tiers) if tiers else None

    @cached_property
    def billed_price(self) -> Price | None:
        """The price that would explain a gateway's bills, for a model that has no other."""
        billed = [usage for result in self.answered for usage in result.usage if usage.billed]
        if not (cost_at_one_dollar := sum(map(_price_of_input(1).dollars, billed))):
            return None
        return _price_of_input(sum(usage.billed or 0 for usage in billed) / cost_at_one_dollar)

    @cached_property
    def token_ratio(self) -> float | None:
        """The model's count of a prompt's tokens, over ours."""
        counted = [result for result in self.answered if _prompt_tokens(result)]
        return sum(map(_prompt_tokens, counted)) / sum(result.prompt_tokens for result in counted) if counted else None

    @cached_property
    def _output_by_bin(self) -> dict[Bin, Range]:
        counts: dict[Bin, list[int]] = defaultdict(list)
        for result in self.answered:
            if output := _output_tokens(result):
                counts[result.bin].append(output)
        every = [output for outputs in counts.values() for output in outputs]
        if len(every) < FEWEST_MEASURED_ROWS:
            return {}
        # Three standard errors, since a few long thoughts make the mean of a small sample run low.
        doubt = max(0.1, 3 * stdev(every) / fmean(every) / math.sqrt(len(every)))
        return {bin: _around(fmean(outputs), min(1, doubt)) for bin, outputs in counts.items()}

    def output_in(self, bin: Bin) -> Range | None:
        """The mean output of a row, with its reasoning. A longer bin than the pilot ran may need twice as much."""
        if not (known := self._output_by_bin):
            return None
        nearest = min(known, key=lambda other: abs(math.log(other.top / bin.top)))
        output = known[nearest]
        return output._replace(most=2 * output.most) if bin > max(known) else output

    @cached_property
    def cached_share(self) -> float | None:
        """The share of a repeated chat's tokens that came from the cache."""
        repeats = [result for result in self.answered if result.request not in self._firsts and _prompt_tokens(result)]
        read = sum(usage.cache_read for result in repeats for usage in result.usage)
        return read / sum(map(_prompt_tokens, repeats)) if repeats else None

    @cached_property
    def _firsts(self) -> set[str]:
        """The first request of each chat."""
        by_chat = {(result.log, result.transcript or result.row): result.request for result in reversed(self.answered)}
        return set(by_chat.values())

    @cached_property
    def _timed(self) -> list[Result]:
        return [result for result in self.answered if result.seconds and not result.batched]

    @cached_property
    def overlap(self) -> float:
        """How many of its rows were under way at once, on average."""
        periods = list(map(_period, self._timed))
        return sum(end - start for start, end in periods) / busy_seconds(periods) if periods else 1

    @cached_property
    def timing(self) -> list[float] | None:
        """Only the first request of each chat is fitted, since the server may have cached it for the others."""
        firsts = [result for result in self._timed if result.request in self._firsts]
        return fit_rates([(_work(result), (result.seconds or 0) / self.overlap) for result in firsts])


@dataclass(frozen=True)
class PilotedForecast(Forecast):
    """Uses what a pilot has measured, where it can, in place of assumptions. Only a pilot gives a time."""

    pilot: Pilot | None = None

    @cached_property
    def ratio(self) -> Range:
        if self.pilot and self.pilot.token_ratio:
            return _around(self.pilot.token_ratio, PILOT_RATIO_DOUBT)
        return super().ratio

    def output(self, entry: Entry) -> Range:
        if measured := self.pilot and self.pilot.output_in(entry.bin):
            return measured._replace(most=max(measured.most, self.reasoning_allowance or 0))
        return super().output(entry)

    def cached_share(self, entry: Entry) -> Range:
        assumed = super().cached_share(entry)
        seen = self.pilot.cached_share if self.pilot else None
        return assumed if seen is None else Range(1, seen, min(seen, assumed.most))

    def seconds(self, entries: list[Entry]) -> float | None:
        if not (self.pilot and self.pilot.timing) or self.is_batched:
            return None
        total = 0.0
        for entry, requests in self.chats(entries, self.ratio.expected):
            measured = self.pilot.output_in(entry.bin)
            output = measured.expected if measured else entry.answer_tokens
            cached = entry.prompt_tokens if self.caches_repeats else 0
            total += Work.of(entry.prompt_tokens, output).seconds(self.pilot.timing)
            total += (requests - 1) * Work.of(entry.prompt_tokens, output, cached).seconds(self.pilot.timing)
        return total


def forecast_for_more(
    run: Run, prices: PriceBook, wants_batches: bool | None = None, has_larger_window: bool = False
) -> PilotedForecast:
    """A forecast for more rows of a run, going by those that it has. Give it each row once for each epoch."""
    model, address = run.settings.model, run.settings.address
    if wants_batches is None:
        wants_batches = run.logs[-1].is_batched
    pilot = Pilot([run])
    price = prices.price_of(model, address, service_tier=pilot.service_tier) or pilot.billed_price
    window = LARGEST_WINDOW if has_larger_window else pilot.window
    is_deepminds = run.settings.measurement.is_deepminds
    return PilotedForecast(model, address, price, is_deepminds, window, wants_batches=wants_batches, pilot=pilot)


def pilots_by_model(runs: list[Run]) -> dict[str, Pilot]:
    """A model's latest run, with those of its runs that are like it."""
    for run in runs:
        if run.saved and not run.has_settings:
            raise MrcrError(f"{run.saved.path} has no settings or lengths. Give its logs, or save it from them again.")
    live = sorted((run for run in runs if not run.settings.is_imported), key=lambda run: run.last_ran)
    latest = {run.settings.model: run for run in live}
    return {last.logged_settings.model: Pilot([run for run in live if _is_like(run, last)]) for last in latest.values()}


def flip_rate(groups: list[list[Run]]) -> float | None:
    """The share of rows that flipped between right and wrong, in the two runs that have the most rows in common."""
    most: list[bool] = []
    for first, second in (pair for group in groups for pair in combinations(map(_row_scores, group), 2)):
        flips = [abs(first[row] - second[row]) > FLIP for row in first.keys() & second.keys()]
        most = max(most, flips, key=len)
    # One flip is added, since a small pilot can easily see none.
    return (sum(most) + 1) / (len(most) + 2) if len(most) >= FEWEST_PAIRS else None


def _row_scores(run: Run) -> dict[str, float]:
    by_bin = RunScores.of(run, "official").values
    return {row: value.score for values in by_bin.values() for row, value in values.items()}


def _around(expected: float, share: float) -> Range:
    return Range(expected * (1 - share), expected, expected * (1 + share))


def _is_like(run: Run, other: Run) -> bool:
    names = ("model", "address", "label", "generation")
    return all(getattr(run.settings, name) == getattr(other.settings, name) for name in names)


def _price_of_input(rate: float) -> Price:
    tier = Tier(0, rate, USUAL_OUTPUT_FACTOR * rate, USUAL_CACHE_SHARE * rate, rate)
    return Price((tier,), "estimated from what its gateway billed")


def _prompt_tokens(result: Result) -> int:
    return sum(usage.prompt for usage in result.usage)


def _output_tokens(result: Result) -> int:
    return sum(usage.output for usage in result.usage)


def _work(result: Result) -> Work:
    return Work.of(result.prompt_tokens, _output_tokens(result) or result.answer_tokens)


def _period(result: Result) -> Period:
    """When the server had the request. Its wait for a free connection came before that."""
    seconds = result.seconds or 0
    start = start_of(result).timestamp() + max(0, result.seconds_with_waits - seconds)
    return start, start + seconds
