"""The page."""

import io
from pathlib import Path

import pypdf
from playwright.sync_api import expect, sync_playwright
from support.running import chromium_path
from support.scripted_logs import write_log
from support.scripted_runs import BINS, OVERFLOW

from inspect_mrcr import write_report

HOSTILE = "</script><img/src=x/onerror=alert(1)>'\"/"


def test_the_page_works_offline_and_shows_names_as_text():
    """With over ten lines, the first sheet has the curves of only the best."""
    browser_path = chromium_path()
    write_log({bin: [1, 0.25] for bin in BINS[:2]} | {"16k-32k": [1, OVERFLOW]}, HOSTILE)
    for number in range(12):
        write_log({bin: [0.5, number / 20] for bin in BINS[: 2 + number % 3]}, f"lab/model-{number}")
    write_log({"4k-8k": [OVERFLOW]}, needles=2)
    write_report("logs", html="report.html")

    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page(offline=True)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("report.html").resolve().as_uri())
        expect(page.locator(".chart svg")).to_have_count(6, timeout=60_000)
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
