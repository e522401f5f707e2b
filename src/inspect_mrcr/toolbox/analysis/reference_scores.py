"""What a score is set beside: chance, the top that some unfair official rows allow, and labs' published figures."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError, field_validator

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import read_records
from inspect_mrcr.log_schema import RIGHT_OR_WRONG
from inspect_mrcr.rules.bins import Bin, K
from inspect_mrcr.rules.protocols import CHANCE, CUSTOM_DATASET, DEEPMIND_DATASET, DEMO_DATASET, OPENAI_DATASET
from inspect_mrcr.toolbox.analysis.aggregates import parse_aggregate
from inspect_mrcr.toolbox.analysis.table import Table
from inspect_mrcr.toolbox.ledger.records import Measurement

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
    """The unfair rows of a table, and the headline of a model that misses only those."""

    rows: list[str]
    score: float


def chance_of(table: Table) -> float | None:
    """What a needle picked at random scores. For a ratio, that is known only on the published texts."""
    measured = table.measurement
    if table.metric in RIGHT_OR_WRONG:
        return 1 / measured.needles
    return None if measured.dataset in (CUSTOM_DATASET, DEMO_DATASET) else CHANCE.get(measured.needles)


def ceiling_of(table: Table) -> Ceiling | None:
    """It is worked out on the rows of the run that scored the most of them."""
    if (table.measurement.dataset, table.measurement.revision) != (OPENAI_DATASET, "fixed"):
        return None
    scores = max((line.headline for line in table.lines), key=lambda value: value.rows_scored).scores
    weights = scores.weights(table.headline)
    rows = [row for bin in weights for row in sorted(scores.values[bin]) if row in UNFAIR_ROWS]
    if not rows:
        return None
    fair_shares = [fmean(row not in UNFAIR_ROWS for row in scores.values[bin]) for bin in weights]
    return Ceiling(rows, fmean(fair_shares, list(weights.values())))


_KNOWN_SETS = [
    (OPENAI_DATASET, "fixed"),
    (OPENAI_DATASET, "original"),
    (DEEPMIND_DATASET, ""),
    (DEEPMIND_DATASET, "v2p1"),
]


class Published(BaseModel, frozen=True, str_strip_whitespace=True):
    model: str = Field(min_length=1)
    settings: str = ""
    dataset: str
    revision: str = ""
    needles: int
    figure: str
    score: float = Field(ge=0, le=1)
    publisher: str = Field(min_length=1)
    source: str = ""
    is_built_in: bool = False

    @field_validator("score", mode="before")
    @classmethod
    def _as_spreadsheets_write_it(cls, value: object) -> object:
        text = str(value).strip().replace(",", ".")
        return round(float(text.removesuffix("%")) / 100, 10) if text.endswith("%") else text

    def is_of(self, measurement: Measurement) -> bool:
        # DeepMind's set has one revision, in two packagings. OpenAI's revisions are different measurements.
        same_revision = self.revision.lower() == measurement.revision or (
            not self.revision and measurement.dataset == DEEPMIND_DATASET
        )
        return same_revision and (self.dataset.lower(), self.needles) == (measurement.dataset, measurement.needles)


def read_published(path: Path) -> list[Published]:
    columns = [name for name in Published.model_fields if name != "is_built_in"]
    found = []
    for where, cells in read_records(path, columns):
        try:
            row = Published(**{name: cells[name] for name in columns if cells.get(name) is not None})
            found.append(row.model_copy(update={"figure": parse_aggregate(row.figure, [Bin(8 * K)]).name}))
            if (row.dataset.lower(), row.revision.lower()) not in _KNOWN_SETS:
                raise MrcrError(f"the dataset and revision must be one of: {'; '.join(map(' '.join, _KNOWN_SETS))}.")
        except ValidationError as error:
            problem = error.errors()[0]
            raise MrcrError(
                f"{where}: {problem['loc'][0]}: {problem['msg']}. The columns are {', '.join(columns)}, "
                "with scores from 0 to 1."
            ) from error
        except MrcrError as error:
            raise MrcrError(f"{where}: {error.message}") from error
    if not found:
        raise MrcrError(f"{path} holds no figures. Give it the columns {', '.join(columns)}.")
    return found


def built_in_figures() -> list[Published]:
    """Model-transcribed from copies of the sources named."""
    rows = read_published(Path(__file__).with_name("published.csv"))
    return [row.model_copy(update={"is_built_in": True}) for row in rows]
