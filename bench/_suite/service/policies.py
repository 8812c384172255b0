"""The scenario's contenders: ways to keep a service within its memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from inferpool.bench._suite.errors import BenchError


class Policy(NamedTuple):
    name: str
    description: str
    is_limited: bool = True
    semaphore: Literal["worker", "group"] | None = None  # who shares it; it replaces admission
    on_request: bool = False


UNLIMITED = Policy("no-limit", "the pool with no limit", is_limited=False)
POLICIES = {
    policy.name: policy
    for policy in (
        UNLIMITED,
        Policy("admission", "a shared limit, with requests that wait their turn"),
        Policy("semaphore", "that limit, and one request at a time in a worker", True, "worker"),
        Policy("group-lock", "that limit, and one request at a time in all", True, "group", True),
        Policy("serve-all", "no limit, and oversized requests are served", False, on_request=True),
    )
}


def choose(names: Sequence[str]) -> list[Policy]:
    """The unlimited one is always the first, since the limit is worked out from its run."""
    if unknown := [name for name in names if name not in (*POLICIES, "all")]:
        raise BenchError(
            f"`service` has no contender called {unknown[0]!r}: choose from {', '.join(POLICIES)}"
        )
    return [
        policy
        for name, policy in POLICIES.items()
        if policy is UNLIMITED or {name, "all"} & set(names) or not (names or policy.on_request)
    ]
