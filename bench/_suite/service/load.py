"""One pass of the clients over the requests, with the group's memory watched meanwhile."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from inferpool.bench._suite.service.group import Channel, Group
from inferpool.bench._suite.service.mix import Request

_SAMPLE_GAP_SECONDS = 0.02


class Answer(NamedTuple):
    status: int
    digest: int | None
    seconds: float


@dataclass
class Pass:
    answers: dict[int, Answer] = field(default_factory=dict)  # by the request's position
    seconds: float = 0
    peak_resident_bytes: int = 0
    peak_live_bytes: int = 0


def send_all(group: Group, requests: Sequence[Request]) -> Pass:
    """Each client sends the next request as soon as it has its answer, and never retries."""
    unsent, result = deque(enumerate(requests)), Pass()

    def act_as_client(channel: Channel) -> None:
        while True:
            try:
                position, request = unsent.popleft()
            except IndexError:
                return
            sent = perf_counter()
            status, digest = channel.ask(request)
            result.answers[position] = Answer(status, digest, perf_counter() - sent)

    with ThreadPoolExecutor(len(group.clients)) as threads:
        try:
            started = perf_counter()
            clients = [threads.submit(act_as_client, channel) for channel in group.clients]
            while True:
                live = sum(group.ask_all("live_bytes"))
                result.peak_live_bytes = max(result.peak_live_bytes, live)
                result.peak_resident_bytes = max(result.peak_resident_bytes, group.resident_bytes())
                if not wait(clients, _SAMPLE_GAP_SECONDS).not_done:
                    break
            result.seconds = perf_counter() - started
        except BaseException:
            group.kill()  # which lets the clients go
            raise
    for client in clients:
        client.result()
    return result
