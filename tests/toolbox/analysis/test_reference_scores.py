"""What a score is set beside."""

import pytest
from support.scripted_runs import findings, make_run

from inspect_mrcr.toolbox.analysis.reference_scores import Ceiling


def test_the_top_score_allows_for_the_unfair_official_rows_which_stay_in_the_score():
    found = findings(make_run({"4k-8k": [1] * 50}, first_row=440))
    assert found.ceiling == Ceiling(["8needle_4k-8k_469", "8needle_4k-8k_486"], pytest.approx(0.96))
    assert found.table.lines[0].whole.rows_scored == 50
    assert findings(make_run({"4k-8k": [1] * 50}, first_row=440, revision="original")).ceiling is None


@pytest.mark.parametrize(
    ("dataset", "metric", "chance"),
    [("openai/mrcr", "official", 0.15), ("custom", "official", None), ("custom", "right-needle", 1 / 8)],
)
def test_chance(dataset, metric, chance):
    assert findings(make_run({"4k-8k": [1]}, dataset=dataset), metric=metric).chance == chance


def test_published_figures_stand_only_beside_the_same_measurement():
    rows = {"128k-256k": [1]}
    found = {(row.dataset, row.revision, row.needles, row.figure) for row in findings(make_run(rows)).published}
    assert found == {("openai/mrcr", "fixed", 8, "128k-256k")}
    assert findings(make_run(rows), metric="exact").published == []
    for other in ({"needles": 4}, {"revision": "original"}, {"dataset": "custom"}):
        assert findings(make_run(rows, **other)).published == []
