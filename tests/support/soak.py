"""Four clients send mixed requests to the embedding service, 1% of them too large for its limit.

Usage: python -m support.soak REQUESTS. Prints the figures as JSON, and fails on a broken promise.
"""

import json
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import MIB
from support.service import TOO_LARGE, serving
from support.waiting import wait_until

SHARED_LIMIT = "256MiB"


def make_batches():
    generator = random.Random(0)
    words = ["pool", "frame", "page", "tensor", "limit", "cache", "idle", "request"]
    shapes = [(generator.randint(1, 4), 2 ** generator.randint(2, 6)) for _ in range(60)]
    shapes += [(8, 128), (4, 300)]
    return [
        [" ".join(generator.choices(words, k=length)) for _ in range(batch)]
        for batch, length in shapes
    ]


def is_releasing(pid):
    """The pool has a thread only while it has something to give back."""
    try:
        names = [file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/comm")]
    except OSError:
        return True
    return "inferpool\n" in names


def settled_memory(service):
    wait_until(lambda: not any(map(is_releasing, service.workers())))
    return sum(worker.memory_info().rss for worker in service.workers().values())


def soak(requests):
    batches = make_batches()
    with serving() as unhooked:
        expected = [unhooked.embed(batch) for batch in batches]

    with serving(workers=2, shared_limit=SHARED_LIMIT, split="off") as service:

        def send(number):
            oversized, choice = number % 100 == 50, random.Random(number).randrange(len(batches))
            status, answer = service.embed(TOO_LARGE if oversized else batches[choice])
            if oversized:
                return "oversized_refused" if status == 413 else "wrong"
            return "right" if (status, answer) == expected[choice] else "wrong"

        workers, first = service.workers(), min(1000, requests // 2)
        with ThreadPoolExecutor(4) as clients:
            outcomes = Counter(clients.map(send, range(first)))
            early = settled_memory(service)
            outcomes += Counter(clients.map(send, range(first, requests)))
        late = settled_memory(service)
        died = len(workers.keys() - service.workers().keys())
    memory = {"early_mib": early / MIB, "late_mib": late / MIB, "growth": late / early - 1}
    return {"requests": requests, **outcomes, "workers_died": died, **memory}


def main(requests):
    figures = soak(requests)
    print(json.dumps(figures, indent=2))
    assert "wrong" not in figures
    assert figures["oversized_refused"] == requests // 100
    assert figures["workers_died"] == 0
    assert figures["growth"] <= 0.02


if __name__ == "__main__":
    main(int(sys.argv[1]))
