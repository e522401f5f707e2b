"""The page and the figures."""

import io
import sys
from pathlib import Path
from xml.etree import ElementTree

import pypdf
import pytest
from playwright.sync_api import expect, sync_playwright
from support.running import chromium_path, mrcr_command
from support.scripted_logs import BINS, OVERFLOW, write_log

import inspect_mrcr.toolbox.report
from inspect_mrcr import write_report

HOSTILE = "</script><img/src=x/onerror=alert(1)>'\"/"


@pytest.mark.parametrize("models", [2, 20])
def test_the_page_works_offline_and_shows_names_as_text(models):
    browser_path = chromium_path()
    write_log({bin: [1, 0.25] for bin in BINS[:2]} | {BINS[2]: [1, OVERFLOW]}, HOSTILE)
    for number in range(models - 1):
        write_log({bin: [0.5, number / 20] for bin in BINS[: 2 + number % 7]}, f"lab/model-{number}")
    write_log({BINS[0]: [OVERFLOW]}, needles=2)
    write_report("logs", html="report.html")

    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page(offline=True)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("report.html").resolve().as_uri())
        expect(page.locator(".chart svg")).to_have_count(5 if models == 2 else 6, timeout=60_000)
        sheets = pypdf.PdfReader(io.BytesIO(page.pdf(format="Letter"))).pages
        assert len(sheets) == 2  # one for each needle count
        assert "Rows were too long" in sheets[1].extract_text()
        expect(page.locator("h1").last).to_contain_text("2026-01-01")
        expect(page.locator("td", has_text="too long").first).to_be_visible()
        page.get_by_text("More charts").last.click()

        heat_map = page.locator("[data-chart=heat-map]")
        heat_map.locator("text", has_text="1.00†").hover()
        expect(page.locator("#vg-tooltip-element")).to_contain_text(HOSTILE)
        page.get_by_role("checkbox", name=HOSTILE).uncheck()
        expect(heat_map).not_to_contain_text("1.00†", timeout=60_000)
        expect(heat_map).to_contain_text("model-0", timeout=60_000)
        assert page.locator("img").count() == 0
    assert problems == []
    assert requests == [address]


def test_figures_are_written_as_svg_png_and_pdf():
    write_log({bin: [1, 0.25] for bin in BINS}, "<b>&")
    assert mrcr_command("report", "logs", "--figures", "charts").exit_code == 0
    drawings = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext()) for path in Path("charts").glob("*.svg")
    }
    assert len(drawings) == 6
    assert "1-openai-mrcr-revision-fixed-8-needles-protocol-openai-score-by-length" in drawings
    assert all("<b>&" in text and "8 needles" in text for text in drawings.values())
    assert all(Path(f"charts/{stem}.png").read_bytes().startswith(b"\x89PNG") for stem in drawings)
    assert all(Path(f"charts/{stem}.pdf").read_bytes().startswith(b"%PDF") for stem in drawings)
    assert "picked at random (0.15)" in next(text for stem, text in drawings.items() if stem.endswith("length"))


def test_without_the_extra_there_is_a_one_line_hint(monkeypatch):
    write_log({BINS[0]: [1]})
    monkeypatch.setitem(sys.modules, "altair", None)
    monkeypatch.delitem(sys.modules, "inspect_mrcr.toolbox.report.charts", raising=False)
    monkeypatch.delattr(inspect_mrcr.toolbox.report, "charts", raising=False)
    [hint] = mrcr_command("report", "logs", "--html", "report.html").stderr.splitlines()
    assert '".[report]"' in hint
    assert mrcr_command("report", "logs").exit_code == 0


def test_charts_of_differences_cost_and_checkpoints_appear_when_they_have_something_to_show():
    for step in (500, 1000, 2000):
        write_log({bin: [step / 2000, 0.25] for bin in BINS[:2]}, label=f"step-{step}")
    write_report("logs", figures="charts", baseline="500", prices={"": (2, 8)})
    titles = "".join(path.read_text("utf-8") for path in Path("charts").glob("*.svg"))
    assert all(title in titles for title in ("Difference from step-500", "against cost", "by checkpoint"))
