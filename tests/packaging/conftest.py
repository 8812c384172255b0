import fcntl
import sys
from pathlib import Path

import pytest

from support import PROJECT, run


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"]
    # The Makefile built this environment's package there, so nothing is compiled again.
    build = Path(sys.prefix, "build")
    with build.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run([*pip_wheel, f"-Cbuild-dir={build}", "-w", folder / "plain", PROJECT])
    run(["auditwheel", "repair", "-w", folder, *(folder / "plain").iterdir()])
    (repaired,) = folder.glob("*.whl")
    return repaired
