"""The measured process: `python -m inferpool.bench._suite.worker JOB_FILE RUN_FILE`."""

from __future__ import annotations

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

from inferpool.bench._suite import kernel
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.job import Job
from inferpool.bench._suite.measurement import Measurement
from inferpool.bench._suite.results import Run


def measure(job: Job) -> Run:
    measurement = Measurement(job)
    measurement.start()
    measurement.serve()
    run = measurement.finish(job.round)
    if job.idle_seconds:
        time.sleep(job.idle_seconds)
        run.idle_bytes = kernel.resident_and_peak_bytes()[0]
        run.after_idle_seconds = measurement.time_first_request()
    return run


def main(job_file: str, run_file: str) -> None:
    try:
        run = measure(Job(**json.loads(Path(job_file).read_text())))
    except BenchError as error:
        sys.exit(str(error))
    Path(run_file).write_text(json.dumps(asdict(run)))


if __name__ == "__main__":
    main(*sys.argv[1:])
