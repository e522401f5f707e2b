"""What a score can be: chance at the bottom, and at the top what some unfair official rows allow."""

from statistics import fmean
from typing import NamedTuple

from inspect_mrcr.rules.protocols import CHANCE, CUSTOM_DATASET, DEMO_DATASET, OPENAI_DATASET
from inspect_mrcr.toolbox.analysis.table import Table

# Both lists are of the fixed revision, and are model-labelled from public runs that don't cover every row.
# The answer is the assistant's request for more details, and not the writing that was asked for.
ASK_FOR_DETAILS = {
    "8needle_4k-8k_412", "8needle_4k-8k_469", "8needle_8k-16k_774", "8needle_8k-16k_781", "8needle_32k-64k_320",
    "8needle_64k-128k_606", "8needle_64k-128k_619", "8needle_64k-128k_631", "8needle_64k-128k_650",
    "8needle_128k-256k_007",
}  # fmt: skip
# None of the 20 models in runshengdu/mrcr_eval scores above 0.25.
PASSED_BY_NONE = {
    "8needle_4k-8k_412", "8needle_4k-8k_486", "8needle_8k-16k_774", "8needle_8k-16k_781", "8needle_32k-64k_301",
    "8needle_64k-128k_619", "8needle_64k-128k_631",
}  # fmt: skip
UNFAIR_ROWS = ASK_FOR_DETAILS | PASSED_BY_NONE


class Ceiling(NamedTuple):
    rows: list[str]
    score: float
    """Of a model that misses only those, on the headline."""


def chance_of(table: Table) -> float | None:
    """The known rates are of the ratio on published text. A needle's identity has one on any set."""
    measured = table.measurement
    if table.metric in ("exact", "right-needle"):
        return 1 / measured.needles
    return None if measured.dataset in (CUSTOM_DATASET, DEMO_DATASET) else CHANCE.get(measured.needles)


def ceiling_of(table: Table) -> Ceiling | None:
    """On the rows of the line that scored the most of them."""
    if (table.measurement.dataset, table.measurement.revision) != (OPENAI_DATASET, "fixed"):
        return None
    scores = max((line.headline for line in table.lines), key=lambda value: value.rows_scored).scores
    weights = scores.weights(table.headline)
    rows = [row for bin in weights for row in sorted(scores.values[bin]) if row in UNFAIR_ROWS]
    if not rows:
        return None
    fair_shares = [fmean(row not in UNFAIR_ROWS for row in scores.values[bin]) for bin in weights]
    return Ceiling(rows, fmean(fair_shares, list(weights.values())))
