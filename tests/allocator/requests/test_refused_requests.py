"""Busy or too large, what is learned from either, and what a refusal leaves behind."""

import asyncio
import gc
import pickle
import threading
import traceback

import pytest

import inferpool
from support import MIB
from support.admission import (
    Held,
    in_background,
    is_too_large,
    serve,
    take,
    teach,
    until,
    until_waiting,
)
from support.hooked import error_of, in_new_process


@in_new_process
def test_too_large_follows_the_room():
    inferpool.configure(limit="100MiB")
    results = take(60)
    assert is_too_large(error_of(serve, "a", 60, 60))
    del results
    serve("a", 60, 60)
    assert is_too_large(error_of(serve, "a", 150, 150))
    inferpool.configure(limit="200MiB")
    serve("a", 150, 150)


@in_new_process
def test_room_follows_the_limit_and_what_is_held_outside_requests():
    inferpool.configure(limit="100MiB")
    teach(a=40)

    def two_fit():
        first, second = Held("a", 40), Held("a", 40)
        fit = second.runs
        first.end(), second.end()
        return fit

    assert two_fit()
    weights = take(30)
    assert not two_fit()
    inferpool.configure(limit="130MiB")
    assert two_fit()
    del weights


@in_new_process
def test_a_need_that_was_high_once_comes_down():
    inferpool.configure(limit="100MiB")
    serve("a", 80, size=1)
    for _ in range(7):
        serve("a", 10, size=1)
    both = Held("a", 10, 1), Held("a", 10, 1)
    assert all(each.runs for each in both)
    for each in both:
        each.end()


@in_new_process
def test_another_pools_refusal_is_left_alone():
    inferpool.configure(limit="100MiB")
    own = inferpool.Pool(limit="4MiB")
    error = error_of(inferpool.request("a", 1, rerun=True)(own.empty), 8 * MIB)
    assert "the request" not in str(error)
    assert inferpool.stats().too_large_refusals == 0


@in_new_process
def test_kept_refusals_keep_no_tensors():
    inferpool.configure(limit="100MiB")

    def model():
        activations = take(30)
        return activations, take(200)

    @inferpool.request("decorated")
    async def decorated():
        inputs = take(20)
        return inputs, await asyncio.to_thread(model)

    async def with_block():
        async with inferpool.request("block"):
            inputs = take(20)
            return inputs, model()

    async def main():
        calls = [work() for work in (decorated, with_block) for _ in range(6)]
        return await asyncio.gather(*calls, return_exceptions=True)

    errors = asyncio.run(main())
    serve("next", 95)
    assert inferpool.stats().live_bytes == 0
    for error in errors:
        assert "refused 200.0 MiB" in str(error)
        assert traceback.extract_tb(error.__traceback__)[0].name in ("call", "with_block")


@in_new_process
def test_a_suspended_generator_in_a_traceback_is_not_closed():
    inferpool.configure(limit="100MiB")

    def worker():
        while True:
            try:
                take(200)
            except MemoryError as error:
                yield error

    errors = worker()

    @inferpool.request("a")
    def pass_on():
        raise next(errors)

    for _ in range(2):
        assert is_too_large(error_of(pass_on))


@in_new_process
def test_kept_refusals_keep_no_inputs_of_their_callers():
    inferpool.configure(limit="100MiB")
    model = inferpool.request("model", size=1)(lambda inputs: take(200))

    def handler():
        inputs = take(20)
        model(inputs)

    errors = [error_of(handler) for _ in range(8)]
    assert all("'model'" in str(error) for error in errors)
    serve("next", 95)


@in_new_process
def test_a_dropped_refusal_needs_no_collector_to_free_its_callers():
    inferpool.configure(limit="100MiB")
    gc.disable()

    @inferpool.request("model")
    async def model():
        take(200)

    async def handler():
        inputs = take(20)
        return inputs, await model()

    async def main():
        await asyncio.gather(handler(), return_exceptions=True)

    asyncio.run(main())
    assert inferpool.stats().live_bytes == 0


def deadlock(greedy):
    """Runs `greedy` beside an older request, when each holds 40 MiB and wants 30 more."""
    has_first_half = threading.Event()
    with inferpool.request("older"):
        held = [take(40)]
        result = in_background(greedy, has_first_half)
        assert has_first_half.wait(20)
        until_waiting(1)
        held.append(take(30))
        del held
    return result


def grow(has_first_half):
    first = take(40)
    has_first_half.set()
    return first.nbytes + take(30).nbytes


@in_new_process
def test_of_two_that_block_each_other_the_younger_is_busy():
    inferpool.configure(limit="100MiB")
    teach(older=40, greedy=40)
    error = deadlock(inferpool.request("greedy")(grow)).exception()
    for each in (error, RuntimeError(error), pickle.loads(pickle.dumps(error))):
        assert inferpool.is_busy_error(each)
    for fact in ("other requests hold the room", "at least 70.0 MiB", "1 other request has"):
        assert fact in str(error)
    assert inferpool.stats().busy_refusals == 1


@in_new_process
def test_one_that_can_be_rerun_is_served_instead():
    inferpool.configure(limit="100MiB")
    teach(older=40, greedy=40)
    assert deadlock(inferpool.request("greedy", rerun=True)(grow)).result() == 70 * MIB
    stats = inferpool.stats()
    assert (stats.reruns, stats.busy_refusals) == (1, 0)


@in_new_process
def test_a_coroutine_never_waits_in_an_allocation_and_is_rerun():
    inferpool.configure(limit="100MiB")
    teach(other=55, greedy=10)
    other, calls = Held("other", 55), []

    @inferpool.request("greedy", rerun=True)
    async def greedy():
        calls.append(None)
        return take(60).nbytes

    in_background(lambda: (until_waiting(1), other.end()))
    assert asyncio.run(greedy()) == 60 * MIB
    assert len(calls) == 2


@pytest.mark.parametrize("where", ["own thread", "another thread"])
@in_new_process
def test_a_request_that_grows_past_the_room_is_too_large(where):
    inferpool.configure(limit="100MiB")

    def work():
        return [take(30) for _ in range(4)]

    call = work if where == "own thread" else lambda: in_background(work).result()
    error = error_of(inferpool.request("a")(call))
    assert is_too_large(error)
    assert "it needs at least 120.0 MiB" in str(error)


@in_new_process
def test_a_block_larger_than_the_room_is_too_large_in_any_company_and_spoils_nothing():
    inferpool.configure(limit="100MiB")
    serve("a", 10, size=10)
    running = [Held("a", 10, 10) for _ in range(4)]
    error = error_of(serve, "a", 200, 10)
    assert is_too_large(error)
    assert "needs at least 200.0 MiB" in str(error)
    serve("a", 10, size=10)
    stats = inferpool.stats()
    assert (stats.too_large_refusals, stats.waited_ns) == (1, 0)
    for each in running:
        each.end()


@in_new_process
def test_results_are_waited_for_and_never_make_a_request_too_large():
    inferpool.configure(limit="100MiB")
    model = inferpool.request("model", size=1)(lambda: take(70))
    results = model()
    error = error_of(model)
    assert inferpool.is_busy_error(error)
    assert "earlier results" in str(error)
    later = in_background(model)
    until(lambda: later.done() or inferpool.stats().requests_waiting)
    del results
    later.result()
