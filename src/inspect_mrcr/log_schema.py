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
from inspect_mrcr.rules.outcomes import Outcome, is_the_right_needle
from inspect_mrcr.rules.usage import Usage

PACKAGE = "inspect-mrcr"
# Raise this when scores stop being comparable with earlier ones.
TASK_VERSION = 1

RECORD_KEY = "mrcr"
RESUME_KEY = "mrcr_resume"
# The version of the format of both records.
FORMAT = 1
# The provider of the model of a log that `mrcr grade` wrote.
IMPORTED_PROVIDER = "imported"
# Inspect's name for the model of a command that has no `--model`.
NO_MODEL = "none/none"
SCORER, OUTCOME_SCORER = "mrcr_scorer", "mrcr_outcome"
# The reason that a reply is unscored, if it came from Inspect's cache or from another model than the run's.
NOT_OWN = "not_own"

# Keys of a sample's metadata. The first is there until the row's conversation has been loaded.
QUESTION_ONLY_KEY = "mrcr_question_only"
# The second is there while one of our tasks runs the row. The scorer may then raise an error, so that a row with no
# answer is sent again. In a regrade, an error would stop all the other rows.
RETRY_KEY = "mrcr_may_retry"
# The third says that a cap which nobody chose cut the reply. A regrade could not tell that without the model.
UNCHOSEN_CAP_KEY = "mrcr_unchosen_cap"

# Keys of a model output's metadata: how the request ended, and whether Ollama has dropped part of the prompt.
ENDING_KEY = "mrcr_ending"
MAYBE_CUT_KEY = "mrcr_maybe_cut"
# The window that the server said it had.
WINDOW_KEY = "mrcr_window"
# The cap on the output that we sent, if the user set none.
DEFAULT_CAP_KEY = "mrcr_default_cap"
# If another model than the run's answered, a sentence that names both.
OTHER_MODEL_KEY = "mrcr_other_model"

Fact = TypeVar("Fact")


def fact_in(metadata: dict[str, Any] | None, name: str, kind: type[Fact]) -> Fact | None:
    """The value, if it is of this type. A sample that a user built may lack our key, or use it for something else."""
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
    """How many rows the set has in each bin."""
    too_long: list[str]
    """The ids of the rows that a length filter left out."""
    label: str | None
    merge_user_turns: bool
    near_identical_needles: bool = False
    out_of_range: dict[str, int] = {}
    """Where `bins` covers only part of a bin, the lengths of the rows that it leaves out, by id."""
    package_version: str | None = None
    task_version: int | None = None
    """Only in samples from `mrcr_samples`, since the version in their log is that of the user's `Task`."""


class ReplacedSample(_Logged):
    """What a sample cost. It is kept when a resume sends the row again, and the new sample takes its place."""

    id: str
    epoch: int
    uuid: str
    started_at: str
    total_time: float
    prompt_tokens: int
    attempt_usage: list[Usage]
    top_up: bool


class JoinRecord(_Logged):
    """A retry's log takes the place of the run's earlier ones. This keeps what they had, and it would lose."""

    task_id: str | None = None
    """That of the run's log. It shows if `inspect log export-config` has copied this record to a new run."""
    last_created: str
    """When the latest retry was created."""
    package_versions: list[str]
    last_status: Literal["started", "success", "cancelled", "error"]
    """How that log ended. The header's own status says only whether rows are missing."""
    was_killed: bool
    replaced: list[ReplacedSample]
    task_args: dict[str, Any]
    model_args: dict[str, Any]
    limits: dict[str, Any]
    """These three are the latest resume's. The header keeps the first ones, since `eval-set` knows a log by them."""


class ResumeRecord(_Logged):
    """`metadata["mrcr_resume"]` of imported replies, and of a run that was resumed or topped up."""

    format: int
    continues: list[str]
    """The task ids of the run's earlier logs, or of its other logs if they were joined."""
    epochs: dict[str, list[int]]
    """The epochs that it set out to run, by row."""
    unanswered: dict[str, list[int]] = {}
    """The epochs of an import's selection to which its file had no reply."""
    selections: list[dict[str, Any]] = []
    """The options that choose the whole run's rows. Different bins may have different ones."""
    top_up_pool: dict[str, int] = {}
    """How many rows of each bin `mrcr compare --top-up` could draw on, if it wrote the log."""
    top_up_against: str | None = None
    """The first task id of that comparison's other side, unless it was a saved table."""
    top_up_created: str | None = None
    """When that top-up began, if not at the log's own time."""
    asked: dict[str, list[int]] = {}
    """The epochs that the whole run has asked for, by row."""
    expects: list[Answerer] = []
    """Who answered the earlier logs, in a log that has only the rows that a resume added."""
    joins_turns: bool | None = None
    """Whether the earlier logs' rows had their opening user messages joined. None if no row was answered."""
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


class SampleMetadata(_Logged):
    needles: int
    bin: str
    index: int
    prompt_tokens: int
    answer_tokens: int
    random_string_to_prepend: str
    date_added: str | None
    asked_needle: int | None
    """Which of the needles the question asks for, from 1."""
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
    """How many rows the run selected in each bin."""
    rows_represented: dict[str, float] | None = None
    """The sum of those rows' weights, by bin."""
    rows_drawn: int | None = None
    """How many rows of its bin were selected, or were left out only by a length filter."""
    shard: str | None = None
    """Its task id, if `--limit` or `--sample-id` chose its run's rows. The counts above are then that shard's alone."""
    selection_id: str | None = None
    """From `mrcr_samples`: a hash of the record, which summaries may drop for its size."""
    address: str | None = None
    """The server's address, where it came from the environment, since Inspect doesn't log that."""
    server: str | None = None
    """A `ServerKind`, if the server said what it is."""
    window: int | None = None
    """In tokens, as the server said."""
    joined_turns: bool | None = None
    """Whether the two opening user messages were sent as one."""
    answered_by: str | None = None
    upstream_host: str | None = None
    loaded_model: str | None = None
    """With the two above, the fields of an `Answerer`."""
    attempt_usage: list[Usage] | None = None
    """Every request that the row sent, to any model."""
    top_up: bool = False
    """In a joined log: `mrcr compare --top-up` bought it."""
    batched: bool | None = None
    """In a joined log: whether it went in a batch, where the header says otherwise."""
    batch_requests: list[str] | str | None = None
    """The ids of the batches' requests whose results it was given. A summary has a notice in place of many."""
    imported_usage: ModelUsage | None = None
    imported_seconds: float | None = None
    """This and the usage are what the imported file gave."""

    @property
    def answerer(self) -> Answerer | None:
        """None if it wasn't recorded, as in a task of the user's own."""
        if "answered_by" not in self.model_fields_set:
            return None
        return Answerer(self.answered_by, self.upstream_host, self.loaded_model)


class ScoreMetadata(_Logged):
    """What is known of a reply beside its score. An overflow has only its outcome, and a failed row has none."""

    exact_match: bool | None
    lenient: float | None
    outcome: Outcome
    returned_needle: int | None
    prompt_cut: bool | None
    needle_visible: bool | None = None
    strict: float | None = None
    """Only for DeepMind's grade: the score if the reply has to start with the prefix."""
    answer_in_reasoning: bool | None = None
    """For an empty reply: whether the prefix is in the model's reasoning."""
    stray_opening: bool | None = None
    """For a missing prefix: whitespace or reasoning comes first, and not the model's own words."""
    used_tools: bool = False
    """The model was given tools, whether or not it called them."""
    cut_in_reasoning: bool = False
    """The output cap was reached before the answer began."""

    @classmethod
    def of(cls, outcome: Outcome) -> "ScoreMetadata":
        """With the keys that every score has, left blank."""
        return cls(
            outcome=outcome, exact_match=None, lenient=None, returned_needle=None, prompt_cut=None, needle_visible=None
        )


# The title of each metric, by the name that `--metric` takes.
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
    """A scored row's score by each of `METRICS`."""
    is_right = found.outcome is Outcome.RIGHT_NEEDLE or is_the_right_needle(asked_needle, found.returned_needle)
    return {
        "official": float(ratio),
        "lenient": float(ratio) if found.lenient is None else found.lenient,
        "exact": float(bool(found.exact_match)),
        "right-needle": float(is_right),
        "strict": float(ratio) if found.strict is None else found.strict,
    }
