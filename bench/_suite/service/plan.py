"""The scenario's runs: an unlimited one sets the limit and the right outputs for the others."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from inferpool._units import format_size
from inferpool.bench._suite.contenders import CONTENDERS, enter
from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.results import Comparison, Entry, Run, ServiceFigures
from inferpool.bench._suite.runner import Method, Step, interleave
from inferpool.bench._suite.scenarios import SCENARIOS
from inferpool.bench._suite.service.group import Group, started_group
from inferpool.bench._suite.service.load import Pass, send_all
from inferpool.bench._suite.service.mix import LARGEST_ORDINARY, mixed_requests
from inferpool.bench._suite.service.policies import POLICIES, UNLIMITED, Policy
from inferpool.bench._suite.traffic import digest

NAME = "service"
DESCRIPTION = "ONNX Runtime, MiniLM; four workers under one limit, eight clients, 1% oversized"
MODEL = SCENARIOS["minilm"]
_REQUESTS = 2000
_ROUNDING_ALLOWANCE = 1.1


def _enter(policy: Policy) -> Entry:
    variables = enter(CONTENDERS["pool"], "numpy,onnxruntime", ()).environment
    for name in ("INFERPOOL_LIMIT", "INFERPOOL_SHARED_LIMIT", "INFERPOOL_GROUP"):
        variables.pop(name, None)
    if policy.is_limited:
        variables["INFERPOOL_GROUP"] = f"bench-{os.getpid()}"
    if policy.semaphore:
        variables["INFERPOOL_WAIT"] = "0"
    return Entry(name=policy.name, environment=variables)


class _Runs:
    def __init__(self, method: Method, scratch: Path) -> None:
        self._requests = mixed_requests(method.requests or _REQUESTS)
        self._scratch, self._timeout = scratch, method.timeout
        self._model = ""
        self._limit: int | None = None
        self._expected: dict[int, int | None] = {}

    def prepare(self, comparison: Comparison) -> None:
        try:
            self._model = MODEL.prepare(self._scratch)["minilm"]
        except BenchError as error:
            comparison.failure = str(error)

    def measure(self, entry: Entry, round_: int) -> Run:
        limit = None
        if POLICIES[entry.name].is_limited:
            if (limit := self._limit) is None:
                raise BenchError(f"its limit comes from {UNLIMITED.name}, which failed")
            entry.environment["INFERPOOL_SHARED_LIMIT"] = str(limit)
        with started_group(self._model, entry, self._scratch, self._timeout) as group:
            return self._run(group, round_, limit)

    def _run(self, group: Group, round_: int, limit: int | None) -> Run:
        pools = group.ask_all("stats")
        if not all(pool.by_runtime.get("onnxruntime") for pool in pools):
            raise BenchError("the pool saw no allocations from onnxruntime: run `inferpool doctor`")
        # Pss is too slow to sample, so the pages that the workers share are counted once, here.
        loaded = group.proportional_bytes()
        counted_again = group.resident_bytes() - loaded
        faults = sum(group.ask_all("page_faults"))
        done = send_all(group, self._requests)
        answers = [done.answers[position] for position in range(len(self._requests))]
        statuses: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
        for request, answer in zip(self._requests, answers, strict=True):
            statuses[request.is_oversized][f"{answer.status:d}"] += 1
        figures = ServiceFigures(
            ordinary=dict(statuses[False]),
            oversized=dict(statuses[True]),
            shared_limit_bytes=limit,
            standing_bytes=sum(pool.capacity_bytes for pool in pools),
            requests_peak_bytes=done.peak_live_bytes - sum(pool.live_bytes for pool in pools),
            reruns=sum(pool.reruns for pool in group.ask_all("stats")),
        )
        run = Run(
            round=round_,
            seconds=done.seconds,
            faults=sum(group.ask_all("page_faults")) - faults,
            peak_bytes=done.peak_resident_bytes - counted_again,
            output_digest=self._digest_of(done),
            request_seconds=[round(a.seconds, 9) for a in answers if a.status == HTTPStatus.OK],
            loaded_bytes=loaded,
            service=figures,
            versions=group.controls[0].ask(("versions",)),
        )
        if self._limit is None:
            self._limit = figures.standing_bytes + _room(group, figures, run.warnings)
        return run

    def _digest_of(self, done: Pass) -> str:
        """A refused request counts as the first run had it, so that only outputs are compared."""
        digests = {position: answer.digest for position, answer in sorted(done.answers.items())}
        self._expected = self._expected or digests
        filled = [self._expected[at] if found is None else found for at, found in digests.items()]
        return f"{digest(filled):08x}"


def _room(group: Group, unlimited: ServiceFigures, warnings: list[str]) -> int:
    """In a short run, half of what the requests took may be too little for the largest."""
    half = unlimited.requests_peak_bytes // 2
    least = int(_ROUNDING_ALLOWANCE * group.controls[0].ask(("need_of", LARGEST_ORDINARY)))
    if half < least:
        warnings.append(
            f"the limit leaves {format_size(least)} for the largest ordinary request,"
            " which is more than half of this run's peak"
        )
    return max(half, least)


def plan_service(
    policies: Sequence[Policy], method: Method, scratch: Path
) -> tuple[Comparison, list[Step]]:
    comparison = Comparison(
        name=NAME, description=DESCRIPTION, failure=MODEL.missing(), baseline=UNLIMITED.name
    )
    if comparison.failure:
        return comparison, []
    comparison.contenders = [_enter(policy) for policy in policies]
    runs = _Runs(method, scratch)
    preparing = Step(f"{NAME}: preparing", lambda: runs.prepare(comparison))
    return comparison, [preparing, *interleave(comparison, method.rounds, runs.measure)]
