"""Requests whose memory or whose parts are on other threads than their own."""

import asyncio
import contextlib
import subprocess
import sys
import threading
from pathlib import Path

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
def test_a_task_left_from_a_refused_run_is_no_part_of_the_rerun_that_waits():
    inferpool.configure(limit="100MiB", wait="20s")
    teach(other=55, greedy=10, late=20)
    other, left_over = Held("other", 55), []

    def late():
        until_waiting(1)
        ender = in_background(lambda: (until_waiting(2), other.end()))
        serve("late", 50)
        ender.result()

    @inferpool.request("greedy", rerun=True)
    async def greedy():
        if not left_over:
            left_over.append(asyncio.create_task(asyncio.to_thread(late)))
        return take(60).nbytes

    async def main():
        assert await greedy() == 60 * MIB
        await left_over[0]

    asyncio.run(asyncio.wait_for(main(), 30))
    stats = inferpool.stats()
    assert (stats.requests_running, stats.requests_waiting, stats.busy_refusals) == (0, 0, 0)


@in_new_process
def test_each_coroutine_gets_the_verdict_of_its_own_refusal():
    inferpool.configure(limit="100MiB")
    teach(other=55, a=1)
    other = Held("other", 55)

    async def refused(mib, both_refused):
        async with inferpool.request("a"):
            error = error_of(take, mib)
            await both_refused
            raise error

    async def main(sizes):
        both_refused = asyncio.ensure_future(asyncio.sleep(0.01))
        calls = [refused(mib, both_refused) for mib in sizes]
        return await asyncio.gather(*calls, return_exceptions=True)

    for sizes in ((60, 200), (200, 60)):
        errors = dict(zip(sizes, asyncio.run(main(sizes)), strict=True))
        assert inferpool.is_busy_error(errors[60])
        assert is_too_large(errors[200])
    other.end()


def assert_small(name):
    """Four run at once, with no wait."""
    waited_ns = inferpool.stats().waited_ns
    running = [Held(name, 1, 1) for _ in range(4)]
    for each in running:
        each.end()
    assert inferpool.stats().waited_ns == waited_ns


@in_new_process
def test_what_other_threads_freed_before_a_request_is_not_its_need():
    inferpool.configure(limit="100MiB")
    teach(stream=1)
    stream = Held("stream", 1)
    take(60)
    serve("small", 1, size=1)
    assert_small("small")
    stream.end()


@in_new_process
def test_nor_is_what_they_still_hold():
    inferpool.configure(limit="100MiB")
    teach(stream=1)
    stream, cache = Held("stream", 1), take(40)
    serve("small", 1, size=1)
    assert_small("small")
    stream.end()
    del cache


@in_new_process
def test_nor_are_inputs_that_earlier_requests_have_freed():
    inferpool.configure(limit="100MiB")
    teach(stream=1, consume=1)
    stream = Held("stream", 1)
    for _ in range(30):
        inputs = take(4)
        with inferpool.request("consume"):
            del inputs
    serve("small", 1, size=1)
    assert_small("small")
    stream.end()


@in_new_process
def test_weights_stay_weights_when_another_thread_frees_a_block_of_a_request():
    inferpool.configure(limit="100MiB")
    weights = take(40)
    with inferpool.request("a"):
        in_background([take(12)].clear).result()
    error = error_of(serve, "b", 62)
    assert is_too_large(error)
    assert f"beside the {weights.nbytes / MIB} MiB" in str(error)


@in_new_process
def test_a_hundred_threads_may_be_blocked_at_once():
    inferpool.configure(limit="100MiB", wait="20s")
    teach(a=0.75)
    barrier = threading.Barrier(100)

    @inferpool.request("a", rerun=True)
    def outgrow(first_run):
        held = take(0.75)
        if first_run:
            first_run.pop().wait(20)
        return held.nbytes + take(30).nbytes

    for each in [in_background(outgrow, [barrier]) for _ in range(100)]:
        each.result()


@in_new_process
def test_what_a_request_hands_to_another_thread_to_free_is_not_its_need():
    inferpool.configure(limit="100MiB")
    weights = take(20)
    with inferpool.request("producer", size=1):
        for _ in range(100):
            in_background([take(2)].clear).result()
    assert_small("producer")
    assert f"beside the {weights.nbytes / MIB} MiB" in str(error_of(serve, "b", 90))


@in_new_process
def test_a_new_thread_is_not_taken_for_one_that_began_a_request_and_has_ended():
    inferpool.configure(limit="100MiB", wait="20s")
    teach(a=60)
    stack, tensors = contextlib.ExitStack(), []

    def begin():
        stack.enter_context(inferpool.request("a"))
        tensors.append(take(60))

    first = threading.Thread(target=begin)
    first.start()
    first.join()
    until(lambda: not Path(f"/proc/self/task/{first.native_id}").exists())
    second = Held("a", 60)
    tensors.clear()
    stack.close()
    second.end()


EXITS_WHILE_THREADS_WAIT = """
import sys, threading, time, inferpool

def take(mib):
    return inferpool.default_pool().empty(mib << 20, "uint8", capacity=mib << 20)

class FreedLast(list):
    def __del__(self, sleep=time.sleep):
        while self:
            sleep(0.03)  # the waiting threads end when they next take the GIL
            self.pop()

inferpool.configure(limit="100MiB")
with inferpool.request("a"):
    sys.results = FreedLast(take(15) for _ in range(4))
threading.stack_size(64 << 20)  # too large for libc to keep mapped once a thread has ended
for _ in range(3):
    threading.Thread(target=take, args=[90], daemon=True).start()
time.sleep(0.1)
"""


def test_the_process_may_exit_while_daemon_threads_wait_in_allocations():
    subprocess.run([sys.executable, "-c", EXITS_WHILE_THREADS_WAIT], check=True, timeout=60)
