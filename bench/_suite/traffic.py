"""Sending a workload's requests, with the clock and the fault counter running only for them."""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import numpy

from inferpool.bench._suite import kernel
from inferpool.bench._suite.scenario import Workload

_DIGEST_STEP = 1 << 14


class Served(NamedTuple):
    seconds: float
    digest: int


def digest(outputs: Any, checksum: int = 0) -> int:
    """A CRC of every byte, shape and dtype. No array is copied whole, or the peak would rise."""
    if isinstance(outputs, Mapping):
        outputs = list(outputs.items())
    if isinstance(outputs, list | tuple):
        for output in outputs:
            checksum = digest(output, checksum)
        return checksum
    if not isinstance(outputs, numpy.ndarray):
        return zlib.crc32(repr(outputs).encode(), checksum)
    checksum = zlib.crc32(f"{outputs.dtype}{outputs.shape}".encode(), checksum)
    if outputs.dtype.hasobject:
        return digest(outputs.tolist(), checksum)
    if outputs.flags.c_contiguous:
        return zlib.crc32(outputs.reshape(-1).view(numpy.uint8).data, checksum)
    for start in range(0, outputs.size, _DIGEST_STEP):
        checksum = zlib.crc32(outputs.flat[start : start + _DIGEST_STEP].tobytes(), checksum)
    return checksum


class Meter:
    """Adds up the time and the page faults during which at least one request is being served."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.faults = 0
        self._serving = 0
        self._lock = threading.Lock()

    @contextmanager
    def serving(self) -> Iterator[None]:
        with self._lock:
            if not self._serving:
                self.faults -= kernel.page_faults()
                self.seconds -= time.perf_counter()
            self._serving += 1
        try:
            yield
        finally:
            with self._lock:
                self._serving -= 1
                if not self._serving:
                    self.seconds += time.perf_counter()
                    self.faults += kernel.page_faults()


class Clients:
    """The serving threads. Like a server's, they stay alive and keep their caches."""

    def __init__(self, workload: Workload) -> None:
        self.meter = Meter()
        self._workload = workload
        if workload.concurrent:
            self._executors = cycle([ThreadPoolExecutor(workload.threads)])
        else:
            self._executors = cycle([ThreadPoolExecutor(1) for _ in range(workload.threads)])

    def _serve(self, request: Any) -> Served:
        made = self._workload.make_input(request)
        with self.meter.serving():
            started = time.perf_counter()
            outputs = self._workload.serve(made)
            seconds = time.perf_counter() - started
        checksum = digest(outputs)
        # Freeing the outputs is the allocator's work too.
        with self.meter.serving():
            del outputs
        return Served(seconds, checksum)

    def send(self, requests: Sequence[Any]) -> list[Served]:
        if self._workload.threads == 1:
            return [self._serve(request) for request in requests]
        if self._workload.concurrent:
            return list(next(self._executors).map(self._serve, requests))
        return [next(self._executors).submit(self._serve, each).result() for each in requests]
