"""The README and the manual's pages, and the fenced blocks in them."""

import re
from typing import NamedTuple

from support import PROJECT

README = PROJECT / "README.md"
PAGES = [*sorted(PROJECT.glob("*.md")), *sorted((PROJECT / "docs").glob("*.md"))]
FENCED = re.compile(r"(?:^<!-- (.*?) -->\n)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


class Block(NamedTuple):
    mark: str
    language: str
    source: str


def blocks_of(page):
    return [Block(*parts) for parts in FENCED.findall(page.read_text())]


def prose_of(page):
    return FENCED.sub("", page.read_text())
