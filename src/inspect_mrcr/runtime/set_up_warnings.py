"""What a run says when its set-up costs rows or points. Each warning is given once, with its cure."""

from collections.abc import Iterator

from inspect_mrcr.data.entries import Entry
from inspect_mrcr.log_schema import SampleMetadata, ScoreMetadata
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.runtime.providers.servers.server import Server

# Reasoning is said to use up the output cap once it has done so in this many rows, and in this share of them.
MANY_ROWS, LARGE_SHARE = 3, 0.2


class SetUpWarnings:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._rows = self._rows_lost_to_reasoning = 0

    def at_start(self, entries: list[Entry], window: int | None) -> Iterator[str]:
        too_long = sum(entry.length > window for entry in entries) if window else 0
        if 2 * too_long > len(entries):
            yield (
                f"{too_long:,} of the {len(entries):,} rows selected are longer than its window of {window:,} tokens, "
                f"and are likely to go unscored. {self._server.overflow_cure}"
            )

    def after_row(self, ratio: float, found: ScoreMetadata, sample: SampleMetadata) -> Iterator[str]:
        self._rows += found.outcome is not Outcome.CONTEXT_OVERFLOW
        self._rows_lost_to_reasoning += found.cut_in_reasoning
        if self._rows_lost_to_reasoning >= max(MANY_ROWS, LARGE_SHARE * self._rows):
            yield (
                "On many rows the model's reasoning uses up the output cap before it answers, and those rows score 0. "
                "Stop, and start a new run with a higher --max-tokens or a lower --reasoning-effort."
            )
        if found.outcome is Outcome.CONTEXT_OVERFLOW:
            yield f"Rows overflow the window, and are unscored. {self._server.overflow_cure}"
        if found.prompt_cut:
            yield (
                "The server is probably cutting the prompt of some rows. They keep their scores, and are marked. "
                "Raise its window or turn truncation off, and `mrcr resume LOGS --overflow` runs them again."
            )
        yield from _about_the_reply(ratio, found, sample)


def _about_the_reply(ratio: float, found: ScoreMetadata, sample: SampleMetadata) -> Iterator[str]:
    outcome = found.outcome
    is_right = found.returned_needle is not None and found.returned_needle == sample.asked_needle
    if outcome is Outcome.MISSING_PREFIX and is_right and ratio == 0:
        yield (
            "Right answers are scoring 0 because they don't start with the prefix. If a newline or reasoning comes "
            "first, fix the server's reasoning parser or chat template. The lenient mean shows what it costs."
        )
    if outcome is Outcome.OUTPUT_CUT and not found.cut_in_reasoning:
        yield (
            "Replies are being cut off. If they are on their way to the right answer, start a new run with a higher "
            "--max-tokens (some providers default to 2,048), or with a larger window."
        )
    if outcome is Outcome.EMPTY_REPLY and found.answer_in_reasoning:
        yield "Replies are empty and score 0: the answer is in the reasoning. Fix the server's reasoning parser."
    elif outcome is Outcome.EMPTY_REPLY:
        yield "Replies are empty and score 0. Check the server's chat template, and its log."
    if outcome is Outcome.REFUSED:
        yield "Rows are being refused by the model or a content filter, which costs points. See them in the viewer."
