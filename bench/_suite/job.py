"""A scenario inside a measured process: loading it, and checking which allocator serves it."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import inferpool
from inferpool.bench._suite import kernel
from inferpool.bench._suite.contenders import Contender
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.scenario import MALLOC, Setup, Workload

_VERSIONED_MODULES = (
    "numpy",
    "onnxruntime",
    "torch",
    "transformers",
    "sentence_transformers",
    "tensorflow",
    "keras",
    "ctranslate2",
    "jax",
    "llama_cpp",
)


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a measured process is told."""

    load: Callable[[Setup], Workload]
    runtime: str
    prepared: Any
    contender: Contender
    requests: int | None


class LoadedJob:
    """The object that the parent calls. A family adds its own methods in a subclass."""

    def __init__(self, job: Job) -> None:
        self.job, contender = job, job.contender
        if contender.peer or contender.malloc:
            # The loader only warns about a library that it cannot preload.
            library = os.environ["LD_PRELOAD"].partition(":")[0]
            if library not in kernel.mapped_files():
                raise BenchError(f"{library} did not load")
        self.workload = job.load(Setup(job.prepared, contender.pooled, contender.arena))
        gc.collect()

    def warm_up(self) -> None:
        """Serve one small request, which the pool must see if it is the contender."""
        made, runtime = self.workload.make_input(self.workload.warm_up), self.job.runtime
        if not self.job.contender.pooled:
            self.workload.serve(made)
            return
        before = inferpool.stats().allocations
        self.workload.serve(made)
        after = inferpool.stats()
        # A runtime with no hook may have taken all its buffers while it loaded.
        seen = after.by_runtime.get(MALLOC) if runtime == MALLOC else after.allocations > before
        if not seen or runtime not in after.by_runtime:
            raise BenchError(f"the pool saw no allocations from {runtime}: run `inferpool doctor`")

    def versions(self) -> dict[str, str]:
        imported = (name for name in _VERSIONED_MODULES if sys.modules.get(name))
        versions = {name: str(sys.modules[name].__version__) for name in imported}
        if peer := self.job.contender.peer:
            versions[peer.name] = peer.loaded_version()
        return versions

    def stats(self) -> inferpool.Stats:
        return inferpool.stats()

    def page_faults(self) -> int:
        return kernel.page_faults()

    def pid(self) -> int:
        return os.getpid()
