"""The requests of `service`, which are the same in every run."""

from __future__ import annotations

import random
from typing import NamedTuple

from inferpool.bench._suite.scenario import mostly_small


class Request(NamedTuple):
    batch: int
    length: int
    is_oversized: bool = False


LARGEST_ORDINARY = Request(1, 512)
_DOCUMENTS_IN_HUNDRED = 9


def _hundred(generator: random.Random) -> list[Request]:
    requests = [Request(generator.randint(32, 64), generator.randint(384, 512), is_oversized=True)]
    for _ in range(_DOCUMENTS_IN_HUNDRED):
        requests.append(Request(1, mostly_small(generator, 256, LARGEST_ORDINARY.length)))
    while len(requests) < 100:
        requests.append(Request(1, mostly_small(generator, 8, 48)))
    generator.shuffle(requests)
    return requests


def mixed_requests(count: int) -> list[Request]:
    """Every hundred has 90 queries, 9 documents and one batch that is far too large."""
    generator = random.Random(0)
    return [request for _ in range(0, count, 100) for request in _hundred(generator)][:count]
