"""Figures that labs have published, to set beside a run. Model-transcribed from copies of the sources named."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError, field_validator

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import read_records
from inspect_mrcr.report.figures import parse_figure
from inspect_mrcr.report.lines import Measurement
from inspect_mrcr.rules.bins import Bin, K, M, bins_between
from inspect_mrcr.rules.protocols import DEEPMIND_DATASET, OPENAI_DATASET

_OPENAI_SET, _DEEPMIND_SET = (OPENAI_DATASET, "fixed"), (DEEPMIND_DATASET, "")
_KNOWN_SETS = (_OPENAI_SET, (OPENAI_DATASET, "original"), _DEEPMIND_SET, (DEEPMIND_DATASET, "v2p1"))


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
            found.append(row.model_copy(update={"figure": parse_figure(row.figure, [Bin(8 * K)]).name}))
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


_ALL_BINS = [bin.label for bin in bins_between(4 * K, M)]
_GPT_5_5 = "https://openai.com/index/introducing-gpt-5-5/"
# Publisher, source, set and figures; then each model, its settings and its scores. All are at 8 needles.
_TABLES: list[tuple[str, str, tuple[str, str], list[str], list[tuple[str, str, list[float]]]]] = [
    ("OpenAI", _GPT_5_5, _OPENAI_SET, _ALL_BINS, [
        ("GPT-5.5", "xhigh effort", [0.981, 0.93, 0.965, 0.9, 0.831, 0.875, 0.815, 0.74]),
        ("GPT-5.4", "xhigh effort", [0.973, 0.914, 0.972, 0.905, 0.86, 0.793, 0.575, 0.366]),
    ]),
    ("OpenAI", _GPT_5_5, _OPENAI_SET, ["128k-256k", "512k-1m"], [("Claude Opus 4.7", "", [0.592, 0.322])]),
    ("OpenAI", "https://openai.com/index/introducing-gpt-5-4-mini-and-nano/", _OPENAI_SET, ["64k-128k", "128k-256k"], [
        ("GPT-5.4 mini", "xhigh effort", [0.477, 0.336]),
        ("GPT-5.4 nano", "xhigh effort", [0.442, 0.331]),
        ("GPT-5 mini", "high effort", [0.351, 0.194]),
    ]),
    ("OpenAI", "GPT-6 Astra launch post", _OPENAI_SET, ["256k-512k", "512k-1m"], [
        ("GPT-6 Astra", "best of any effort", [1.0, 0.963]),
        ("GPT-5.6 Sol", "best of any effort", [0.915, 0.738]),
    ]),
    ("Anthropic", "Claude Opus 4.6 and Sonnet 4.6 system cards", _OPENAI_SET, ["128k-256k", "512k-1m"], [
        ("Claude Opus 4.6", "64k thinking", [0.919, 0.783]),
        ("Claude Opus 4.6", "max effort", [0.93, 0.76]),
        ("Claude Sonnet 4.5", "64k thinking", [0.108, 0.185]),
    ]),
    ("Google", "https://deepmind.google/models/gemini/flash-lite/", _DEEPMIND_SET, ["mean_to_128k", "512k-1m"], [
        ("Gemini 3.1 Flash-Lite", "high", [0.601, 0.123]),
        ("Gemini 2.5 Flash", "dynamic", [0.543, 0.21]),
        ("Gemini 2.5 Flash-Lite", "dynamic", [0.306, 0.054]),
        ("GPT-5 mini", "high", [0.525]),
        ("Claude Haiku 4.5", "extended thinking", [0.353]),
        ("Grok 4.1 Fast", "reasoning", [0.546, 0.061]),
    ]),
]  # fmt: skip
BUILT_IN = [
    Published(
        model=model, settings=settings, dataset=dataset, revision=revision, needles=8, figure=figure, score=score,
        publisher=publisher, source=source, is_built_in=True,
    )
    for publisher, source, (dataset, revision), figures, models in _TABLES
    for model, settings, scores in models
    for figure, score in zip(figures, scores, strict=False)
]  # fmt: skip
