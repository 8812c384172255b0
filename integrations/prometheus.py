"""The default pool's statistics for `prometheus_client`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from inferpool._ffi import ffi, lib
from inferpool._native import check_status, text_of
from inferpool._pool import default_pool
from inferpool._stats import Stats, stats_from_snapshot
from inferpool.integrations._runtimes import RUNTIMES

try:
    from prometheus_client import registry
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.multiprocess import MultiProcessCollector
except ImportError as error:
    raise ImportError("inferpool: metrics need `pip install prometheus-client`") from error

__all__ = ["Collector"]

_GAUGES = {
    "live_bytes": "Bytes in live blocks, as requested.",
    "capacity_bytes": "Bytes in live blocks, as handed out.",
    "resident_bytes": "Capacity plus cache, up to the limit.",
    "overdrawn_bytes": "Bytes held past the limit, for callers that cannot be refused.",
    "spilled_bytes": "Bytes in blocks that did not fit, and are on disk.",
    "cached_bytes": "Unused memory kept warm.",
    "peak_live_bytes": "Most live bytes since the start or the last reset.",
    "peak_resident_bytes": "Most resident bytes since the start or the last reset.",
    "limit_bytes": "The pool's limit, or the container's; absent if there is none.",
    "requests_running": "Requests under way, while there is a limit.",
    "requests_waiting": "Requests that wait for memory.",
    "shared_limit_bytes": "The limit on all the group's pools together; absent if there is none.",
    "group_processes": "Processes that share this one's ledger, itself included.",
    "group_resident_bytes": "Resident bytes of all the group's pools.",
    "group_cached_bytes": "Bytes that the group's pools hold under no live block.",
    "group_overdrawn_bytes": "Bytes that the group's pools hold past a limit.",
}
_COUNTERS = {
    "allocations": "Blocks handed out.",
    "frees": "Blocks returned.",
    "moved_bytes": "Memory moved instead of faulted in.",
    "released_bytes": "Memory given back to the kernel.",
    "refusals": "Allocations and requests refused at the limit.",
    "waited_seconds": "Time that requests have waited for memory.",
    "reruns": "Requests run again after a refusal.",
    "busy_refusals": "Requests that failed, and may fit later.",
    "too_large_refusals": "Requests that failed, and do not fit even alone.",
    "splits": "Calls that were served in pieces.",
}
# A process's start time is known only roughly.
_START_TIME_SLACK_SECONDS = 2


class _Report(NamedTuple):
    stats: Stats
    hooked: list[str]


def _own_report() -> _Report:
    pool, hooked = default_pool(), ffi.new("char[256]")
    lib.inferpool_private_get_hooked(pool._handle, hooked, len(hooked))
    return _Report(pool.stats(), text_of(hooked).split())


def _is_from_live_process(file: Path, pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        started = process.create_time() - _START_TIME_SLACK_SECONDS
        return process.status() != psutil.STATUS_ZOMBIE and started <= file.stat().st_mtime
    except psutil.NoSuchProcess:
        return False


def _published(folder: Path) -> Iterator[tuple[int, _Report]]:
    for file in folder.glob("inferpool_*.stats"):
        try:
            pid = int(file.stem.removeprefix("inferpool_"))
            if not _is_from_live_process(file, pid):
                file.unlink()
                continue
            raw = file.read_bytes()
        except (OSError, ValueError, psutil.Error):
            continue  # not ours, or another worker has just removed it
        if len(raw) == ffi.sizeof("inferpool_private_publication"):
            found = ffi.from_buffer("inferpool_private_publication[]", raw)[0]
            yield pid, _Report(stats_from_snapshot(found.snapshot), text_of(found.hooked).split())


class Collector(registry.Collector):
    """Register one with a `prometheus_client` registry. It opens no port.

    With PROMETHEUS_MULTIPROC_DIR set, every process that has made a Collector, or was forked
    from one that has, is reported under a `pid` label, whichever of them is scraped. Any registry
    that has a MultiProcessCollector then reports them too.
    """

    def __init__(self) -> None:
        variables = os.environ
        folder = variables.get(
            "PROMETHEUS_MULTIPROC_DIR", variables.get("prometheus_multiproc_dir")
        )
        self._folder = Path(folder).absolute() if folder else None
        if self._folder:
            handle = default_pool()._handle
            check_status(lib.inferpool_private_publish_to(handle, bytes(self._folder)))
            _automatic.source = self

    def describe(self) -> Iterator[Metric]:
        """The metrics' names, by which a registry serves a scrape that is filtered by `name[]`."""
        return _metrics([], [])

    def collect(self) -> Iterator[Metric]:
        own = _own_report()
        if self._folder is None:
            return _metrics([], [([], own)])
        by_pid = dict(_published(self._folder)) | {os.getpid(): own}
        return _metrics(["pid"], [([str(pid)], by_pid[pid]) for pid in sorted(by_pid)])


class _AutomaticCollector(registry.Collector):
    """Stands beside each MultiProcessCollector, and reports nothing until there is a Collector."""

    source: Collector | None = None

    def describe(self) -> Iterator[Metric]:
        return _metrics([], [])

    def collect(self) -> Iterator[Metric]:
        return self.source.collect() if self.source else iter(())


_automatic = _AutomaticCollector()
_register = registry.CollectorRegistry.register


# docs/deployment.md promises that the standard multiprocess set-up works unchanged. Its registry is
# new for each scrape, and often made inside a library. Files in prometheus_client's own format
# would reach it without a patch, but would show a killed worker's memory for ever.
@wraps(_register)
def _register_with_pools(self: registry.CollectorRegistry, collector: Any) -> None:
    if isinstance(collector, Collector):
        with suppress(KeyError):
            self.unregister(_automatic)
    _register(self, collector)
    if isinstance(collector, MultiProcessCollector):
        with suppress(ValueError):  # the registry has a Collector already
            _register(self, _automatic)


registry.CollectorRegistry.register = _register_with_pools  # type: ignore[method-assign]


def _metrics(labels: list[str], processes: list[tuple[list[str], _Report]]) -> Iterator[Metric]:
    for fields, family in ((_GAUGES, GaugeMetricFamily), (_COUNTERS, CounterMetricFamily)):
        for field, meaning in fields.items():
            metric = family(f"inferpool_{field}", meaning, labels=labels)
            for label_values, report in processes:
                if (value := getattr(report.stats, field)) is not None:
                    metric.add_metric(label_values, value)
            yield metric
    labels = [*labels, "runtime"]
    live = GaugeMetricFamily(
        "inferpool_runtime_live_bytes", "Live bytes by their holder.", labels=labels
    )
    hooked = GaugeMetricFamily(
        "inferpool_runtime_hooked", "1 if the runtime allocates from the pool.", labels=labels
    )
    for label_values, report in processes:
        for runtime, size in report.stats.by_runtime.items():
            live.add_metric([*label_values, runtime], size)
        for runtime in sorted({*RUNTIMES, *report.hooked}):
            hooked.add_metric([*label_values, runtime], runtime in report.hooked)
    yield live
    yield hooked
