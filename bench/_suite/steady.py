"""Rounds in which the contenders' processes take turns every few requests.

A machine's speed drifts over seconds. Turns share that drift out evenly, where whole runs do not.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from inferpool.bench._suite import kernel
from inferpool.bench._suite.child import Child
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.results import Entry

# In a shorter turn, the CPU caches that the other processes have emptied would weigh too much.
_SHORTEST_TURN_SECONDS = 0.1
# Until the requests have been timed, they are split evenly into this many turns.
_MOST_TURNS = 25


def split_into_turns(request_seconds: Sequence[float], at_once: int) -> list[tuple[int, int]]:
    """Each turn's range of requests. Concurrent clients get two each, so that they overlap."""
    fewest = 2 * at_once if at_once > 1 else 1
    turns, first, seconds = [], 0, 0.0
    for end, each in enumerate(request_seconds, start=1):
        seconds += each
        is_full = seconds >= _SHORTEST_TURN_SECONDS and end - first >= fewest
        if end == len(request_seconds) or (is_full and len(request_seconds) - end >= fewest):
            turns.append((first, end))
            first, seconds = end, 0.0
    return turns


class TimeSlicer:
    """One process for each contender. One that fails is noted in its entry, and drops out.

    Each is paused between its turns, so that its thread pools cannot spin on the others' cores.
    """

    def __init__(self, start: Callable[[Entry], Child]) -> None:
        self._start = start
        self._running: list[tuple[Entry, Child]] = []
        self._turns: list[tuple[int, int]] = []
        self._at_once = 1
        self._chance = random.Random(0)

    def load(self, entries: Sequence[Entry]) -> None:
        """Replace the processes with fresh ones, loading as many at once as there are cores."""
        self.close()
        cores = len(os.sched_getaffinity(0))
        for first in range(0, len(entries), cores):
            batch = [(entry, self._start(entry)) for entry in entries[first : first + cores]]
            self._running += batch
            for _, (count, at_once) in self._call_each("traffic_size", only=batch):
                even_shares = [_SHORTEST_TURN_SECONDS * _MOST_TURNS / count] * count
                self._turns, self._at_once = split_into_turns(even_shares, at_once), at_once

    def warm_up(self) -> None:
        """Serve all requests once, to warm the processes and to size the turns."""
        for _, run in self._call_each("run_round", 0, 0)[:1]:
            self._turns = split_into_turns(run.request_seconds, self._at_once)

    def run_round(self, round_: int, idle_seconds: float) -> None:
        self._call_each("start")
        for turn in self._turns:
            self._call_each("serve", *turn)
        for entry, run in self._call_each("finish", round_):
            entry.runs.append(run)
        if idle_seconds and self._running:
            self._idle(idle_seconds)

    def close(self) -> None:
        while self._running:
            self._running.pop()[1].close()

    def _idle(self, seconds: float) -> None:
        for _, child in self._running:
            child.resume()
        time.sleep(seconds)
        for entry, child in self._running:
            child.pause()
            entry.runs[-1].idle_bytes = kernel.resident_and_peak_bytes(child.process.pid)[0]
        for entry, answer in self._call_each("time_first_request"):
            entry.runs[-1].after_idle_seconds = answer

    def _call_each(
        self, method: str, *arguments: int, only: Sequence[tuple[Entry, Child]] = ()
    ) -> list[tuple[Entry, Any]]:
        """One at a time, in random order."""
        results, called = [], only or self._running
        for entry, child in self._chance.sample(called, len(called)):
            child.restart_timeout()
            child.resume()
            try:
                results.append((entry, child.call(method, *arguments)))
                child.pause()
            except BenchError as error:
                entry.failure = str(error)
                self._running.remove((entry, child))
                child.kill()
                child.close()
        return results
