import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support.quick import QuickRuns

# A developer's own settings must not reach the pools under test.
for name in [name for name in os.environ if name.startswith("INFERPOOL_")]:
    del os.environ[name]

os.environ |= {
    "PYTHONPATH": str(Path(__file__).parent),  # child interpreters import `support` too
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}

# A shell starts background jobs with Ctrl-C ignored, which children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def spill_folder():
    """On a disk, which /tmp need not be."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield folder


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Only fast tests that start no process.")


def pytest_configure(config):
    if hasattr(config, "cache"):  # not with -p no:cacheprovider
        config.pluginmanager.register(QuickRuns(config))
