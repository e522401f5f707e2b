"""What a run says when its set-up costs rows or points. Each warning has its cure."""

import math

from inspect_ai.scorer import Score

from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.guard.wrapper import Guard
from inspect_mrcr.log_schema import NOT_OWN, ScoreMetadata, scores_by_metric
from inspect_mrcr.rules.answerers import Answerer, are_several
from inspect_mrcr.rules.outcomes import Outcome, problem_of

REPLIES_ARE_NOT_OWN = (
    "Replies from Inspect's cache or from a fallback model are not this model's own, and are unscored. "
    "`mrcr resume LOGS` asks the model itself."
)
SEVERAL_ANSWERERS = (
    "Several models or hosts are answering, so this score mixes them. `mrcr report LOGS` gives the score of each. "
    "Behind a gateway, pin one model and one provider."
)


class SetUpWarnings:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._answerers: set[Answerer] = set()

    def at_start(self, entries: list[Entry], window: int | None) -> None:
        too_long = sum(entry.length > window for entry in entries) if window else 0
        if 2 * too_long > len(entries):
            self._guard.warn(
                f"{too_long:,} of the {len(entries):,} rows selected are longer than its window of {window:,} tokens, "
                f"and are likely to go unscored. {self._guard.lookup.server.overflow_cure}"
            )

    def after_row(self, score: Score, answerer: Answerer, asked_needle: int | None) -> None:
        warn = self._guard.warn
        if score.reason == NOT_OWN and not self._guard.answerers.change:
            warn(REPLIES_ARE_NOT_OWN)
        if score.reason == Outcome.CONTEXT_OVERFLOW:
            warn(f"Rows overflow the window, and are unscored. {self._guard.lookup.server.overflow_cure}")
        if math.isnan(score.as_float()) or not score.metadata:
            return

        self._answerers.add(answerer)
        if are_several(self._answerers):
            warn(SEVERAL_ANSWERERS)
        found = ScoreMetadata(**score.metadata)
        scores = scores_by_metric(score.as_float(), found, asked_needle)
        if problem := problem_of(found.outcome, scores, found.stray_opening):
            warn(problem.words())
