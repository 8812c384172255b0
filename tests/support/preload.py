"""The malloc library, preloaded by hand."""

import re

from inferpool.integrations._preload import library_path

LIBRARY = str(library_path())
PRELOADED = {"LD_PRELOAD": LIBRARY}


def allocations_in(log):
    """What the processes that ran with INFERPOOL_VERBOSE took from their pools."""
    return sum(map(int, re.findall(r"inferpool: peak .* (\d+) allocations", log)))
