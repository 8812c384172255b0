from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

# Flags.
RERUN: int
COROUTINE: int
HAS_FALLBACK: int
SPLITS_FIRST: int
# Outcomes.
SERVED: int
BUSY: int
TOO_LARGE: int
FAILED: int

class RequestHandle:
    def __init__(
        self,
        name: bytes,
        kind: int,
        size: float,
        inputs: object,
        flags: int,
        outer: RequestHandle | None,
        is_cancelled: Callable[[], bool] | None,  # the caller keeps it alive
        expected_bytes: int,
        /,
    ) -> None: ...
    def run(
        self,
        function: Callable[[], _Result],
        outcome_of: Callable[[BaseException], int],
        make_refusal: Callable[[str], BaseException],
        /,
    ) -> _Result: ...
    def start(self) -> bool: ...
    def finish(self, outcome: int, /) -> bool: ...
    def verdict(self) -> tuple[bool, str] | None: ...
    def is_waiting(self) -> bool: ...
    def is_part(self) -> bool: ...
    def detach(self) -> None: ...

def admission_is_on() -> bool: ...
def any_request_waits() -> bool: ...
def count_failed_request(outer: RequestHandle | None, is_busy: bool, /) -> None: ...
def estimate(kind: int, inputs: object, /) -> tuple[int, int, int, bool]: ...
def poll_requests(seen: int, /) -> int: ...
def room_is_contested() -> bool: ...
