"""Rounds in which the contenders' processes take turns every few requests.

A machine's speed drifts over seconds. Turns share that drift out evenly, where whole runs do not.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from inferpool.bench._suite import kernel
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.job import Job
from inferpool.bench._suite.resident import Resident
from inferpool.bench._suite.results import Entry, Run
from inferpool.bench._suite.storage import decode

# In a shorter turn, the caches that the others have emptied would weigh too much.
_SHORTEST_TURN_SECONDS = 0.1
# Where the requests have not been timed yet.
_MOST_TURNS = 25


def split_into_turns(request_seconds: Sequence[float], at_once: int) -> list[tuple[int, int]]:
    """Ranges of requests. Clients that run at once get two requests each, so that they overlap."""
    fewest = 2 * at_once if at_once > 1 else 1
    turns, first, seconds = [], 0, 0.0
    for end, each in enumerate(request_seconds, start=1):
        seconds += each
        is_full = seconds >= _SHORTEST_TURN_SECONDS and end - first >= fewest
        if end == len(request_seconds) or (is_full and len(request_seconds) - end >= fewest):
            turns.append((first, end))
            first, seconds = end, 0.0
    return turns


class Race:
    """The contenders of one scenario. One that fails is noted in its entry, and drops out."""

    def __init__(self, scratch: Path, timeout: float | None) -> None:
        self._scratch, self._timeout = scratch, timeout
        self._runners: list[tuple[Entry, Resident]] = []
        self._turns: list[tuple[int, int]] = []
        self._at_once = 1
        self._chance = random.Random(0)

    def load(self, jobs: Sequence[tuple[Entry, Job]]) -> None:
        """Start fresh processes, several at once, in place of those that there are."""
        self.close()
        for entry, _ in jobs:
            log = self._scratch / f"{entry.name}.log"
            self._runners.append((entry, Resident(entry.environment, log, self._timeout)))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as loaders:
            loads = [
                (entry, process, loaders.submit(process.ask, "load", asdict(job)))
                for (entry, process), (_, job) in zip(self._runners, jobs, strict=True)
            ]
        for entry, process, load in loads:
            with self._noting_failure(entry, process):
                count, self._at_once = load.result()
                even_shares = [_SHORTEST_TURN_SECONDS * _MOST_TURNS / count] * count
                self._turns = split_into_turns(even_shares, self._at_once)

    def warm_up(self) -> None:
        """Serve all requests once, untimed."""
        self._ask_each("start")
        self._ask_each("serve")
        for _, run in self._ask_each("finish", 0)[:1]:
            self._turns = split_into_turns(run["request_seconds"], self._at_once)

    def run_round(self, round_: int, idle_seconds: float) -> None:
        self._ask_each("start")
        for turn in self._turns:
            self._ask_each("serve", *turn)
        for entry, run in self._ask_each("finish", round_):
            entry.runs.append(decode(Run, run))
        if idle_seconds and self._runners:
            self._idle(idle_seconds)

    def close(self) -> None:
        while self._runners:
            self._runners.pop()[1].close()

    def _idle(self, seconds: float) -> None:
        for _, process in self._runners:
            process.resume()
        time.sleep(seconds)
        for entry, process in self._runners:
            process.pause()
            entry.runs[-1].idle_bytes = kernel.resident_and_peak_bytes(process.pid)[0]
        for entry, answer in self._ask_each("time_first_request"):
            entry.runs[-1].after_idle_seconds = answer

    def _ask_each(self, order: str, *arguments: int) -> list[tuple[Entry, Any]]:
        answers = []
        for entry, process in self._chance.sample(self._runners, len(self._runners)):
            with self._noting_failure(entry, process):
                answers.append((entry, process.ask(order, *arguments)))
        return answers

    @contextmanager
    def _noting_failure(self, entry: Entry, process: Resident) -> Iterator[None]:
        try:
            yield
        except BenchError as error:
            entry.failure = str(error)
            self._runners.remove((entry, process))
            process.close()
