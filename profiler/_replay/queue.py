"""Replaying recorded requests through the core's own admission, to predict their waits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from inferpool._ffi import ffi, lib
from inferpool._native import check_status
from inferpool.profiler._records import Ints
from inferpool.profiler._replay.demand import TimedCalls
from inferpool.profiler._replay.steps import Floats
from inferpool.profiler._verdicts.finding import SECOND

DEFAULT_TIMEOUT_SECONDS, LONG_TIMEOUT_SECONDS = 30, 90


class Outcome(NamedTuple):
    is_served: bool  # if not, the replay has stopped early
    waits: Floats  # of each call, in seconds
    peak: int  # of all calls together


def replay_calls(calls: TimedCalls, pieces: Ints, room: int, timeout: int) -> Outcome:
    """Each call runs in so many equal pieces, one after another. Each piece is a request.

    A call is not served if it waits for over half of `timeout`, since another run may be slower.
    """
    if not len(calls):
        return Outcome(True, np.zeros(0), 0)
    is_first = np.diff(calls.thread, prepend=-1) != 0
    thread_begins = calls.arrival[is_first][np.cumsum(is_first) - 1]
    order = np.argsort(thread_begins, kind="stable")
    call = order.repeat(pieces[order])
    # The fields of inferpool_private_replayed.
    requests = np.column_stack(
        [
            (calls.arrival[call] - calls.arrival.min()) * SECOND,
            (calls.seconds / pieces)[call] * SECOND,
            calls.need_in(pieces)[call].clip(max=room),
            np.diff(calls.thread[call], prepend=-1) == 0,
            calls.is_automatic[call],
            np.zeros(len(call)),
        ]
    ).astype(np.uint64, order="C")
    buffer = ffi.from_buffer("inferpool_private_replayed[]", requests)
    fields = [buffer, len(call), room, timeout * SECOND, timeout * SECOND // 2]
    replay = ffi.new("inferpool_private_replay *", fields)
    check_status(lib.inferpool_private_replay_requests(replay))
    waits = np.bincount(call, requests[:, -1] / SECOND, len(calls)).astype(float)
    is_served = replay.is_served and waits.max() <= timeout / 2
    return Outcome(bool(is_served), waits, replay.peak_bytes)
