"""What can be checked of the manual without running it."""

import re

import pytest

from support import PROJECT
from support.manual import PAGES, README, blocks_of, prose_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{name}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    links = [f"({page.relative_to(PROJECT)})" for page in PAGES if page != README]
    assert not [link for link in links if link not in prose_of(README)]


@each_page
def test_a_block_that_is_not_run_says_why(page):
    for mark, language, source in blocks_of(page):
        if mark.startswith("run by "):
            assert (PROJECT / mark.removeprefix("run by ")).is_file(), mark
        elif not mark.startswith("not run: "):
            assert not mark
            assert language in ("python", "sh", "c", "text"), source


def test_nothing_says_to_install_the_package_by_name():
    """It is on no index, where that name could be a stranger's."""
    folders = ["allocator", "profiler", "integrations", "bench", "cli", "examples"]
    sources = [path for folder in folders for path in (PROJECT / folder).rglob("*.py")]
    by_name = re.compile(r"pip install[^\n`]* ['\"]?inferpool\b(?!-)|inferpool\[")
    assert not [path for path in PAGES + sources if by_name.search(path.read_text())]
