"""What a few finished rows show of a model: its server, its window and its speed."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from statistics import fmean

from inspect_mrcr.calls.timing import Timing, Work, fit_timing
from inspect_mrcr.ledger.records import Result, Status
from inspect_mrcr.ledger.runs import Run


@dataclass(frozen=True)
class Pilot:
    runs: list[Run]
    """They have one model, address and generation settings. The latest comes last."""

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
    def output_tokens(self) -> float | None:
        """The mean for a row, with its reasoning."""
        counts = list(filter(None, map(_output_tokens, self.answered)))
        return fmean(counts) if counts else None

    @cached_property
    def timing(self) -> Timing | None:
        """Only the first request of each chat is fitted, since the server may have cached it for the others."""
        timed = [result for result in self.answered if result.seconds and not result.is_batched]
        if not timed:
            return None
        overlap = sum(result.seconds or 0 for result in timed) / _busy_seconds(timed)
        firsts = {(result.log, result.transcript or result.row): result for result in reversed(timed)}
        return fit_timing(
            [
                (
                    Work.of(result.prompt_tokens, _output_tokens(result) or result.answer_tokens),
                    result.seconds / overlap,
                )
                for result in firsts.values()
                if result.seconds
            ]
        )


def pilots_by_model(runs: list[Run]) -> dict[str, Pilot]:
    """A model's latest run, with those of its runs that are like it."""
    live = sorted((run for run in runs if not run.settings.is_imported), key=lambda run: run.logs[-1].created)
    latest = {run.settings.model: run for run in live}
    return {model: Pilot([run for run in live if _is_like(run, last)]) for model, last in latest.items()}


def _is_like(run: Run, other: Run) -> bool:
    names = ("model", "address", "label", "generation")
    return all(getattr(run.settings, name) == getattr(other.settings, name) for name in names)


def _output_tokens(result: Result) -> int:
    return sum(usage.output for usage in result.usage)


def _busy_seconds(results: list[Result]) -> float:
    """How long at least one of these rows was running. They are in the order in which they started."""
    busy = last_end = 0.0
    for result in results:
        start = datetime.fromisoformat(result.started).timestamp()
        end = start + (result.seconds or 0)
        busy += max(0, end - max(start, last_end))
        last_end = max(last_end, end)
    return busy
