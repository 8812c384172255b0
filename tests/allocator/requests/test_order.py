"""Who waits, and who goes first."""

import asyncio
import contextlib
import gc
import os
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import inferpool
from support import run_python
from support.admission import Held, in_background, serve, take, teach, until_waiting
from support.hooked import error_of, in_new_process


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
    teach(a=60)
    first, second = Held("a", 60), Held("a", 60)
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
    for fact in ("'a'", "INFERPOOL_WAIT", "about 67.2 MiB", "90.0 MiB", "10.0 MiB", "1 other"):
        assert fact in str(error)
    stats = inferpool.stats()
    assert (stats.busy_refusals, stats.too_large_refusals, stats.refusals) == (1, 0, 1)
    del weights


@in_new_process
def test_work_inside_a_request_is_served_on_any_thread():
    inferpool.configure(limit="100MiB", wait="5s")
    executor = ThreadPoolExecutor(1)
    executor.submit(int).result()

    async def outer():
        async with inferpool.request("outer"):
            serve("inner", 10)
            await asyncio.to_thread(serve, "inner", 60)
            assert inferpool.stats().waited_ns == 0
            await asyncio.get_running_loop().run_in_executor(executor, serve, "inner", 30)
            thread = threading.Thread(target=serve, args=("inner", 60))
            thread.start()
            await asyncio.to_thread(thread.join)

    asyncio.run(outer())
    first, second = Held("outer", 60), Held("outer", 60)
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
    teach(a=60)
    holder = Held("a", 60)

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
        serve("inside the part", 1)

    async def main():
        task = asyncio.create_task(inferpool.request("a")(asyncio.to_thread)(part))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        running = inferpool.stats().requests_running
        may_end.set()
        return running

    assert asyncio.run(main()) == 1
    assert (inferpool.stats().requests_running, inferpool.stats().waited_ns) == (0, 0)


@in_new_process
def test_ctrl_c_ends_a_wait_and_leaks_no_place():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    inferpool.configure(limit="100MiB")
    teach(a=60)
    holder = Held("a", 60)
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


@in_new_process
def test_unknown_requests_never_wait_under_an_ample_limit():
    inferpool.configure(limit="16GiB")
    running = [Held(f"new {number}", 1) for number in range(8)]
    assert all(each.runs for each in running)
    for each in running:
        each.end()


@pytest.mark.parametrize("known", [False, True])
@in_new_process
def test_requests_that_wait_for_each_other_all_start_while_the_room_is_free(known):
    inferpool.configure(limit="100MiB")
    if known:
        teach(a=80)
    barrier = threading.Barrier(8)
    meet = inferpool.request("a")(lambda: (take(0.25), barrier.wait(20)))
    for each in [in_background(meet) for _ in range(8)]:
        each.result()


@in_new_process
def test_small_requests_pass_a_large_one_and_others_do_not():
    inferpool.configure(limit="100MiB")
    teach(running=55, head=70, middling=25, small=4)
    running, head = Held("running", 55), Held("head", 70)
    middling, small = Held("middling", 25), Held("small", 4)
    assert (head.runs, middling.runs, small.runs) == (False, False, True)
    running.end()
    head.until_running()
    for each in (head, small, middling):
        each.end()


@in_new_process
def test_a_request_that_outgrows_its_estimate_waits_in_the_allocation():
    inferpool.configure(limit="100MiB")
    teach(other=55, greedy=10)
    other, greedy = Held("other", 55), Held("greedy", 80)
    assert (greedy.runs, inferpool.stats().requests_waiting) == (False, 1)
    other.end(), greedy.end()
    assert inferpool.stats().refusals == 0


@in_new_process
def test_an_allocation_outside_requests_waits_for_one_that_runs():
    inferpool.configure(limit="100MiB")
    other = Held("other", 70)
    result = in_background(take, 70)
    other.end()
    assert result.result().nbytes == 70 << 20


@in_new_process
def test_tasks_may_share_one_request_object_through_exit_stacks():
    inferpool.configure(limit="100MiB")
    teach(a=1)
    shared = inferpool.request("a")

    async def hold(done):
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(shared)
            await done.wait()
            with inferpool.request("inner"):  # a part, unless this task's request has ended
                return inferpool.stats().requests_running

    async def main():
        events = asyncio.Event(), asyncio.Event()
        tasks = [asyncio.create_task(hold(event)) for event in events]
        await asyncio.sleep(0)
        for running, event, task in zip((2, 1), events, tasks, strict=True):
            event.set()
            assert await task == running

    asyncio.run(main())
    assert inferpool.stats().requests_running == 0


@in_new_process
def test_an_abandoned_stream_gives_its_room_to_one_that_waits():
    inferpool.configure(limit="100MiB")
    teach(stream=60)
    gc.set_threshold(1 << 30)

    def stream():
        with inferpool.request("stream"):
            cache = take(60)
            yield cache.nbytes

    cycle = [stream()]
    cycle.append(cycle)
    in_background(next, cycle[0]).result()
    del cycle
    serve("stream", 60)


@in_new_process
def test_needs_are_kept_for_a_thousand_names():
    inferpool.configure(limit="100MiB")
    teach(**{f"model {number}": 1 for number in range(1000)})
    running = [Held(f"model {number}", 1) for number in range(4)]
    assert inferpool.stats().waited_ns == 0
    for each in running:
        each.end()


@pytest.mark.large
def test_a_request_may_wait_for_one_in_a_thread_pool_of_gevent():
    done = run_python("""
        from gevent import get_hub, monkey
        monkey.patch_all()
        import inferpool
        inferpool.configure(limit="100MiB", wait="20s")
        pool = inferpool.default_pool()
        inner = inferpool.request("inner")(lambda: pool.empty(1 << 20, "uint8").nbytes)
        for _ in range(2):
            with inferpool.request("outer"):
                print(get_hub().threadpool.apply(inner))
    """)
    assert done.stdout.split() == [str(1 << 20)] * 2, done.stderr
