"""The page."""

import io
from pathlib import Path

import pypdf
from playwright.sync_api import expect, sync_playwright
from support.rows import make_row, row_of, task_of
from support.running import chromium_path, run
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
        expect(page.locator(".chart svg")).to_have_count(5, timeout=60_000)
        sheets = pypdf.PdfReader(io.BytesIO(page.pdf(format="Letter"))).pages
        assert len(sheets) == 2  # one for each needle count
        assert "Rows were too long" in sheets[1].extract_text()
        expect(page.locator("h1").last).to_contain_text("2026-01-01")
        expect(page.locator("td", has_text="too long").first).to_be_visible()
        page.get_by_text("More charts").last.click()

        outcomes = page.locator("[data-chart=outcomes]")
        outcomes.locator("path[aria-label*='onerror'][aria-label*='context overflow']").hover()
        expect(page.locator("#vg-tooltip-element")).to_contain_text(HOSTILE)
        page.get_by_role("checkbox", name=HOSTILE).uncheck()
        expect(outcomes).not_to_contain_text("onerror", timeout=60_000)
        expect(outcomes).to_contain_text("model-0", timeout=60_000)
        assert page.locator("img").count() == 0
    assert problems == []
    assert requests == [address]


def test_the_ten_worst_replies_are_text_with_their_differences_marked(server):
    browser_path = chromium_path()
    replies = {0: lambda r: HOSTILE, 1: lambda r: r.answer, 2: lambda r: r.prefix + "loop " * 3000}
    server.script = lambda request: replies.get(row_of(request), lambda r: f"{r.answer} <b>More</b>")(request)
    run(task_of(12), **server.model())
    write_report("logs", html="report.html", replies=True)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page(
            offline=True, java_script_enabled=False
        )
        page.goto(Path("report.html").resolve().as_uri())
        rows = page.locator(".worst .row")
        assert rows.count() == 10
        expect(rows.first).to_contain_text("Prepend h000000000 to the 1st")
        expect(rows.first).to_contain_text("not with the prefix")
        assert rows.first.locator(".reply").text_content() == HOSTILE
        assert rows.first.locator(".right").text_content() == make_row(0)["answer"]
        expect(rows.nth(1).locator(".reply")).to_contain_text("[and 9,010 more characters]")
        [added] = rows.last.locator(".reply mark").all_text_contents()
        assert added.split()[1:] == ["<b>More</b>"]
        assert page.locator("img, .text b").count() == 0
