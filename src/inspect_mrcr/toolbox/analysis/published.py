"""Figures that labs have published, to set beside a run. Model-transcribed from copies of the sources named."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError, field_validator

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import read_records
from inspect_mrcr.rules.bins import Bin, K
from inspect_mrcr.rules.protocols import DEEPMIND_DATASET, OPENAI_DATASET
from inspect_mrcr.toolbox.analysis.aggregates import parse_aggregate
from inspect_mrcr.toolbox.ledger.records import Measurement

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
    rows = read_published(Path(__file__).with_name("published.csv"))
    return [row.model_copy(update={"is_built_in": True}) for row in rows]
