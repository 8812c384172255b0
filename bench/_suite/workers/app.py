"""What gunicorn runs: its settings, and an application that answers /LENGTH."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from inferpool.bench._suite import kernel
from inferpool.bench._suite.traffic import digest
from inferpool.bench._suite.workers.models import MODELS

_WARM_UP_LENGTH = 16

control_socket_disable = True
timeout = 0  # eight workers may take long to load on two cores


class Application:
    """Made in each worker, or with --preload once, before they are forked."""

    def __init__(self, job_file: str) -> None:
        job = json.loads(Path(job_file).read_text())
        self._model, self._folder = MODELS[job["model"]], Path(job_file).parent
        for module in self._model.imports:
            import_module(module)
        started = time.perf_counter()
        self._serve = self._model.load(job["prepared"])
        self._load_seconds = time.perf_counter() - started

    def __call__(self, environ: dict[str, Any], respond: Callable[..., Any]) -> list[bytes]:
        inputs = self._model.make_input(int(environ["PATH_INFO"][1:]))
        faults, started = kernel.page_faults(), time.perf_counter()
        outputs = self._serve(inputs)
        seconds, faults = time.perf_counter() - started, kernel.page_faults() - faults
        respond("200 OK", [])
        return [json.dumps([seconds, faults, digest(outputs)]).encode()]

    def report_ready(self) -> None:
        self._serve(self._model.make_input(_WARM_UP_LENGTH))
        runtime = self._model.source.runtime
        facts = {
            "load_seconds": self._load_seconds,
            "versions": {runtime: sys.modules[runtime].__version__},
        }
        draft = self._folder / str(os.getpid())
        draft.write_text(json.dumps(facts))
        draft.rename(draft.with_suffix(".ready"))


def post_worker_init(worker: Any) -> None:
    worker.wsgi.report_ready()
