"""Busy or too large, what is learned from either, and what a refusal leaves behind."""

import asyncio
import gc
import pickle
import traceback

import inferpool
from support import MIB
from support.hooked import error_of, in_new_process
from support.turns import (
    Held,
    in_background,
    is_too_large,
    serve,
    take,
    teach,
    until,
    until_waiting,
)


@in_new_process
def test_a_low_estimate_fails_as_busy_and_the_next_such_request_runs_alone():
    inferpool.configure(limit="100MiB")
    teach(other=40, greedy=10)
    other = Held("other", 40)
    error = error_of(serve, "greedy", 80)
    wrappers = [RuntimeError(error), RuntimeError("failed")]
    wrappers[1].__cause__ = error
    for each in (error, *wrappers, pickle.loads(pickle.dumps(error))):
        assert inferpool.is_limit_error(each)
        assert inferpool.is_busy_error(each)
    assert not inferpool.is_busy_error(RuntimeError("the server is (busy: yes)"))
    again = Held("greedy", 80)
    assert not again.runs
    other.end(), again.end()


@in_new_process
def test_a_rerun_is_alone_first_in_line_and_free_of_the_first_attempt():
    inferpool.configure(limit="100MiB")
    teach(other=40)
    seen = []

    @inferpool.request("greedy", rerun=True)
    def greedy(mib):
        stats = inferpool.stats()
        seen.append((stats.requests_running, stats.live_bytes // MIB))
        return len([take(mib / 2), take(mib / 2)])

    greedy(10)
    other = Held("other", 40)
    result = in_background(greedy, 80)
    until_waiting(1)
    later = Held("other", 40)
    assert not later.runs
    other.end()
    assert result.result() == 2
    later.end()
    assert seen == [(1, 0), (2, 40), (1, 0)]
    stats = inferpool.stats()
    assert (stats.reruns, stats.busy_refusals) == (1, 0)


@in_new_process
def test_a_coroutine_is_rerun_and_is_too_large_if_refused_again():
    inferpool.configure(limit="100MiB")
    teach(other=10, greedy=10)
    other, calls = Held("other", 10), []

    @inferpool.request("greedy", rerun=True)
    async def greedy():
        calls.append(None)
        return [take(60), take(60)]

    in_background(lambda: (until_waiting(1), other.end()))
    assert is_too_large(error_of(asyncio.run, greedy()))
    assert len(calls) == 2


@in_new_process
def test_what_is_known_to_be_too_large_is_told_at_once_and_spoils_nothing():
    inferpool.configure(limit="100MiB", wait="5s")
    serve("a", 10, size=10)
    first = error_of(serve, "a", 200, 200)
    assert is_too_large(first)
    assert "needs at least 200.0 MiB" in str(first)
    running = [Held("a", 10, 10) for _ in range(8)]
    assert all(each.runs for each in running)
    assert is_too_large(error_of(serve, "a", 0, 300))
    stats = inferpool.stats()
    assert (stats.too_large_refusals, stats.waited_ns) == (2, 0)
    for each in running:
        each.end()


@in_new_process
def test_too_large_is_forgotten_once_there_is_more_room():
    inferpool.configure(limit="100MiB")
    results = take(60)
    assert is_too_large(error_of(serve, "a", 60, 60))
    del results
    serve("a", 60, 60)
    assert is_too_large(error_of(serve, "a", 150, 150))
    inferpool.configure(limit="200MiB")
    serve("a", 150, 150)


@in_new_process
def test_too_large_is_not_remembered_where_size_does_not_tell():
    inferpool.configure(limit="100MiB")
    assert is_too_large(error_of(serve, "no size", 200))
    serve("no size", 1)
    serve("poor size", 1, 5)
    assert is_too_large(error_of(serve, "poor size", 200, 5))
    serve("poor size", 1, 5)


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
def test_measuring_leaves_the_reported_peak_as_it_is():
    inferpool.configure(limit="100MiB")
    take(50)
    with inferpool.request("a"):
        take(10)
        assert inferpool.stats().peak_live_bytes == 50 * MIB
        inferpool.reset_peak()
    assert inferpool.stats().peak_live_bytes == 0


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

    errors = [error_of(handler) for _ in range(8)]  # all but the first are turned away unstarted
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


@in_new_process
def test_a_request_waits_a_moment_for_the_results_of_the_one_before():
    inferpool.configure(limit="100MiB")
    model = inferpool.request("model", size=1)(lambda: take(70))
    results = model()
    # Results that stay: the wait ends, and what has fitted before is not called too large.
    assert inferpool.is_busy_error(in_background(model).exception())
    del results
    results = model()
    later = in_background(model)
    until(lambda: later.done() or inferpool.stats().requests_waiting)
    del results
    later.result()
