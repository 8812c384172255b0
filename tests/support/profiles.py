"""Recording small programs, and writing profiles by hand."""

import os
import struct
import sys
import textwrap

from inferpool.profiler._header import NO_LIMIT, Header
from inferpool.profiler._records import Kind
from inferpool.profiler._report import analyse, build_report
from support import run

PRELUDE = "import os, sys, time, inferpool, numpy as np; MIB = 1 << 20\n"


def record(folder, source, *, env=None, python=sys.executable, **options):
    """Run `source` as app.py on the pool, recording to run.ipool."""
    (folder / "app.py").write_text(PRELUDE + textwrap.dedent(source))
    variables = {"INFERPOOL_ENABLE": "1", "INFERPOOL_TRACE": "run.ipool", **(env or {})}
    return run([python, "app.py"], env=variables, cwd=folder, **options)


def report_of(path, fit=None):
    return build_report(analyse(path), fit)


def profiled(folder, source, **options):
    record(folder, source, **options)
    return report_of(folder / "run.ipool")


def verdicts(report):
    return [finding["verdict"] for finding in report["findings"]]


def line_of(folder, comment, function="<module>"):
    """How a report names the line of app.py that ends in `# comment`."""
    lines = (folder / "app.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return f"{os.path.realpath(folder)}/app.py:{number} in {function}"


def write_events(path, events, prior_live=0):
    """Each event is (address, size), or (address, ~capacity) for a free."""
    header = Header(1, 1, 0, 0, 0, 0, len(events), prior_live, NO_LIMIT)
    records = (
        struct.pack(
            "<IIQQQ", Kind.FREE if size < 0 else Kind.ALLOCATE, 0, time, at, max(size, ~size)
        )
        for time, (at, size) in enumerate(events)
    )
    path.write_bytes(header.pack() + b"".join(records))
