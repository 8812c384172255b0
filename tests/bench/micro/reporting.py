"""How the report's CPU time and memory grow with the profile.

PYTHONPATH=tests python tests/bench/micro/reporting.py [EVENTS...]
"""

import sys
import tempfile
from pathlib import Path

from support import run_python
from support.synthetic_profile import write_synthetic

MEASURE = """
    import pathlib, sys, time
    from inferpool.profiler._report import analyse, build_report
    from inferpool.profiler._text import render_text
    start = time.process_time()
    render_text(build_report(analyse(pathlib.Path(sys.argv[1]))))
    status = pathlib.Path("/proc/self/status").read_text()
    print(f"{time.process_time() - start:8.2f}{int(status.split('VmHWM:')[1].split()[0]) >> 10:10}")
"""

if __name__ == "__main__":
    print("    events  file MiB   CPU s  peak MiB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.ipool"
        for events in map(int, sys.argv[1:] or (10**5, 10**6, 10**7)):
            write_synthetic(path, events)
            figures = run_python(MEASURE, path).stdout
            print(f"{events:10}{path.stat().st_size >> 20:10}{figures}", end="")
