"""What a run says when its set-up costs rows or points. Each warning is given once, with its cure."""

from collections.abc import Iterator

from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.log_schema import SampleMetadata, ScoreMetadata, scores_by_metric
from inspect_mrcr.rules.outcomes import Outcome, problem_of
from inspect_mrcr.runtime.servers.discovery import ServerLookup

# Reasoning is said to use up the output cap once it has done so in this many rows, and in this share of them.
MANY_ROWS, LARGE_SHARE = 3, 0.2
REASONING_FILLS_THE_CAP = (
    "On many rows the model's reasoning uses up the output cap before it answers, and those rows score 0. "
    "Stop, and start a new run with a higher --max-tokens or a lower --reasoning-effort."
)
PROMPTS_ARE_CUT = (
    "The server may be cutting the prompt of some rows. They keep their scores, and are marked unless the other rows' "
    "counts explain theirs. If they stay marked, raise its window, and `mrcr resume LOGS --overflow` runs them again."
)


class SetUpWarnings:
    def __init__(self, lookup: ServerLookup) -> None:
        self._lookup = lookup
        self._rows = self._rows_lost_to_reasoning = 0

    def at_start(self, entries: list[Entry], window: int | None) -> Iterator[str]:
        too_long = sum(entry.length > window for entry in entries) if window else 0
        if 2 * too_long > len(entries):
            yield (
                f"{too_long:,} of the {len(entries):,} rows selected are longer than its window of {window:,} tokens, "
                f"and are likely to go unscored. {self._lookup.server.overflow_cure}"
            )

    def after_row(self, ratio: float, found: ScoreMetadata, sample: SampleMetadata) -> Iterator[str]:
        self._rows += found.outcome is not Outcome.CONTEXT_OVERFLOW
        self._rows_lost_to_reasoning += found.cut_in_reasoning
        if self._rows_lost_to_reasoning >= max(MANY_ROWS, LARGE_SHARE * self._rows):
            yield REASONING_FILLS_THE_CAP
        if found.outcome is Outcome.CONTEXT_OVERFLOW:
            yield f"Rows overflow the window, and are unscored. {self._lookup.server.overflow_cure}"
        if found.prompt_cut:
            yield PROMPTS_ARE_CUT
        if found.cut_in_reasoning:  # a few of those are no fault of the set-up
            return
        scores = scores_by_metric(ratio, found, sample.asked_needle)
        if problem := problem_of(found.outcome, scores, found.stray_opening):
            yield problem.words()
