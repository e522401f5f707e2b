"""The manual's examples run, its sample outputs are fresh, and its links lead somewhere."""

import re
import textwrap

import pytest
from manual import BLOCK, PAGES, VARYING, with_fresh_output
from support.imports import PACKAGE
from support.running import ROOT

import inspect_mrcr

WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]


def steady(text):
    return VARYING.sub("", text).split()


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_print_what_the_page_shows(page):
    assert steady(with_fresh_output(page)) == steady(page.read_text("utf-8")), "Run `python tests/manual.py`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    broken = []
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (heading and heading not in anchors(target)):
            broken.append(f"{path}#{heading}")
    assert broken == []


def test_the_python_page_lists_every_export():
    table = (ROOT / "docs" / "reference" / "python.md").read_text("utf-8").partition("## Exports")[2]
    first_cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", table))
    assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(inspect_mrcr.__all__)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_shows_the_task_as_it_is():
    [shown] = re.findall(r"(?ms)^```py\n(.*?)^    \.\.\.$", (ROOT / "README.md").read_text("utf-8"))
    assert textwrap.indent(shown, "    ") in (PACKAGE / "tasks.py").read_text("utf-8")


def test_the_architecture_page_names_only_files_that_exist():
    page = (ROOT / "docs/reference/architecture.md").read_text("utf-8")
    files = [path.as_posix() for path in (*PACKAGE.rglob("*.py"), *(ROOT / "tests").rglob("*.py"), ROOT / "mrcr.py")]
    named = re.findall(r"[\w/]+\.py", page)
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
