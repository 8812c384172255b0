"""What the kernel has been told about a range of this process's memory."""

import re
from pathlib import Path

import pytest

needs_huge_pages = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists()
    or "[madvise]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text(),
    reason="huge pages do not depend on advice here",
)


def wants_huge_pages(address):
    mappings = re.findall(
        r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$",
        Path("/proc/self/smaps").read_text(),
        re.MULTILINE | re.DOTALL,
    )
    (flags,) = (flags for start, end, flags in mappings if int(start, 16) <= address < int(end, 16))
    return "hg" in flags.split()
