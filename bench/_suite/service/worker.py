"""One of the service's processes. It has a thread for each channel, and ends when they close.

`python -m inferpool.bench._suite.service.worker MODEL POLICY LOCK_FILE CONTROL CHANNEL...`
"""

from __future__ import annotations

import fcntl
import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from http import HTTPStatus
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import inferpool
from inferpool.bench._suite import kernel
from inferpool.bench._suite.scenarios.inputs import bert_inputs
from inferpool.bench._suite.scenarios.onnx_session import open_session
from inferpool.bench._suite.service.mix import WARM_UP, Request
from inferpool.bench._suite.service.policies import POLICIES, UNLIMITED, Policy
from inferpool.bench._suite.traffic import digest


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class _Worker:
    def __init__(self, model: str, policy: Policy, lock_file: Path) -> None:
        self._run = open_session(model, "on", threads=1)
        self._policy, self._lock_file, self._semaphore = policy, lock_file, threading.Semaphore(1)
        self.answer(WARM_UP)
        gc.collect()

    def _turn(self) -> AbstractContextManager[object]:
        if self._policy.semaphore == "group":
            return _locked(self._lock_file)
        return self._semaphore if self._policy.semaphore else nullcontext()

    def answer(self, request: Request) -> tuple[int, int | None]:
        """A status, and the digest of the outputs."""
        if request.is_oversized and self._policy == UNLIMITED:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, None
        try:
            with self._turn():
                outputs = self._run(bert_inputs((request.batch, request.length)))
                return HTTPStatus.OK, None if request.is_oversized else digest(outputs)
        except Exception as error:
            if not inferpool.is_limit_error(error):
                raise
            if inferpool.is_busy_error(error):
                return HTTPStatus.SERVICE_UNAVAILABLE, None
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, None

    def need_of(self, request: Request) -> int:
        """Exact only while nothing else runs."""
        inferpool.reset_peak()
        before = inferpool.stats().live_bytes
        self.answer(request)
        return inferpool.stats().peak_live_bytes - before

    def live_bytes(self) -> int:
        return inferpool.stats().live_bytes

    def stats(self) -> inferpool.Stats:
        return inferpool.stats()

    def versions(self) -> dict[str, str]:
        return {name: sys.modules[name].__version__ for name in ("numpy", "onnxruntime")}

    def page_faults(self) -> int:
        return kernel.page_faults()


def _serve(descriptor: int, respond: Callable[[Any], object]) -> None:
    channel = Connection(descriptor)
    try:
        while True:
            channel.send(respond(channel.recv()))
    except (EOFError, ConnectionError):
        pass
    except Exception:
        traceback.print_exc()
        os._exit(1)  # or this channel's client would wait for ever


def _carry_out(worker: _Worker, order: tuple[Any, ...]) -> object:
    return getattr(worker, order[0])(*order[1:])


def main(model: str, policy: str, lock_file: str, control: str, *channels: str) -> None:
    worker = _Worker(model, POLICIES[policy], Path(lock_file))
    for channel in channels:
        threading.Thread(target=_serve, args=(int(channel), worker.answer), daemon=True).start()
    _serve(int(control), partial(_carry_out, worker))


if __name__ == "__main__":
    main(*sys.argv[1:])
