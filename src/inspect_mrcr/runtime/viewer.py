"""How Inspect names the task, and how `inspect view` lists its samples."""

from inspect_ai.viewer import ScoreColorScale, TaskSamplesColumn, TaskSamplesSort, TaskSamplesView, ViewerConfig

from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.log_schema import SCORER
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, DEMO_DATASET


def display_name(rows: SelectedRows) -> str | None:
    """Only a published set goes by the task's bare name."""
    dataset = rows.store.provenance.dataset
    return f"mrcr ({dataset} set, {rows.needles} needles)" if dataset in (DEMO_DATASET, CUSTOM_DATASET) else None


def viewer_config() -> ViewerConfig:
    zero_to_one = ScoreColorScale(palette="good-high", min=0, max=1)
    samples = TaskSamplesView(
        name="MRCR",
        columns=[
            TaskSamplesColumn(id="sampleStatus"),
            TaskSamplesColumn(id="sampleId"),
            TaskSamplesColumn.score("mrcr_outcome", "bin"),
            TaskSamplesColumn.score("mrcr_outcome", "length"),  # bins' labels don't sort by length
            TaskSamplesColumn.score("mrcr_outcome", "score"),
            TaskSamplesColumn.score("mrcr_outcome", "outcome"),
            TaskSamplesColumn(id="input"),
            TaskSamplesColumn(id="answer"),
            TaskSamplesColumn(id="tokens"),
            TaskSamplesColumn(id="duration"),
            TaskSamplesColumn.score(SCORER),  # last, since it shows every digit and a score's column can't be hidden
            TaskSamplesColumn(id="target", visible=False),
        ],
        multiline=False,
        sort=[TaskSamplesSort.score("mrcr_outcome", "length")],
        # A column's width follows its label's length, so the spaces make room for the values and the sorting arrow.
        score_labels={"bin": "length bin", "length": "length     ", "outcome": "outcome      ", SCORER: "full score"},
        score_color_scales={"score": zero_to_one, SCORER: zero_to_one},
    )
    # Plain text: rendered as Markdown, a miscopy would look like its original.
    return ViewerConfig(trust_content=False, task_samples_view=samples)
