"""What `inspect view` shows of each row, from a second scorer that grades nothing and counts what became of it."""

from collections import defaultdict

from inspect_ai.log import transcript
from inspect_ai.scorer import Metric, SampleScore, Score, Scorer, Target, Value, metric, scorer
from inspect_ai.solver import TaskState
from inspect_ai.viewer import ScoreColorScale, TaskSamplesColumn, TaskSamplesSort, TaskSamplesView, ViewerConfig

from inspect_mrcr.earlier_releases import upgrade_state
from inspect_mrcr.log_schema import NOT_OWN, OUTCOME_SCORER, SCORER, fact_in
from inspect_mrcr.metrics import NOTHING, count_rows, rows_by_bin, selected_rows, weights_of
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.scorer import score_sample

_UNSCORED = (Outcome.CONTEXT_OVERFLOW, NOT_OWN)


def outcome_metrics() -> list[Metric]:
    """The metrics of `mrcr_outcome`."""
    return [coverage(), outcome_shares()]


def _outcome(score: SampleScore) -> str:
    return str(score.score.as_dict()["outcome"])


@metric(scores="unreduced")
def coverage() -> Metric:
    """Rows scored and selected, and how many went unscored in each bin that lost any."""

    def compute(scores: list[SampleScore]) -> Value:
        scored = [score for score in scores if _outcome(score) not in _UNSCORED]
        selected = selected_rows(scores) | rows_by_bin(scores)
        lost = selected - rows_by_bin(scored)
        return {
            "rows_scored": count_rows(scored),
            "rows_selected": max(selected.total(), count_rows(scores)),
            **{f"unscored_{bin.label}": lost[bin] for bin in sorted(lost)},
        }

    return compute


@metric(scores="unreduced")
def outcome_shares() -> Metric:
    """The share of replies with each outcome that occurred, and with a cut prompt."""

    def compute(scores: list[SampleScore]) -> Value:
        weights: dict[str, float] = defaultdict(float)
        by_row = weights_of(scores)
        for score in scores:
            weights[_outcome(score)] += by_row[score.sample_id]
            if (score.score.metadata or {}).get("prompt_cut"):
                weights["prompt_cut"] += by_row[score.sample_id]
        total = sum(by_row[score.sample_id] for score in scores)
        names = [str(name) for name in (*Outcome, NOT_OWN, "prompt_cut") if name in weights]
        return {name: weights[name] / total for name in names} or NOTHING

    return compute


@scorer(metrics=outcome_metrics())
def mrcr_outcome() -> Scorer:
    """The viewer's columns, and the outcomes of the rows that Inspect hides from `mrcr_scorer`'s metrics."""

    async def score(state: TaskState, target: Target) -> Score | None:
        upgrade_state(state, transcript().events)
        official = (state.scores or {}).get(SCORER) or await score_sample(state, target)
        found = official.metadata or {}
        if not found and official.reason != NOT_OWN:
            return None
        columns = {
            "bin": fact_in(state.metadata, "bin", str),
            "length": fact_in(state.metadata, "prompt_tokens", int),
            "score": None if official.reason else round(official.as_float(), 3),  # the viewer shows every digit
            "outcome": found.get("outcome", NOT_OWN),
        }
        shown = {name: value for name, value in columns.items() if value is not None}
        return Score(value=shown, metadata={"prompt_cut": found.get("prompt_cut")})

    return score


def viewer_config() -> ViewerConfig:
    zero_to_one = ScoreColorScale(palette="good-high", min=0, max=1)
    samples = TaskSamplesView(
        name="MRCR",
        columns=[
            TaskSamplesColumn(id="sampleStatus"),
            TaskSamplesColumn(id="sampleId"),
            TaskSamplesColumn.score(OUTCOME_SCORER, "bin"),
            TaskSamplesColumn.score(OUTCOME_SCORER, "length"),  # bins' labels don't sort by length
            TaskSamplesColumn.score(OUTCOME_SCORER, "score"),
            TaskSamplesColumn.score(OUTCOME_SCORER, "outcome"),
            TaskSamplesColumn(id="input"),
            TaskSamplesColumn(id="answer"),
            TaskSamplesColumn(id="tokens"),
            TaskSamplesColumn(id="duration"),
            TaskSamplesColumn.score(SCORER),  # last, since it shows every digit and a score's column can't be hidden
            TaskSamplesColumn(id="target", visible=False),
        ],
        multiline=False,
        sort=[TaskSamplesSort.score(OUTCOME_SCORER, "length")],
        # A column's width follows its label's length, so the spaces make room for the values and the sorting arrow.
        score_labels={"bin": "length bin", "length": "length     ", "outcome": "outcome      ", SCORER: "full score"},
        score_color_scales={"score": zero_to_one, SCORER: zero_to_one},
    )
    # Plain text: rendered as Markdown, a miscopy would look like its original.
    return ViewerConfig(trust_content=False, task_samples_view=samples)
