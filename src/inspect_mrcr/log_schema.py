"""What a log holds: the run's record, a sample's metadata and a score's metadata.

Users keep logs, so a field may be added here, with a default, but never renamed, removed or given a new meaning.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, Literal, TypeVar

from inspect_ai.model import ModelUsage
from pydantic import BaseModel, ConfigDict

from inspect_mrcr._util.errors import check_format
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.outcomes import Assessment, Outcome, is_the_right_needle
from inspect_mrcr.rules.usage import Usage

PACKAGE = "inspect-mrcr"
# Raise this when scores stop being comparable with earlier ones.
TASK_VERSION = 1

RECORD_KEY = "mrcr"
RESUME_KEY = "mrcr_resume"
# Both of those records have this format.
FORMAT = 1
# Up to release 0.4, a log had the folders that a relative path in it may be relative to.
FOLDERS_KEY = "mrcr_folders"
# The provider of the model of a log that `mrcr grade` wrote.
IMPORTED_PROVIDER = "imported"
# Inspect's name for the model of a command that has no `--model`.
NO_MODEL = "none/none"
SCORER, OUTCOME_SCORER = "mrcr_scorer", "mrcr_outcome"
# This is why a reply from Inspect's cache, or from another model than the run's, is unscored.
NOT_OWN = "not_own"

# A sample's metadata has this until its conversation is loaded.
QUESTION_ONLY_KEY = "mrcr_question_only"
# It has this while it runs in one of our tasks, where only an error gets a row with no answer sent again.
# In a regrade, an error would stop all the other rows.
RETRY_KEY = "mrcr_may_retry"
# Up to release 0.3, a sample had `rows_selected` under this key of its store.
OLD_SELECTED_KEY = "mrcr:selected"

# A model output's metadata has how the request ended, and whether the server may have dropped part of the prompt.
ENDING_KEY = "mrcr_ending"
MAYBE_CUT_KEY = "mrcr_maybe_cut"
# It also has what this server would usually count for such a prompt, and the `Cut` that its count shows.
USUAL_COUNT_KEY = "mrcr:usual_count"
CUT_KEY = "mrcr_cut"
# If the user set no cap on the output and one was sent, this has it.
DEFAULT_CAP_KEY = "mrcr_default_cap"
# If another model than the run's gave it, this names both.
OTHER_MODEL_KEY = "mrcr_other_model"

Fact = TypeVar("Fact")


def fact_in(metadata: dict[str, Any] | None, name: str, kind: type[Fact]) -> Fact | None:
    """A sample that a user built may lack any of our keys, or have one for something else."""
    value = (metadata or {}).get(name)
    return value if isinstance(value, kind) else None


class _Logged(BaseModel):
    model_config = ConfigDict(defer_build=True)

    def logged(self) -> dict[str, Any]:
        """As JSON, with the fields that were given."""
        return self.model_dump(mode="json", exclude_unset=True)


class RunRecord(_Logged):
    """`metadata["mrcr"]` of a log, or of each sample from `mrcr_samples`."""

    format: int
    dataset: str
    revision: str
    commit: str | None
    sha256: str
    files: dict[str, str]
    """Each file's hash, by its name."""
    recipe: dict[str, Any] | None
    """How `mrcr generate` made the set, if it did."""
    needles: int
    protocol: str
    selection: dict[str, Any]
    source_rows: dict[str, int]
    """By bin."""
    too_long: list[str]
    """The ids of the rows that a length filter left out."""
    label: str | None
    merge_user_turns: bool
    near_identical_needles: bool = False
    out_of_range: dict[str, int] = {}
    """The lengths of the other rows of a bin that `bins` covers only in part, by id."""
    package_version: str | None = None
    task_version: int | None = None
    """Only on samples, whose `Task` has a version of its own."""


class ReplacedSample(_Logged):
    """What a sample cost, once another has taken its place in the log."""

    id: str
    epoch: int
    uuid: str
    started_at: str
    total_time: float
    prompt_tokens: int
    attempt_usage: list[Usage]
    top_up: bool


class JoinRecord(_Logged):
    """What a run's one log keeps of the logs that were joined in it."""

    task_id: str | None = None
    """That log's own, since `inspect log export-config` hands a log's metadata on to a new run."""
    last_created: str
    """When the latest of them was."""
    package_versions: list[str]
    last_status: Literal["started", "success", "cancelled", "error"]
    """How the latest ended. The header's status says only whether rows are lacking."""
    was_killed: bool
    replaced: list[ReplacedSample]
    task_args: dict[str, Any]
    model_args: dict[str, Any]
    limits: dict[str, Any]
    """These three are the latest resume's. The header keeps the first ones, since `eval-set` knows a log by them."""


class ResumeRecord(_Logged):
    """`metadata["mrcr_resume"]` of imported replies, of a resume, and of the log that a resume was joined to."""

    format: int
    continues: list[str]
    """The task ids of the run's earlier logs, or of its other logs if they were joined."""
    epochs: dict[str, list[int]]
    """The epochs that it set out to run, by row."""
    unanswered: dict[str, list[int]] = {}
    """The epochs of an import's selection to which its file had no reply."""
    selections: list[dict[str, Any]] = []
    """How the whole run's rows are chosen, since each bin may have a selection of its own."""
    top_up_pool: dict[str, int] = {}
    """How many rows of each bin `mrcr compare --top-up` could draw on, if it wrote the log."""
    top_up_against: str | None = None
    """The first task id of that comparison's other side, unless it was a saved table."""
    top_up_created: str | None = None
    """When that was, if not at the log's own time."""
    asked: dict[str, list[int]] = {}
    """The epochs that the whole run has asked for, by row."""
    expects: list[Answerer] = []
    """Who answered the earlier logs. It is empty under `--force`, when any model's replies count."""
    joined: JoinRecord | None = None


def resume_record_in(metadata: dict[str, Any] | None, task_id: str) -> ResumeRecord | None:
    """None for an ordinary log, even one that repeats a resumed run and so has a copy of its record."""
    if not (logged := (metadata or {}).get(RESUME_KEY)):
        return None
    check_format(logged.get("format"), FORMAT, "it")
    record = ResumeRecord(**logged)
    is_a_copy = record.joined and record.joined.task_id not in (None, task_id)
    return None if is_a_copy else record


def by_row(keys: Iterable[tuple[str, int]]) -> dict[str, list[int]]:
    """Rows and epochs, in the form that a `ResumeRecord` has them."""
    return {row: [epoch for _, epoch in group] for row, group in groupby(sorted(keys), lambda key: key[0])}


class Attempts(_Logged):
    """A row's attempts in brief. Up to release 0.3, a sample had only this."""

    answered: int = 0
    broken_off: int = 0
    broken_off_usage: ModelUsage | None = None
    unknown: int = 0
    """Perhaps billed, but no usage came back."""
    cache_lasts_an_hour: bool = False

    @classmethod
    def of(cls, attempts: list[Usage]) -> "Attempts":
        brief = cls(cache_lasts_an_hour=any(usage.cache_lasts_an_hour for usage in attempts))
        for usage in attempts:
            if usage.is_answer:
                brief.answered += 1
            elif usage.is_counted:
                brief.broken_off += 1
                brief.broken_off_usage = as_inspects_usage(usage) + (brief.broken_off_usage or ModelUsage())
            elif not usage.was_turned_away:
                brief.unknown += 1
        return brief


def as_inspects_usage(usage: Usage) -> ModelUsage:
    return ModelUsage(
        input_tokens=usage.fresh,
        input_tokens_cache_read=usage.cache_read,
        input_tokens_cache_write=usage.cache_write,
        output_tokens=usage.output,
        reasoning_tokens=usage.reasoning,
        total_tokens=usage.prompt + usage.output,
        total_cost=usage.logged_cost,
    )


class SampleMetadata(_Logged):
    needles: int
    bin: str
    index: int
    prompt_tokens: int
    answer_tokens: int
    random_string_to_prepend: str
    date_added: str | None
    asked_needle: int | None
    """From 1."""
    depth: float | None
    """The share of the conversation's text before that needle."""
    grade: str
    data: str
    """The start of the data's hash."""
    transcript: str | None = None
    """Shared by rows that ask different questions of one conversation."""
    weight: float = 1
    """How many of the set's rows it stands for, in a sample of a bin."""
    rows_selected: dict[str, int] | None = None
    """The run's, by bin."""
    rows_represented: dict[str, float] | None = None
    """The sum of those rows' weights, by bin."""
    selection_id: str | None = None
    """From `mrcr_samples`: a hash of the record, which summaries may drop for its size."""
    address: str | None = None
    """The server's address, where it came from the environment, since Inspect doesn't log that."""
    server: str | None = None
    window: int | None = None
    """In tokens, as the server said."""
    answered_by: str | None = None
    upstream_host: str | None = None
    loaded_model: str | None = None
    """With the two above, the fields of an `Answerer`."""
    attempt_usage: list[Usage] | None = None
    """Every request that the row sent, to any model."""
    attempts: Attempts | None = None
    """Left out for a row that took one plain request."""
    top_up: bool = False
    """In a joined log: `mrcr compare --top-up` bought it."""
    batched: bool | None = None
    """In a joined log: whether it went in a batch, where the header says otherwise."""
    batch_requests: list[str] | str | None = None
    """The ids of the batches' requests whose results it was given. A summary has a notice in place of many."""
    imported_usage: ModelUsage | None = None
    imported_seconds: float | None = None
    """With the usage, as the imported file gave it."""

    @property
    def answerer(self) -> Answerer | None:
        """None if it wasn't recorded, as up to release 0.3 and in a user's own task."""
        if "answered_by" not in self.model_fields_set:
            return None
        return Answerer(self.answered_by, self.upstream_host, self.loaded_model)


class ScoreMetadata(_Logged):
    """An overflow has only its outcome, and a failed row has none of this."""

    exact_match: bool | None
    lenient: float | None
    outcome: Outcome
    returned_needle: int | None
    prompt_cut: bool | None
    needle_visible: bool | None = None
    strict: float | None = None
    """Where the grade has a strict reading."""
    answer_in_reasoning: bool | None = None
    """For an empty reply."""
    stray_opening: bool | None = None
    """For a missing prefix: whitespace or reasoning comes first, and not the model's own words."""
    used_tools: bool = False
    """The model was given some."""
    cut_in_reasoning: bool = False
    """The output cap was reached before the answer began."""

    @classmethod
    def of(cls, result: Assessment) -> "ScoreMetadata":
        found = cls(
            exact_match=result.exact_match,
            lenient=result.lenient,
            outcome=result.outcome,
            returned_needle=result.returned_needle,
            prompt_cut=None,
            needle_visible=None,
        )
        if result.strict is not None:
            found.strict = result.strict
        if result.outcome is Outcome.MISSING_PREFIX:
            found.stray_opening = result.has_stray_opening
        return found

    @classmethod
    def of_only(cls, outcome: Outcome) -> "ScoreMetadata":
        blanks: dict[str, Any] = dict.fromkeys(
            ("exact_match", "lenient", "returned_needle", "prompt_cut", "needle_visible")
        )
        return cls(outcome=outcome, **blanks)

    @property
    def is_from_first_release(self) -> bool:
        """That release took a reply that the server broke off for an answer."""
        return "needle_visible" not in self.model_fields_set


# Each one's title, by the name that `--metric` takes.
METRICS = {
    "official": "Official score",
    "lenient": "Lenient score",
    "exact": "Exact-match rate",
    "right-needle": "Right-needle share",
    "strict": "Strict score",
}
# A row scores 1 or 0 by these, so a wrong needle earns nothing.
RIGHT_OR_WRONG = ("exact", "right-needle")
# The fields of `ScoreMetadata` whose means are in Inspect's panel.
PANEL_MEANS = ("exact_match", "lenient", "strict", "needle_visible")


def scores_by_metric(ratio: float, found: ScoreMetadata, asked_needle: int | None) -> dict[str, float]:
    """Of a scored row."""
    is_right = found.outcome is Outcome.RIGHT_NEEDLE or is_the_right_needle(asked_needle, found.returned_needle)
    return {
        "official": float(ratio),
        "lenient": float(ratio) if found.lenient is None else found.lenient,
        "exact": float(bool(found.exact_match)),
        "right-needle": float(is_right),
        "strict": float(ratio) if found.strict is None else found.strict,
    }
