"""Clients that send a service its requests, while its memory is sampled."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from http import HTTPStatus
from time import perf_counter
from typing import Any, NamedTuple

from inferpool.bench._suite.traffic import digest

_SAMPLE_GAP_SECONDS = 0.02

# From a request to its HTTP status and its output, which is None if there is none to compare.
Client = Callable[[Any], tuple[int, Any]]


class Answer(NamedTuple):
    status: int
    output: Any
    seconds: float


def send_all(
    clients: Sequence[Client], requests: Sequence[Any], sample: Callable[[], None]
) -> tuple[list[Answer], float]:
    """The answers in the requests' order, and the seconds that all took.

    Each client sends the next request as soon as it has an answer, and never retries.
    """
    unsent = deque(enumerate(requests))
    answers: dict[int, Answer] = {}

    def keep_sending(client: Client) -> None:
        while True:
            try:
                position, request = unsent.popleft()
            except IndexError:
                return
            sent = perf_counter()
            status, output = client(request)
            answers[position] = Answer(status, output, perf_counter() - sent)

    threads = ThreadPoolExecutor(len(clients))
    try:
        started = perf_counter()
        sending = {threads.submit(keep_sending, client) for client in clients}
        while sending:
            sample()
            done, sending = wait(sending, _SAMPLE_GAP_SECONDS)
            for each in done:
                each.result()
        return [answers[at] for at in range(len(requests))], perf_counter() - started
    finally:
        unsent.clear()
        # After an error, the clients end when the caller kills the service.
        threads.shutdown(wait=False)


def seconds_of_served(answers: Iterable[Answer]) -> list[float]:
    return [round(answer.seconds, 9) for answer in answers if answer.status == HTTPStatus.OK]


def count_statuses(answers: Iterable[Answer]) -> dict[str, int]:
    return dict(Counter(f"{answer.status:d}" for answer in answers))


def digest_outputs(answers: Sequence[Answer], reference: Sequence[Answer]) -> str:
    """A refused request takes its output from `reference`, so that a refusal is no difference."""
    pairs = zip(answers, reference, strict=True)
    return f"{digest([(of if ours.output is None else ours).output for ours, of in pairs]):08x}"
