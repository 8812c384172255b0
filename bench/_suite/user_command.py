"""The comparison of `inferpool compare`: a user's own command under each contender."""

from __future__ import annotations

import re
import shlex
import shutil
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from inferpool._files import get_library
from inferpool._settings import parse_size
from inferpool.bench._suite.contenders import Contender, environment_with
from inferpool.bench._suite.errors import BenchError, process_failure
from inferpool.bench._suite.family import Method, Rounds
from inferpool.bench._suite.pool_use import (
    MOST_SELF_TEST_ALLOCATIONS,
    MOST_SELF_TEST_BYTES,
    PoolWatch,
)
from inferpool.bench._suite.process_tree import Outcome, run_tree
from inferpool.bench._suite.results import Comparison, Entry, Run

_POOL_PREFIX = b"inferpool: "
_EXIT_SUMMARY = re.compile(r"peak (.+) live, .+ resident; (\d+) allocations.*")


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.readline, 1 << 16), b"")


def _digest_of(output: Path) -> str:
    checksum = 0
    for line in _lines(output):
        if not line.startswith(_POOL_PREFIX):  # after 2>&1
            checksum = zlib.crc32(line, checksum)
    return f"{checksum:08x}"


def _pool_messages(*streams: Path) -> list[str]:
    return [
        line.partition(_POOL_PREFIX)[2].decode(errors="replace").strip()
        for stream in streams
        for line in _lines(stream)
        if _POOL_PREFIX in line
    ]


def _shows_use(summary: re.Match[str]) -> bool:
    peak_live_bytes = parse_size("the pool's peak", summary[1])
    return peak_live_bytes > MOST_SELF_TEST_BYTES or int(summary[2]) > MOST_SELF_TEST_ALLOCATIONS


def _confirm_pool(outcome: Outcome, watch: PoolWatch, messages: list[str]) -> list[str]:
    """Raise if the pool saw no allocations, and return any warnings.

    Each process prints a summary of its pool as it exits, unless it is killed.
    """
    warnings = [message for message in messages if message.startswith("cannot hook")]
    summaries = [match for message in messages if (match := _EXIT_SUMMARY.fullmatch(message))]
    if watch.saw_use or any(map(_shows_use, summaries)):
        return warnings
    if outcome.processes_with_library > len(summaries):
        return [*warnings, "UNCONFIRMED: the pool saw no allocations in any process that reported"]
    advice = (
        "The command must use a supported runtime, in a Python that has inferpool installed."
        " For any other program, try `-c pool-malloc`."
    )
    raise BenchError("\n".join(["the pool saw no allocations", *(warnings or [advice])]))


class UserCommand(Rounds):
    def __init__(
        self, command: Sequence[str], contenders: Sequence[Contender], method: Method, scratch: Path
    ) -> None:
        if shutil.which(command[0]) is None:
            hint = " (give its words apart: no shell splits them)" if " " in command[0] else ""
            raise BenchError(f"{command[0]!r} is not a program that can be run{hint}")
        comparison = Comparison(name="command", description=shlex.join(command))
        super().__init__(comparison, contenders, "1", method, scratch)
        self._command = command

    def measure(self, entry: Entry, round_: int) -> Run:
        contender = self.chosen[entry.name]
        environment = environment_with(entry.environment)
        library = entry.environment.get("LD_PRELOAD")
        if contender.pooled:
            environment["INFERPOOL_VERBOSE"] = "on"
            library = library or Path(get_library()).name
        watch = PoolWatch(preallocates="INFERPOOL_PREALLOC" in environment)
        output, log = self.scratch / "output", self.scratch / "log"
        with output.open("wb") as stdout, log.open("wb") as stderr:
            outcome = run_tree(
                self._command,
                environment,
                (stdout, stderr),
                library=library,
                timeout=self.method.timeout,
                on_look=watch.look_at,
            )

        if outcome.exit_code:
            raise process_failure(outcome.exit_code, log if log.stat().st_size else output)
        if (contender.peer or contender.malloc) and not outcome.largest_has_library:
            raise BenchError(
                f"{library} did not load in the command's largest process\n"
                "The command may be static, clear LD_PRELOAD, or end before it can be looked at."
            )
        warnings = (
            _confirm_pool(outcome, watch, _pool_messages(log, output)) if contender.pooled else []
        )
        if outcome.stopped_processes:
            warnings.append("processes that outlived the command were stopped")
        return Run(
            round=round_,
            seconds=outcome.seconds,
            faults=outcome.faults,
            peak_bytes=outcome.peak_bytes,
            output_digest=_digest_of(output),
            warnings=warnings,
        )
