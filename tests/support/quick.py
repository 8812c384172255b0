"""`pytest --quick` leaves out the tests that start a process, or were slow in their last run."""

import pytest

from support import children

_SLOW_SECONDS = 0.5
_CACHE_KEY = "inferpool/seconds"


class QuickRuns:
    """Notes how long each test takes in every run, so that no list needs to be kept by hand."""

    def __init__(self, config):
        self._config = config
        self._seconds = config.cache.get(_CACHE_KEY, {})

    def pytest_collection_modifyitems(self, items):
        if self._config.getoption("quick"):
            children.before_start = lambda: pytest.skip("starts a process")
            slow = {test for test, seconds in self._seconds.items() if seconds > _SLOW_SECONDS}
            self._config.hook.pytest_deselected(items=[i for i in items if i.nodeid in slow])
            items[:] = [item for item in items if item.nodeid not in slow]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and not report.skipped:
            # A test that failed stays in quick runs, however slow it is.
            self._seconds[report.nodeid] = report.duration if report.passed else 0

    def pytest_sessionfinish(self):
        if not hasattr(self._config, "workerinput"):  # xdist's controller gets every report
            self._config.cache.set(_CACHE_KEY, self._seconds)
