"""Deciding whether a call runs whole or in pieces, and running the pieces."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from inferpool._admission import Estimate, count_failure, estimate, run_request
from inferpool._dead_frames import clear_frames
from inferpool._errors import PoolLimitError, is_busy_error, is_limit_error, set_verdict
from inferpool._ffi import lib
from inferpool._mark import mark
from inferpool._request_core import estimate as estimate_as_tuple
from inferpool._request_core import room_is_contested
from inferpool.integrations._notices import print_verbose_line
from inferpool.integrations.splitting._batch import Batch, NotSplitError, Output, is_array, leaves
from inferpool.integrations.splitting._setting import Setting

# Kernels for a single row are other ones: slower, and they round differently.
_FEWEST_ROWS = 2
_MOST_KINDS = 256
# Under INFERPOOL_MEMORY a piece takes a quarter of the room, so three run beside small requests.
_SHARE_OF_A_PIECE = 4

# Kinds of call that were split after a refusal. Under a plain limit, others skip the estimate.
_refused_kinds: set[int] = set()


def run_or_split(
    run: Callable[[Any], Any],
    cut: Callable[[Any], Batch],
    name: bytes,
    kind: int,
    inputs: Any,
    rerun: bool,
    refusal: Callable[[str], BaseException] = PoolLimitError,
    is_cancelled: Callable[[], bool] | None = None,
) -> Any:
    """Makes `run(inputs)` one request, or one for each piece. See `run_request` for the rest.

    `cut(inputs)` may be slow, and raises NotSplitError unless the rows are independent.
    """
    call = None
    try:
        splits_first = Setting.precedes_spilling or (kind in _refused_kinds and Setting.is_on)
        if splits_first or Setting.size or Setting.precedes_waiting:
            need, _, room, is_guess = figures = estimate_as_tuple(kind, inputs)
            if (is_guess and _is_worth_measuring(need, room)) or not _runs_whole(need, room):
                call = _Call(run, cut, name, kind, inputs, refusal, is_cancelled)
                if call.splits_untried(Estimate(*figures)):
                    return call.run_in_pieces(was_refused=False)
        # A call that is refused so that it can be split must be safe to make again if it cannot.
        # One that may well be too large is checked now too, since runtimes log a refusal.
        if splits_first and (call or not rerun):
            call = call or _Call(run, cut, name, kind, inputs, refusal, is_cancelled)
            splits_first = call.is_independent()
        try:
            return run_request(
                partial(run, inputs),
                name,
                kind,
                inputs,
                expected_bytes=call.expected_bytes if call else 0,
                rerun=rerun,
                has_fallback=Setting.is_on,
                splits_first=splits_first,
                refusal=refusal,
                is_cancelled=is_cancelled,
            )
        except Exception as error:
            if not (Setting.is_on and is_limit_error(error)):
                raise
            call = call or _Call(run, cut, name, kind, inputs, refusal, is_cancelled)
            # Also after a refusal as busy: the program's own earlier results may hold the room.
            if call.is_independent():
                _note_refused(kind)
            elif not splits_first:
                _give_up(error, f"it is not split: {call.obstacle}")
                raise
        return call.run_unsplit() if call.obstacle else call.run_in_pieces(was_refused=True)
    finally:
        del run, cut, inputs, call  # a traceback keeps this frame


def _is_worth_measuring(guess: int, room: int) -> bool:
    """A guess is often several times too high, and would keep others waiting for that room."""
    return not guess or (Setting.precedes_waiting and guess > room // _SHARE_OF_A_PIECE)


def _runs_whole(need: int, room: int) -> bool:
    """Most calls are small, and are spared the look at what others hold."""
    most = Setting.size if need <= room // _SHARE_OF_A_PIECE else _most_unsplit(room)
    return need <= room and need <= (most or room)


def _note_refused(kind: int) -> None:
    if len(_refused_kinds) >= _MOST_KINDS:
        _refused_kinds.clear()
    _refused_kinds.add(kind)


def _most_unsplit(room: int) -> int:
    """A call that needs more is split without a try. 0 if there is no such size."""
    if Setting.precedes_waiting and room_is_contested():
        return min(Setting.size or room, room // _SHARE_OF_A_PIECE)
    return Setting.size


@lru_cache(maxsize=_MOST_KINDS)
def _say_once(line: str) -> None:
    print_verbose_line(line)


def _give_up(refusal: Exception, why: str) -> None:
    is_busy = is_busy_error(refusal)
    count_failure(is_busy)
    set_verdict(refusal, busy=is_busy, details=f"inferpool: {why}")
    clear_frames(refusal)


@dataclass
class _Call:
    """A call that may need to be split."""

    run: Callable[[Any], Any]
    cut: Callable[[Any], Batch]
    name: bytes
    kind: int
    inputs: Any
    refusal: Callable[[str], BaseException]
    is_cancelled: Callable[[], bool] | None
    obstacle: str = ""
    row_bytes: int = 0  # 0 until something is known
    expected_bytes: int = 0  # of the whole call, if its rows were looked at before it ran
    has_started: bool = False  # whether the latest request got past the queue

    @cached_property
    def batch(self) -> Batch:
        batch = self.cut(self.inputs)
        self.row_bytes = batch.row_bytes
        return batch

    def splits_untried(self, expected: Estimate) -> bool:
        """An estimate may be too high, so with `auto` a smaller call must have needed more."""
        if expected.least > expected.room:
            return self.is_independent()
        lengths = (n for leaf in leaves(self.inputs) if is_array(leaf) for n in leaf.shape)
        replaces_guess = expected.is_guess and Setting.precedes_waiting
        looks_at_rows = replaces_guess or _most_unsplit(expected.room)
        if not looks_at_rows or max(lengths, default=0) < 2 * _FEWEST_ROWS:
            return False
        if not self.is_independent() or self.batch.rows < 2 * _FEWEST_ROWS:
            return False
        if not expected.is_guess:
            self.row_bytes = expected.need // self.batch.rows
        elif not self.row_bytes:
            self._measure_a_small_piece()
        self.expected_bytes = self.row_bytes * self.batch.rows
        # Measuring takes time, in which the room may have shrunk and other requests come.
        return 0 < _most_unsplit(estimate(self.kind, ()).room) < self.expected_bytes

    def run_in_pieces(self, was_refused: bool) -> Any:
        try:
            with mark(f"split {self.name.decode()} rows={self.batch.rows}"):
                result = self._join_pieces()
        except NotSplitError as obstacle:
            self._note_obstacle(obstacle)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            if is_limit_error(error):
                _give_up(error, "it was split, but a piece or the whole result did not fit")
            elif not was_refused:
                return self._run_whole_instead_of(error)
            raise
        else:
            lib.inferpool_private_count_split()
            _say_once(f"a call of {self.name.decode()} was split")
            return result
        return self.run_unsplit()

    def run_unsplit(self) -> Any:
        """With spilling on, this is the run that may spill."""
        try:
            return self._request(self.run, self.inputs, self.kind)
        except Exception as error:
            if is_limit_error(error):
                _give_up(error, f"it is not split: {self.obstacle}")
            raise

    def _run_whole_instead_of(self, failure: Exception) -> Any:
        """A piece's error may name the piece's shapes, or a row by its place in the piece."""
        try:
            return self._request(self.run, self.inputs, self.kind)
        except Exception as error:
            if not is_limit_error(error):
                error.__context__ = None if error.__context__ is failure else error.__context__
                raise
        raise failure

    def is_independent(self) -> bool:
        try:
            return not self.obstacle and bool(self.batch)
        except NotSplitError as obstacle:
            self._note_obstacle(obstacle)
            return False

    def _note_obstacle(self, obstacle: NotSplitError) -> None:
        self.obstacle = str(obstacle)
        _say_once(f"a call of {self.name.decode()} is not split: {obstacle}")

    def _request(
        self,
        run: Callable[[Any], Any],
        inputs: Any,
        kind: int,
        need: int = 0,
        splits_first: bool = False,
    ) -> Any:
        def start() -> Any:
            self.has_started = True
            return run(inputs)

        self.has_started = False
        return run_request(
            start,
            self.name,
            kind,
            inputs,
            expected_bytes=need,
            rerun=True,
            has_fallback=True,
            splits_first=splits_first,
            refusal=self.refusal,
            is_cancelled=self.is_cancelled,
        )

    def _run_piece(self, rows: slice) -> Any:
        count = rows.stop - rows.start
        need = count * self.row_bytes
        result = self._request(self.run, self.batch.inputs_of(rows), self.kind, need, count > 1)
        self._recall_need(rows)
        return result

    def _recall_need(self, rows: slice) -> bool:
        expected = estimate(self.kind, self.batch.inputs_of(rows))
        if not expected.is_guess:
            self.row_bytes = max(1, expected.need // (rows.stop - rows.start))
        return not expected.is_guess

    def _measure_a_small_piece(self) -> None:
        """Its result is dropped, so that a call which turns out to be small keeps its bits."""
        if not self._recall_need(rows := slice(0, _FEWEST_ROWS)):
            with suppress(Exception):  # the whole call will report it
                self._run_piece(rows)

    def _join_pieces(self) -> Any:
        output, piece, done, most = None, None, 0, self.batch.rows
        try:
            while done < self.batch.rows:
                count = min(most, self._rows_for_piece(done, output.nbytes if output else 0))
                rows = slice(done, done + count)
                try:
                    piece = self._run_piece(rows)
                except Exception as error:
                    if count == 1 or not (self.has_started and is_limit_error(error)):
                        raise
                    most = max(count // 2, min(count - 1, _FEWEST_ROWS))
                    continue
                output = output or self._make_output(piece, count)
                output.write(piece, rows)
                piece, done = None, rows.stop
            return output and output.result
        finally:
            del output, piece  # a traceback keeps this frame

    def _make_output(self, piece: Any, rows: int) -> Any:
        """A request of its own, since it may have to wait for room."""
        kind = hash((self.kind, Output))
        need = sum(getattr(leaf, "nbytes", 0) for leaf in leaves(piece)) * self.batch.rows // rows
        return self._request(lambda _: Output(self.batch, piece, rows), self.inputs, kind, need)

    def _rows_for_piece(self, done: int, output_bytes: int) -> int:
        """Half of the room or more is left to other requests."""
        left, room = self.batch.rows - done, estimate(self.kind, ()).room - output_bytes
        share = _SHARE_OF_A_PIECE if Setting.precedes_waiting else 2
        budget = min(Setting.size or room, room // share)
        fitting = max(budget // self.row_bytes if self.row_bytes else 0, _FEWEST_ROWS)
        # Even pieces, so that no single row is left over. The first is never the whole batch.
        pieces = max(min(-(-left // fitting), left // _FEWEST_ROWS), 1 if done else 2)
        return left // pieces
