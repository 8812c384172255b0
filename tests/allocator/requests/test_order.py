"""Who waits, and who goes first."""

import asyncio
import os
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import inferpool
from support import run_python
from support.hooked import error_of, in_new_process
from support.turns import Held, in_background, serve, take, teach, until_waiting


@in_new_process
def test_requests_run_together_as_far_as_their_needs_fit():
    inferpool.configure(limit="100MiB")
    teach(a=40)
    first, second, third = (Held("a", 40) for _ in range(3))
    assert (first.runs, second.runs, third.runs) == (True, True, False)
    stats = inferpool.stats()
    assert (stats.requests_running, stats.requests_waiting, stats.waited_ns) == (2, 1, 0)
    first.end()
    third.until_running()
    second.end(), third.end()
    stats = inferpool.stats()
    assert (stats.requests_running, stats.refusals) == (0, 0)
    assert stats.waited_seconds > 0


@in_new_process
def test_a_request_of_unknown_need_or_larger_than_any_seen_runs_alone():
    inferpool.configure(limit="100MiB")
    teach(small=1)
    serve("sized", 1, size=10)
    for name, size in (("new", None), ("sized", 11)):
        before, stranger = Held("small", 1), Held(name, 1, size)
        after = Held("small", 1)
        assert (before.runs, stranger.runs, after.runs) == (True, False, False)
        before.end()
        stranger.until_running()
        assert inferpool.stats().requests_waiting == 1
        stranger.end(), after.end()


@in_new_process
def test_a_request_passes_only_if_that_cannot_delay_the_head():
    inferpool.configure(limit="100MiB")
    teach(running=40, head=70, middling=35, small=10)
    running, head = Held("running", 40), Held("head", 70)
    middling, small = Held("middling", 35), Held("small", 10)
    assert (head.runs, middling.runs) == (False, False)
    small.until_running()
    running.end()
    head.until_running()
    for each in (head, small, middling):
        each.end()


@in_new_process
def test_with_no_limit_or_no_wait_nothing_waits():
    for settings in ({"limit": None}, {"limit": "100MiB", "wait": 0}):
        inferpool.configure(**settings)
        both = Held("a", 40), Held("a", 40)
        assert all(each.runs for each in both)
        assert inferpool.stats().requests_running == 0
        for each in both:
            each.end()


@in_new_process
def test_lifting_the_limit_ends_the_waiting():
    inferpool.configure(limit="100MiB")
    first, second = Held("a"), Held("a")
    assert not second.runs
    inferpool.configure(limit=None)
    second.until_running()
    first.end(), second.end()


@in_new_process
def test_a_request_that_waits_too_long_is_busy_and_says_who_held_the_rest():
    inferpool.configure(limit="100MiB", wait="50ms")
    weights = take(10)
    teach(a=64)
    first = Held("a", 64)
    error = error_of(serve, "a", 64)
    first.end()
    assert isinstance(error, inferpool.PoolLimitError)
    assert inferpool.is_busy_error(error)
    for fact in ("'a'", "INFERPOOL_WAIT", "needs about 67.0 MiB", "90.0 MiB", "10.0 MiB", "1 here"):
        assert fact in str(error)
    stats = inferpool.stats()
    assert (stats.busy_refusals, stats.too_large_refusals, stats.refusals) == (1, 0, 1)
    del weights


@in_new_process
def test_an_overdrawn_process_admits_nothing():
    from inferpool._ffi import ffi, lib

    inferpool.configure(limit="8MiB")
    pool, block = inferpool.default_pool()._handle, ffi.new("void **")
    lib.inferpool_allocate_with(pool, 16 << 20, 0, 0, lib.INFERPOOL_OVERDRAW, block, ffi.NULL)
    held = Held("a", 1)
    assert not held.runs
    lib.inferpool_free(pool, block[0])
    held.until_running()
    held.end()


@in_new_process
def test_work_inside_a_request_is_part_of_it_on_any_thread():
    inferpool.configure(limit="100MiB", wait="5s")
    executor = ThreadPoolExecutor(1)
    executor.submit(int).result()

    async def outer():
        async with inferpool.request("outer"):
            serve("inner", 10)
            await asyncio.to_thread(serve, "inner", 20)
            await asyncio.get_running_loop().run_in_executor(executor, serve, "inner", 30)
            thread = threading.Thread(target=serve, args=("inner", 60))
            thread.start()
            await asyncio.to_thread(thread.join)

    asyncio.run(outer())
    assert inferpool.stats().waited_ns == 0
    first, second = Held("outer"), Held("outer")
    assert not second.runs  # the parts' need is the request's
    first.end(), second.end()


@in_new_process
def test_a_worker_that_a_request_waits_for_through_a_queue_is_let_in():
    inferpool.configure(limit="100MiB")
    jobs, answers = queue.Queue(), queue.Queue()
    worker = in_background(lambda: answers.put(serve(jobs.get(), 1)))
    with inferpool.request("outer"):
        jobs.put("inner")
        answers.get(timeout=20)
    worker.result()


@in_new_process
def test_a_waiting_request_that_has_the_only_thread_of_an_executor_is_let_in():
    inferpool.configure(limit="100MiB")
    executor, has_begun = ThreadPoolExecutor(1), threading.Event()
    waiter = executor.submit(lambda: (has_begun.wait(), serve("waiter", 1)))

    async def outer():
        async with inferpool.request("outer"):
            has_begun.set()
            await asyncio.get_running_loop().run_in_executor(executor, int)

    asyncio.run(outer())
    waiter.result()


@in_new_process
def test_a_thread_does_not_wait_for_its_own_coroutine():
    inferpool.configure(limit="100MiB", wait="5s")

    async def hold(done):
        async with inferpool.request("a"):
            await done.wait()

    async def main():
        done = asyncio.Event()
        holder = asyncio.create_task(hold(done))
        await asyncio.sleep(0)
        serve("b", 1)
        done.set()
        await holder

    asyncio.run(main())
    assert inferpool.stats().waited_ns == 0


@in_new_process
def test_a_coroutine_waits_without_blocking_its_loop_and_can_be_cancelled():
    inferpool.configure(limit="100MiB")
    holder = Held("a")

    @inferpool.request("a")
    async def work():
        return "done"

    async def main():
        cancelled, patient = asyncio.create_task(work()), asyncio.create_task(work())
        await asyncio.to_thread(until_waiting, 2)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert inferpool.stats().requests_waiting == 1
        holder.end()
        return await patient

    assert asyncio.run(main()) == "done"
    assert inferpool.stats().requests_running == 0


@in_new_process
def test_a_cancelled_request_keeps_its_place_while_its_thread_works_on():
    inferpool.configure(limit="100MiB")
    started, may_end = threading.Event(), threading.Event()

    @inferpool.request("part")
    def part():
        started.set()
        may_end.wait()

    async def main():
        task = asyncio.create_task(inferpool.request("a")(asyncio.to_thread)(part))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        running = inferpool.stats().requests_running
        may_end.set()
        return running

    assert asyncio.run(main()) == 1
    assert inferpool.stats().requests_running == 0


@in_new_process
def test_ctrl_c_ends_a_wait_and_leaks_no_place():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    inferpool.configure(limit="100MiB")
    holder = Held("a")
    in_background(lambda: (until_waiting(1), os.kill(os.getpid(), signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt) as kept:
        serve("a", 1)
    assert inferpool.stats().requests_waiting == 0
    holder.end()
    assert inferpool.stats().requests_running == 0
    del kept


@in_new_process
def test_coroutines_may_share_one_request_object():
    inferpool.configure(limit="100MiB")
    teach(a=40)
    shared = inferpool.request("a")

    async def hold(done):
        async with shared:
            await done.wait()
            serve("unknown", 1)  # would wait, were this no longer inside its own request

    async def main():
        events = asyncio.Event(), asyncio.Event()
        tasks = [asyncio.create_task(hold(event)) for event in events]
        await asyncio.sleep(0)
        for left, event, task in zip((1, 0), events, tasks, strict=True):
            event.set()
            await task
            assert inferpool.stats().requests_running == left

    asyncio.run(main())


def test_the_first_request_may_come_after_the_main_thread_has_ended():
    done = run_python("""
        import inferpool, threading
        inferpool.configure(limit="8MiB")
        def late(request=inferpool.request):
            threading.main_thread().join()
            with request("a"):
                print("served")
        threading.Thread(target=late).start()
    """)
    assert (done.stdout, done.stderr) == ("served\n", "")


@pytest.mark.parametrize(
    ("misuse", "error_type"),
    [
        (lambda: inferpool.request(len), TypeError),
        (lambda: inferpool.request("a", size="12"), TypeError),
        (lambda: inferpool.request("a", size=-1), ValueError),
        (lambda: inferpool.request("a", size=float("nan")), ValueError),
        (lambda: inferpool.request("a", rerun=True).__enter__(), TypeError),
        (lambda: inferpool.request("a")(lambda: (yield)), TypeError),
    ],
)
def test_misuse(misuse, error_type):
    with pytest.raises(error_type, match=r"^inferpool: "):
        misuse()
