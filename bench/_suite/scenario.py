"""What a scenario is made of."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from inferpool.bench._suite.errors import BenchError
from inferpool.integrations._runtimes import RUNTIMES

MALLOC = "malloc"  # the tag of a runtime that has no hook
_PACKAGES = {"llama_cpp": "llama-cpp-python"}


@dataclass(frozen=True)
class Setup:
    """What a scenario's `load` is told."""

    prepared: Any  # what the scenario's `prepare` returned
    pooled: bool
    arena: str


@dataclass(frozen=True)
class Workload:
    """A loaded model and its traffic. Requests are small descriptions, such as shapes."""

    requests: Sequence[Any]
    warm_up: Any  # a small request
    make_input: Callable[[Any], Any]  # from a request; not timed
    serve: Callable[[Any], Any]  # from an input to arrays; timed
    threads: int = 1
    concurrent: bool = False  # else the threads take turns


@dataclass(frozen=True)
class Scenario:
    name: str
    description: str
    runtime: str  # the tag that its tensors have in the pool
    load: Callable[[Setup], Workload]  # a module-level function; runs in the measured process
    # Runs once outside it, with a scratch folder. Its result is pickled.
    prepare: Callable[[Path], Any] = field(default=lambda scratch: None)
    needs: tuple[str, ...] = ()  # modules

    @property
    def runtimes_to_hook(self) -> str:
        """For INFERPOOL_ENABLE. Unlike with "1", a named runtime that cannot be hooked fails."""
        return ",".join(name for name in RUNTIMES if name in ("numpy", self.runtime))

    def missing(self) -> str | None:
        absent = [module for module in self.needs if find_spec(module) is None]
        packages = [_PACKAGES.get(module, module.replace("_", "-")) for module in absent]
        return f"needs `pip install {' '.join(packages)}`" if absent else None


def download(repository: str, *files: str) -> str:
    """The path of the last of `files`, from the Hugging Face hub or its local cache."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        paths = [str(hf_hub_download(repository, file)) for file in files]
    except Exception as error:
        raise BenchError(f"cannot download {repository}: {error}") from error
    return paths[-1]


def cut_or_repeat(requests: Sequence[Any], count: int | None) -> list[Any]:
    return list(islice(cycle(requests), count or len(requests)))


def mostly_small(generator: random.Random, low: int, high: int) -> int:
    """Log-uniform from `low` to `high`, as request sizes tend to be."""
    drawn = math.exp(generator.uniform(math.log(low + 0.5), math.log(high + 1.5)))
    return min(high, max(low, round(drawn) - 1))


def text_shapes(count: int) -> list[tuple[int, int]]:
    """Batch 1-16 and length 8-384, with one 16x384 outlier a third of the way in."""
    generator = random.Random(0)
    shapes = [
        (mostly_small(generator, 1, 16), mostly_small(generator, 8, 384)) for _ in range(count - 1)
    ]
    shapes.insert(count // 3, (16, 384))
    return shapes
