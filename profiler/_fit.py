"""`report --fit`: the command with which the recorded traffic fits a size, or why it cannot."""

from __future__ import annotations

from typing import Any

import numpy as np

from inferpool._units import format_size
from inferpool.profiler._replay.queue import LONG_TIMEOUT_SECONDS
from inferpool.profiler._replay.steps import Floats
from inferpool.profiler._replay.traffic import Traffic
from inferpool.profiler._savings import PRELOAD, SHARE_WEIGHTS
from inferpool.profiler._sizing import Sizing, size_for, usable
from inferpool.profiler._trials import LEAST_WAIT_SECONDS
from inferpool.profiler._verdicts.finding import MIB

# A fit counts on no more than this share of a predicted saving.
_SURE_SHARE = 0.75
# As in admission, a request is small if it needs this share of the room at most.
_SMALL_SHARE = 1 / 16
_DEFAULT_SPILL_LIMIT = 8 << 30


def fit(
    traffic: Traffic, savings: list[dict[str, Any]], size: int, needs_malloc: bool
) -> dict[str, Any]:
    """Changes as little as it can. If nothing fits `size`, the rest is about the smallest size."""
    size = size // MIB * MIB
    # The two savings of memory outside requests overlap, so only one is tried at a time.
    choices: list[tuple[Sizing, str | None]] = [(Sizing(traffic), None)]
    for name in SHARE_WEIGHTS, PRELOAD:
        for saving in (each for each in savings if each["option"] == name and each["bytes"]):
            choices.append((Sizing(traffic, int(_SURE_SHARE * saving["bytes"])), name))
    fitting = [choice for choice in choices if choice[0].fits(size)]
    sizing, change = fitting[0] if fitting else min(choices, key=lambda c: c[0].smallest_size())
    smallest = sizing.smallest_size()
    plan = sizing.plan(size if fitting else smallest)
    fits = plan.size <= size
    flags = [f"--{name} {value}" for name, value in plan.settings.items()]
    flags += ["--malloc"] * needs_malloc
    # Spilling is for what cannot fit by itself, and does not shorten a queue.
    spills = not fits and sizing.least_size_with_spilling <= size < sizing.least_size
    spill_flags = [*flags, "--spill /var/tmp"]
    if (most := size_for(traffic.live.max())) > _DEFAULT_SPILL_LIMIT:
        spill_flags.append(f"--spill-limit {most // MIB}MiB")
    is_small = traffic.calls.need <= _SMALL_SHARE * plan.room
    return {
        "size_bytes": size,
        "fits": fits,
        "smallest_bytes": min(smallest, plan.size),
        "memory_bytes": plan.size,
        "command": _command(plan.size, flags, change),
        "spill_command": _command(size, spill_flags, change) if spills else None,
        "relies_on": change,
        "obstacles": [] if fits else _obstacles(sizing, size),
        "limit_bytes": plan.pool_limit,
        "room_bytes": plan.room,
        "splits": int((plan.pieces > 1).sum()),
        "small": _describe_waits(plan.outcome.waits[is_small]),
        "large": _describe_waits(plan.outcome.waits[~is_small]),
    }


def _command(size: int, flags: list[str], change: str | None) -> str:
    flags = flags + ["--share-weights"] * (change == SHARE_WEIGHTS)
    program = f"{PRELOAD} ..." if change == PRELOAD else "COMMAND"
    return " ".join([f"inferpool run --memory {size // MIB}MiB", *flags, "--", program])


def _describe_waits(waits: Floats) -> dict[str, Any]:
    return {
        "count": len(waits),
        "waits": int((waits >= LEAST_WAIT_SECONDS).sum()),
        "p95_wait_seconds": float(np.percentile(waits, 95)) if len(waits) else 0.0,
        "longest_wait_seconds": float(waits.max(initial=0)),
    }


def _obstacles(sizing: Sizing, size: int) -> list[str]:
    obstacles = []
    if sizing.fixed_peak > usable(size):
        obstacles.append(
            f"{format_size(sizing.fixed_peak)} cannot be made to wait: Python, libraries, weights, "
            "loading, and work that is neither a model's call nor in `inferpool.request`."
        )
    needs = sizing.least_needs
    spare = usable(size) - sizing.fixed_at_work
    if needs.max(initial=0) > max(spare, _SMALL_SHARE * size * bool(obstacles), 0):
        row = int(needs.argmax())
        is_split = needs[row] < sizing.traffic.calls.need[row]
        obstacles.append(
            f'"{sizing.traffic.name_of_call(row)}" needs {format_size(needs[row])} '
            f"{'even two rows at a time' if is_split else 'and cannot be split'}, on top of "
            f"{format_size(sizing.fixed_at_work)}. Shorten its input."
        )
    return obstacles or [
        "Each request fits by itself, but too many come at once: some would wait for more than "
        f"{LONG_TIMEOUT_SECONDS // 2} s."
    ]
