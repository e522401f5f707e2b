"""What the ledger is made of: results, settings and logs."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from inspect_mrcr._util.redaction import clean_address, clean_settings, clean_text
from inspect_mrcr.log_schema import IMPORTED_PROVIDER, JoinRecord, RunRecord
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.providers.table import JOINED_BY_API, provider_of
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.bins import Bin, Key, bin_of_id
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.protocols import DEEPMIND_TASK, OPENAI_TASK, PROTOCOLS, LabProtocol
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.ledger.places import merged_log_of

NeedleNumber = Annotated[int, Field(ge=1, le=9999)]


class Status(StrEnum):
    """What became of one epoch of a row. The values are those of the per-row table's `outcome` column."""

    SCORED = "scored"
    OVERFLOW = "context_overflow"
    TOO_LONG = "too_long"  # a length filter left it out
    EXCLUDED = "excluded"
    FAILED = "error"
    UNGRADED = "ungraded"
    INVALIDATED = "invalidated"
    NOT_OWN = "not_own"  # the reply came from Inspect's cache or from another model
    NOT_RUN = "not_run"


DID_NOT_FIT = (Status.OVERFLOW, Status.TOO_LONG)
LACKING = (Status.FAILED, Status.UNGRADED, Status.INVALIDATED, Status.NOT_OWN, Status.NOT_RUN)


class Texts(NamedTuple):
    """A row's texts. A set may be made of private documents, so these are read only when the user asks."""

    question: str
    prefix: str
    answer: str
    reply: str | None = None
    """As it was graded. None if the row has no score."""
    explanation: str | None = None


@dataclass(kw_only=True, slots=True)
class RowFacts:
    """The fields of a `Result` that are also columns of the per-row table, under the same names."""

    asked_needle: NeedleNumber | None = None
    returned_needle: NeedleNumber | None = None
    depth: Annotated[float, Field(ge=0, le=1)] | None = None
    transcript: str | None = None
    gold: str | None = None
    """A short hash of the right answer, to tell two copies of a set apart."""
    needle_visible: bool | None = None
    prompt_cut: bool | None = None
    stray_opening: bool | None = None
    used_tools: bool = False
    batched: bool = False
    seconds: float | None = None
    seconds_with_waits: float = 0
    server: str | None = None
    window: int | None = None

    @property
    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RowFacts.__annotations__}


@dataclass(slots=True)
class Result(RowFacts):
    """What one run has for one epoch of one row."""

    row: str
    epoch: int
    status: Status
    scores: dict[str, float] = field(default_factory=dict)
    """By metric, for a scored row."""
    score_name: str = ""
    """The name of the score that counts, among those of its sample."""
    has_scorer_error: bool = False
    """A scorer of the user's raised an error on its reply, or was stopped."""
    diagnosis: Outcome | None = None
    texts: Texts | None = None
    kind: str | None = None
    """The kind of writing that was asked for, such as `poem`. In a custom set it may be private."""
    prompt_tokens: int = 0
    answer_tokens: int = 0
    """Both are our own counts, and not the server's."""
    attempts: list[Usage] = field(default_factory=list)
    """Every request that may have been billed, to any model."""
    is_top_up: bool = False
    answerer: Answerer | None = None
    """None if its log didn't record that."""
    log: str = ""
    request: str = ""
    """Inspect's id of the sample, which every copy of it keeps."""
    started: str = ""
    edited: str = ""
    """When it was last graded or edited. Read only where two copies disagree."""

    @property
    def key(self) -> Key:
        return self.row, self.epoch

    @property
    def bin(self) -> Bin:
        return bin_of_id(self.row)

    @property
    def is_done(self) -> bool:
        """Whether it needn't be sent again. Grading a reply costs nothing."""
        return self.status not in LACKING or self.status is Status.UNGRADED

    @property
    def grade(self) -> object:
        """It is the same for the copies of a sample, unless one was regraded or edited."""
        return self.key, self.request, self.outcome, *self.scores.values()

    @property
    def counted_attempts(self) -> list[Usage]:
        return [usage for usage in self.attempts if usage.is_counted]

    @property
    def usage(self) -> list[Usage]:
        """What its answers used, as far as the server said."""
        return [usage for usage in self.counted_attempts if usage.is_answer]

    @property
    def length(self) -> int:
        return self.prompt_tokens + self.answer_tokens

    @property
    def outcome(self) -> str:
        """The diagnosis of a scored reply, or else the status."""
        return (self.diagnosis or self.status).value


class Measurement(NamedTuple):
    """Scores are comparable only if all of this is the same."""

    dataset: str
    protocol: str
    needles: int
    revision: str
    task_version: str

    @property
    def lab_protocol(self) -> LabProtocol:
        return PROTOCOLS[self.protocol.removesuffix(" (modified)")]

    @property
    def is_deepminds(self) -> bool:
        return self.lab_protocol.task == DEEPMIND_TASK


@dataclass(frozen=True)
class Settings:
    """Two runs measure the same thing only if all of this is the same."""

    measurement: Measurement
    model: str
    label: str | None = None
    address: str | None = None
    generation: dict[str, Any] = field(default_factory=dict)
    """The generation settings, the solver and the models in its roles."""
    model_args: dict[str, Any] = field(default_factory=dict)
    """Only those that may change the model's answers."""

    @property
    def is_imported(self) -> bool:
        return provider_of(self.model) == IMPORTED_PROVIDER

    @property
    def has_joined_turns(self) -> bool:
        """Whether the model read the two opening user messages as one, by a setting or because its API joins them."""
        if self.measurement.lab_protocol.task != OPENAI_TASK:
            return False
        return bool(self.generation.get("merge_user_turns")) or provider_of(self.model) in JOINED_BY_API

    def is_model_of(self, usage: Usage) -> bool:
        return clean_text(usage.model) == self.model

    def cleaned(self) -> "Settings":
        """Without keys and full paths. Every run's settings are cleaned, so that no report or table can leak one."""
        return replace(
            self,
            model=clean_text(self.model),
            label=self.label and clean_text(self.label),
            address=self.address and clean_address(self.address),
            generation=clean_settings(self.generation),
            model_args=clean_settings(self.model_args),
        )


class TopUp(NamedTuple):
    """The comparison that bought some of a run's rows."""

    pool: dict[str, int]
    """How many rows of each bin it could draw on."""
    against: str | None
    """A task id of its other side, if that is known and there was only one."""
    created: str = ""


class LoggedMean(NamedTuple):
    """The `mean` that Inspect shows for a log."""

    value: float
    reducer: str | None


@dataclass(frozen=True, eq=False)
class Log:
    location: str
    task_id: str
    """A retry keeps the task id of the log that it resumes."""
    eval_id: str
    is_retry: bool
    """It was written in a retry's folder, wherever it is now."""
    created: str
    """For a log that others were merged into, when the latest of them was created."""
    versions: list[str]
    """Those of this package that wrote it, as far as they were recorded."""
    is_open: bool
    """Its run is still going, or was killed."""
    record: RunRecord
    typed_data: str
    """The task's `data` option."""
    logged_settings: Settings
    """They are not cleaned, and are only for sending more rows."""
    selections: list[Selection]
    to_send: set[Key]
    """The rows and epochs that it set out to run."""
    unanswered: set[Key]
    """Selected for an import, with no reply in its file."""
    continues: list[str]
    """The task ids of its run's other logs, if `mrcr resume` wrote it."""
    run_asked: set[Key]
    """For a resume, all the rows that its run had asked for by then, if it lists them."""
    top_up: TopUp | None
    results: list[Result]
    was_refused: bool
    """A resume that met another model before any score, and so adds nothing to its run but its bill."""
    is_batched: bool
    was_stopped: bool
    """By Ctrl-C, a signal or a kill."""
    joined: JoinRecord | None
    replaced: list[Result]
    """Requests whose samples a resume has replaced. They count only for the cost."""
    logged_mean: LoggedMean | None
    error: str | None
    is_of_our_task: bool

    @cached_property
    def settings(self) -> Settings:
        return self.logged_settings.cleaned()

    @cached_property
    def age(self) -> tuple[str, int, str, str]:
        """Sorts logs from oldest to newest. A log's own time is in whole seconds, so its content breaks ties."""
        first_start = min((result.started for result in self.results), default="")
        return self.created, len(self.continues), first_start, self.task_id

    @property
    def finished(self) -> set[Key]:
        """The rows and epochs that need neither a request nor a grade."""
        return {result.key for result in self.results if result.status not in LACKING}

    @property
    def is_resume(self) -> bool:
        """Whether it has only the rows that a resume added, and not the whole run."""
        return bool(self.continues) and not self.joined

    @property
    def merged_into(self) -> str | None:
        """If it is one of Inspect's shards, where the merged log goes."""
        return merged_log_of(self.location)

    @property
    def was_killed(self) -> bool:
        return self.is_open or bool(self.joined and self.joined.was_killed)

    @property
    def shows_address(self) -> bool:
        """Whether it would have the server's address. One from the environment is logged only as a row ends."""
        ended = (result.answerer is not None or result.status is not Status.FAILED for result in self.results)
        return bool(self.settings.address) or any(ended)

    @property
    def is_of_users_task(self) -> bool:
        """It ran `mrcr_samples` in a task of their own."""
        return self.record.task_version is not None


@dataclass(frozen=True)
class SavedTable:
    """The per-row table that holds a run."""

    path: Path
    line: str
    """The name that the run has there."""
    has_settings: bool
    """Whether it has a readable column `settings`."""
    rows_in_line: int = 0
    """How many rows it says that it has, over all the needle counts of that name."""
    has_unknown_rows: bool = False
    """It was saved without some of its run's logs."""

    def is_at(self, typed: str) -> bool:
        return typed == self.path.name or Path(typed) == self.path


class Skipped(NamedTuple):
    """A file that was passed over."""

    location: str
    reason: str
    may_hold_results: bool = True
    is_damaged: bool = False
    other_task: str | None = None
    """The name of its task, if that is not MRCR."""
    task_id: str | None = None
    """Given if any other log of this run would make up for it."""

    def __str__(self) -> str:
        return f"Skipped {self.location}: {self.reason}"


def skipped_lines(skipped: list[Skipped]) -> list[str]:
    """A sweep's folder may hold the logs of many other tasks, so they share one line."""
    lines = [str(each) for each in skipped if not each.other_task]
    if tasks := sorted({each.other_task for each in skipped if each.other_task}):
        lines.append(f"Skipped the logs of other tasks: {', '.join(tasks)}.")
    return lines
