"""What was measured. The names of these fields are the keys of the stored JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

BASELINE = "default"


@dataclass(kw_only=True)
class PoolFigures:
    peak_live_bytes: int
    peak_resident_bytes: int
    moved_bytes: int
    allocations: int


@dataclass(kw_only=True)
class ServiceFigures:
    """The figures of a run with several workers. Answers are counted by their HTTP status."""

    ordinary: dict[str, int]
    oversized: dict[str, int]
    shared_limit_bytes: int | None
    standing_bytes: int  # in the pools after loading
    requests_peak_bytes: int | None
    reruns: int

    def answers(self, status: int) -> int:
        return self.ordinary.get(str(status), 0) + self.oversized.get(str(status), 0)


@dataclass(kw_only=True)
class Run:
    """One pass over the requests. A user's command has none, so it leaves the later fields out."""

    round: int
    seconds: float
    faults: int
    peak_bytes: int
    output_digest: str
    request_seconds: list[float] = field(default_factory=list)
    query_seconds: list[float] = field(default_factory=list)  # the small requests among those
    load_seconds: float | None = None
    loading_peak_bytes: int | None = None
    loaded_bytes: int | None = None
    idle_bytes: int | None = None
    after_idle_seconds: float | None = None
    splits: int = 0  # calls that the pool ran in pieces
    pool: PoolFigures | None = None
    service: ServiceFigures | None = None
    versions: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Entry:
    """One contender in one scenario."""

    name: str
    environment: dict[str, str] = field(default_factory=dict)
    missing: str | None = None
    failure: str | None = None
    runs: list[Run] = field(default_factory=list)


@dataclass(kw_only=True)
class Comparison:
    """One scenario."""

    name: str
    description: str
    failure: str | None = None
    baseline: str = BASELINE
    contenders: list[Entry] = field(default_factory=list)

    @property
    def baseline_runs(self) -> list[Run]:
        return next((entry.runs for entry in self.contenders if entry.name == self.baseline), [])


@dataclass(kw_only=True)
class Machine:
    processor: str
    cores: int
    memory_bytes: int
    kernel: str
    huge_page_mode: str
    page_moves: bool


@dataclass(kw_only=True)
class Results:
    started: str
    machine: Machine
    versions: dict[str, str]
    idle_seconds: float
    steady: bool = False
    turns: bool = False
    scenarios: list[Comparison] = field(default_factory=list)
