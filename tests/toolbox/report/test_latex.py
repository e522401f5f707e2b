"""One table for a set's needle counts."""

import re
from pathlib import Path
from xml.etree import ElementTree

from support.running import mrcr_command
from support.scripted_logs import write_log
from support.scripted_runs import BINS, OVERFLOW

from inspect_mrcr import write_report

EFFORTS = ["low", "medium", "high"]


def write_study():
    """The order of the efforts differs with each needle count, and one has not been run with 2 needles."""
    for place, needles in enumerate((2, 4, 8)):
        for rank, effort in enumerate(EFFORTS[place:] + EFFORTS[:place]):
            if (needles, effort) != (2, "high"):
                rows = {bin: [1 - rank / 4] * 2 for bin in BINS[:2]}
                own_set = {"dataset": "custom", "revision": f"file{needles}", "needles": needles}
                write_log(rows, "lab/gpt", config={"reasoning_effort": effort}, found={"outcome": "other"}, **own_set)


def test_a_sets_needle_counts_share_one_table():
    write_study()
    text = write_report("logs", format="latex")
    assert text.count(r"\begin{tabular}") == 1
    assert r"\label{tab:mrcr}" in text
    assert "The model is gpt throughout." in text
    assert "with 2, 4 and 8 needles on 2026-01-01" in text
    rows = re.findall(r"(?m)^(\w+) effort & (.*) \\\\", text)
    assert [effort for effort, _ in rows] == EFFORTS[:2] + EFFORTS + EFFORTS
    assert rows[1][1] == "75.0 & 75.0 & 75.0 & [30.1, 95.4]"


def test_two_sets_with_one_needle_count_have_a_table_and_a_label_each():
    for revision in ("one", "other"):
        write_log({"4k-8k": [1]}, dataset="custom", revision=revision)
    assert re.findall(r"\\label\{(.*?)\}", write_report("logs", format="latex")) == ["tab:mrcr", "tab:mrcr-2"]


def test_the_table_has_bold_values_marks_and_the_methods():
    for needles in (2, 8):
        write_log({"4k-8k": [1, 0], "8k-16k": [1, 1]}, f"lab/{'x' * 30}", label="Ours", needles=needles)
        write_log({"4k-8k": [1, 1], "8k-16k": [0, OVERFLOW]}, "lab/theirs", needles=needles)
        write_log({"4k-8k": [0, 0], "8k-16k": [OVERFLOW] * 2}, "lab/small", needles=needles)
    text = write_report("logs", format="latex")
    assert r"Ours & 50.0 & \textbf{100.0} & \textbf{75.0} & [" in text
    assert r"theirs & \textbf{100.0} & 0.0\rlap{$^\dagger$}" in text
    assert r"small & 0.0 & $\times$ & $\times$ & --" in text
    caption = re.search(r"\\caption.*", text)[0]
    assert f"Ours is {'x' * 30}." in caption
    assert r"$^\dagger$Some rows are missing." in caption
    assert "scoring 2 to 4 rows per model and needle count in the bins 4k-16k" in caption
    assert re.search(r"temperature 0.0, using inspect-mrcr \d", caption)


def test_a_table_that_is_too_wide_for_a_column_takes_both():
    narrow = write_log({bin: [1] for bin in BINS}, "lab/gpt-5.4")
    wide = write_log({bin: [1] for bin in BINS}, "lab/Qwen3-235B-A22B-Instruct-2507")
    assert r"\begin{table}" in write_report(narrow, format="latex")
    assert r"\begin{table*}" in write_report(wide, format="latex")


def test_names_stay_text():
    write_log({"4k-8k": [1, 0]}, r"[a_b]&\input{x}%")
    write_log({"4k-8k": [1, 0]}, "lab/dagger-7b")
    text = write_report("logs", format="latex")
    assert r"{[}a\_b{]}\&\textbackslash{}input\{x\}\% & \textbf{50.0}" in text
    assert text.count("dagger") == 1


def points_of(path):
    """Each line's colours and shapes in a chart."""
    marks = {}
    for element in ElementTree.parse(path).iter():
        if element.get("aria-roledescription") == "point":
            name = re.search(r"line: ([^;]*)", element.get("aria-label"))[1]
            marks.setdefault(name, set()).add((element.get("fill"), re.sub(r"[\d.,-]", "", element.get("d"))))
    return marks


def test_the_overview_has_a_panel_for_each_count_and_a_line_keeps_its_mark_everywhere():
    write_study()
    result = mrcr_command("report", "logs", "--figures", "charts")
    assert "The overview of the custom set is charts/overview.pdf." in result.stderr
    words = [element.text for element in ElementTree.parse("charts/overview.svg").iter() if element.text]
    assert [text for text in words if "needles" in text] == ["2 needles", "4 needles", "8 needles"]
    overview = points_of("charts/overview.svg")
    assert len({mark for marks in overview.values() for mark in marks}) == len(overview) == 3
    charts = list(Path("charts").glob("*score-by-*.svg"))
    assert len(charts) == 6
    for chart in charts:
        assert points_of(chart).items() <= overview.items()


def test_control_characters_are_spelt_out_in_every_file():
    for step in (1, 2):
        write_log({"4k-8k": [1, 0]}, label=f"a\x1b[31m\x00\x0b\ufffe-{step}")
    texts = [write_report("logs", figures="charts", html="report.html", format="csv"), write_report("logs", rows=True)]
    texts += [path.read_text("utf-8") for path in Path("charts").glob("*.svg")]
    texts.append(Path("report.html").read_text("utf-8").partition("<body>")[2])
    for text in texts:
        assert r"a\x1b[31m\x00\x0b\ufffe-1" in text
        assert text.replace("\n", "").isprintable()
