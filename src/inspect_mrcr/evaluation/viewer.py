"""How `inspect view` lists the samples."""

from inspect_ai.viewer import ScoreColorScale, TaskSamplesColumn, TaskSamplesView, ViewerConfig

from inspect_mrcr.data.record import SCORER


def viewer_config() -> ViewerConfig:
    samples = TaskSamplesView(
        name="MRCR",
        columns=[
            TaskSamplesColumn(id="sampleStatus"),
            TaskSamplesColumn(id="sampleId"),
            TaskSamplesColumn(id="input"),
            TaskSamplesColumn.score("mrcr_outcome", "bin"),
            TaskSamplesColumn.score(SCORER),
            TaskSamplesColumn.score("mrcr_outcome", "outcome"),
            TaskSamplesColumn(id="target", visible=False),
            TaskSamplesColumn(id="answer", visible=False),
        ],
        multiline=False,
        score_labels={SCORER: "score"},
        score_color_scales={SCORER: ScoreColorScale(palette="good-high", min=0, max=1)},
    )
    # Plain text: rendered as Markdown, a miscopy would look like its original.
    return ViewerConfig(trust_content=False, task_samples_view=samples)
