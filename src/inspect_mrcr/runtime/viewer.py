"""How `inspect view` lists the samples."""

from inspect_ai.viewer import ScoreColorScale, TaskSamplesColumn, TaskSamplesSort, TaskSamplesView, ViewerConfig

from inspect_mrcr.log_schema import SCORER


def viewer_config() -> ViewerConfig:
    samples = TaskSamplesView(
        name="MRCR",
        columns=[
            TaskSamplesColumn(id="sampleStatus"),
            TaskSamplesColumn(id="sampleId"),
            TaskSamplesColumn(id="input"),
            TaskSamplesColumn.score("mrcr_outcome", "bin"),
            TaskSamplesColumn.score("mrcr_outcome", "length"),  # bins' labels don't sort by length
            TaskSamplesColumn.score(SCORER),
            TaskSamplesColumn.score("mrcr_outcome", "outcome"),
            TaskSamplesColumn(id="target", visible=False),
            TaskSamplesColumn(id="answer", visible=False),
        ],
        multiline=False,
        sort=[TaskSamplesSort.score("mrcr_outcome", "length")],
        # A column is as wide as its label, so short ones would cut the values.
        score_labels={
            "bin": "bin of lengths",
            "length": "prompt length",
            SCORER: "official score",
            "outcome": "outcome of the reply",
        },
        score_color_scales={SCORER: ScoreColorScale(palette="good-high", min=0, max=1)},
    )
    # Plain text: rendered as Markdown, a miscopy would look like its original.
    return ViewerConfig(trust_content=False, task_samples_view=samples)
