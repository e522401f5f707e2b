"""Which charts there are, and their files."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.running import mrcr_command
from support.scripted_logs import write_log
from support.scripted_runs import BINS, findings, make_run, study

import inspect_mrcr.toolbox.report
from inspect_mrcr.toolbox.report.charts import chart_specs
from inspect_mrcr.toolbox.report.drawing import marks_of
from inspect_mrcr.toolbox.report.score_charts import curve_remarks

ALWAYS = {"score-by-length", "outcomes", "asked-and-returned", "score-by-depth"}


def charts_of(*runs, **options):
    whole = study(*runs, **options)
    return set(chart_specs(whole.findings[0], marks_of(whole)))


def test_a_chart_appears_when_it_has_something_to_show():
    assert charts_of(make_run({"4k-8k": [None]})) == set()
    models = [make_run({"4k-8k": [1, 0.25]}, name) for name in ("lab/one", "lab/two")]
    assert charts_of(*models, baseline="one", prices={"": (2, 8)}) == ALWAYS | {"differences", "score-against-cost"}
    nights = [make_run({"4k-8k": [1, 0]}, when=f"2026-12-0{day}T03:00") for day in (1, 2, 3)]
    assert charts_of(*nights) == ALWAYS | {"over-time"}


def test_checkpoints_have_a_curve_for_each_length():
    whole = study(*(make_run({"4k-8k": [1], "8k-16k": [step / 4]}, label=f"step-{step}") for step in (4, 1, 2)))
    chart = chart_specs(whole.findings[0], marks_of(whole))["over-time"]
    [points] = chart["datasets"].values()
    assert [(p["step"], p["score"]) for p in points if p["bin"] == "8k-16k"] == [(1, 0.25), (2, 0.5), (4, 1)]
    curve = chart["vconcat"][0]["layer"][1]["encoding"]
    assert curve["color"]["field"] == "bin"
    assert curve["x"]["title"] == "Training step (step-N)"


@pytest.mark.parametrize(
    ("rows", "dataset", "explained"),
    [([1, 0], "custom", ["Bars"]), ([1, None], "custom", ["Bars", "Hollow"]), ([1, 0], "openai/mrcr", ["Bars", "The"])],
)
def test_a_curve_explains_just_the_marks_that_it_has(rows, dataset, explained):
    remarks = curve_remarks([findings(make_run({"4k-8k": rows}, dataset=dataset))])
    assert [remark.split()[0] for remark in remarks] == explained


def test_figures_are_written_as_svg_png_and_pdf():
    write_log({bin: [1, 0.25] for bin in BINS}, "<b>&")
    assert mrcr_command("report", "logs", "--figures", "charts").exit_code == 0
    drawings = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext()) for path in Path("charts").glob("*.svg")
    }
    assert len(drawings) == 5
    assert "1-openai-mrcr-revision-fixed-8-needles-protocol-openai-score-by-length" in drawings
    assert all("<b>&" in text and "8 needles" in text for text in drawings.values())
    assert all(Path(f"charts/{stem}.png").read_bytes().startswith(b"\x89PNG") for stem in drawings)
    assert all(Path(f"charts/{stem}.pdf").read_bytes().startswith(b"%PDF") for stem in drawings)
    assert "picked at random (0.15)" in next(text for stem, text in drawings.items() if stem.endswith("length"))


def test_without_the_extra_there_is_a_one_line_hint(monkeypatch):
    write_log({"4k-8k": [1]})
    monkeypatch.setitem(sys.modules, "altair", None)
    monkeypatch.delitem(sys.modules, "inspect_mrcr.toolbox.report.charts", raising=False)
    monkeypatch.delattr(inspect_mrcr.toolbox.report, "charts", raising=False)
    [hint] = mrcr_command("report", "logs", "--html", "report.html").stderr.splitlines()
    assert "pip install altair jinja2 vl-convert-python" in hint
    assert mrcr_command("report", "logs").exit_code == 0
