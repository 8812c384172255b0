"""One run of a scenario: what the measured process is asked, and starting that process."""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from inferpool.bench._suite.contenders import environment_with
from inferpool.bench._suite.errors import process_failure, timed_out
from inferpool.bench._suite.results import Run
from inferpool.bench._suite.storage import decode

_QUIET_AND_OFFLINE = {
    "PYTHONSAFEPATH": "1",
    "PYTHONHASHSEED": "0",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


@dataclass(frozen=True, kw_only=True)
class Job:
    scenario: str
    contender: str
    prepared: Any
    round: int
    requests: int | None
    idle_seconds: float


def job_environment(variables: dict[str, str]) -> dict[str, str]:
    return environment_with(variables) | _QUIET_AND_OFFLINE


def run_job(job: Job, variables: dict[str, str], scratch: Path, timeout: float | None) -> Run:
    asked, answer, log = (scratch / name for name in ("job.json", "run.json", "log"))
    asked.write_text(json.dumps(asdict(job)))
    answer.unlink(missing_ok=True)
    try:
        with log.open("wb") as output:
            exit_code = subprocess.call(
                [sys.executable, "-m", "inferpool.bench._suite.worker", asked, answer],
                env=job_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=timeout,
            )
    except subprocess.TimeoutExpired as error:
        raise timed_out(timeout) from error
    if exit_code or not answer.exists():
        raise process_failure(exit_code, log)
    return decode(Run, json.loads(answer.read_text()))
