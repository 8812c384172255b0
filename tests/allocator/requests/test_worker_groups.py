"""Requests of several processes under one shared limit."""

import asyncio
import contextlib
import multiprocessing
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import inferpool
from inferpool._admission import run_request
from support.admission import PATIENCE_SECONDS, Held, is_too_large, serve, take, teach, until
from support.hooked import error_of, in_new_process

forking = multiprocessing.get_context("fork")


def share(limit="100MiB"):
    inferpool.configure(shared_limit=limit, group=f"test-turns-{os.getpid()}")


class Sibling:
    """A process that holds a request as `Held` does."""

    def __init__(self, name, mib):
        self._pipe, other_end = forking.Pipe()
        self.process = forking.Process(target=self._run, args=(other_end, name, mib), daemon=True)
        self.process.start()
        self.ran_at_once = self._pipe.recv()

    @staticmethod
    def _run(pipe, name, mib):
        held = Held(name, mib)
        pipe.send(held.runs)
        pipe.recv()
        held.end()

    def end(self):
        self._pipe.send(None)
        self.process.join()
        assert self.process.exitcode == 0


@in_new_process
def test_workers_share_the_room_and_keep_their_order():
    share()
    teach(first=55, second=20, large=70, small=2)
    inferpool.trim()
    first, second, head = Sibling("first", 55), Sibling("second", 20), Sibling("large", 70)
    assert (first.ran_at_once, second.ran_at_once, head.ran_at_once) == (True, True, False)
    second.end()
    later, small = Held("second", 20), Held("small", 2)
    assert (later.runs, small.runs) == (False, True)
    first.end(), head.end(), later.end(), small.end()


@in_new_process
def test_a_request_that_outgrows_its_estimate_waits_for_another_worker():
    share()
    teach(a=55, greedy=10)
    inferpool.trim()
    sibling, greedy = Sibling("a", 55), Held("greedy", 70)
    assert not greedy.runs
    assert is_too_large(error_of(serve, "huge", 120))
    sibling.end(), greedy.end()


@in_new_process
def test_a_killed_worker_holds_nobody_up_and_a_stopped_one_loses_its_place():
    share()
    teach(a=60)
    inferpool.trim()
    running, waiting = Sibling("a", 60), Sibling("a", 60)
    held = Held("a", 60)
    assert not held.runs
    os.kill(waiting.process.pid, signal.SIGSTOP)
    running.process.kill()
    try:
        held.end()
    finally:
        waiting.process.kill()


def stop_with_a_cache(mib):
    inferpool.configure(release_after="1h")
    serve("large", mib)
    os.kill(os.getpid(), signal.SIGSTOP)


@in_new_process
def test_a_stopped_workers_cache_makes_a_request_busy_and_not_too_large():
    share()
    sibling = forking.Process(target=stop_with_a_cache, args=(80,))
    sibling.start()
    try:
        os.waitid(os.P_PID, sibling.pid, os.WSTOPPED | os.WNOWAIT)
        for mib in (40, 70):
            assert inferpool.is_busy_error(error_of(serve, "small", mib))
    finally:
        sibling.kill()


def stop_inside_a_request(name, mib):
    with inferpool.request(name):
        stop_with_a_cache(mib)


@in_new_process
def test_a_stopped_workers_cache_is_part_of_what_its_request_reserves():
    share()
    teach(a=55, b=20)
    inferpool.trim()
    inferpool.configure(wait="1s")
    sibling = forking.Process(target=stop_inside_a_request, args=("a", 55))
    sibling.start()
    try:
        os.waitid(os.P_PID, sibling.pid, os.WSTOPPED | os.WNOWAIT)
        assert inferpool.is_limit_error(error_of(take, 60))  # it asks for the cache, in vain
        serve("b", 20)
        assert inferpool.stats().busy_refusals == 0
    finally:
        sibling.kill()


@in_new_process
def test_a_child_forked_inside_a_request_does_not_wait_for_it():
    share()

    def fork():
        # The usual way out would have the child join the executor's thread, which is itself.
        child = forking.Process(target=lambda: (serve("inner", 1), os._exit(0)))
        child.start()
        child.join()
        return child.exitcode

    assert inferpool.request("plain")(fork)() == 0
    assert asyncio.run(inferpool.request("on a thread")(asyncio.to_thread)(fork)) == 0


@in_new_process
def test_an_overdue_call_borrows_idle_room_although_an_older_one_waits():
    share()
    inferpool.configure(wait="4s")

    def call(name, mib):
        return run_request(lambda: take(mib).nbytes, name.encode(), hash(name), ())

    teach(outer=80, large=70)
    call("inner", 20)
    outer, large = Held("outer", 55), Held("large", 70)
    call("inner", 20)
    assert inferpool.stats().requests_waiting == 1
    outer.end(), large.end()


def storm(seed, served, answered, is_over):
    """Threads and coroutines, with nested requests, wrong sizes, forks and cancellations."""
    dice = random.Random(seed)

    def work(size):
        held = take(size * dice.choice([1, 1, 1, 1, 3]))
        if dice.random() < 0.2:
            serve("nested", 1)
        if dice.random() < 0.02:
            if not (child := os.fork()):
                with contextlib.suppress(MemoryError):
                    serve("child", 1)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        del held

    async def in_block(size):
        async with inferpool.request("block", size):
            await asyncio.to_thread(work, size)

    async def cancelled(size):
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(in_block(size), dice.random() / 200)

    async def on_thread(size):
        rerun = inferpool.request("thread", lambda size: size, rerun=True)(work)
        await asyncio.get_running_loop().run_in_executor(threads, rerun, size)

    async def client(number, way):
        while not is_over.value:
            with contextlib.suppress(MemoryError):
                await way(dice.choice([*range(1, 12), 200]))
                served[number] += 1
            answered[number] += 1
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(client, range(len(served)), [in_block, cancelled, on_thread] * 2))

    with ThreadPoolExecutor(2) as threads:
        asyncio.run(main())
    stats = inferpool.stats()
    assert (stats.requests_running, stats.requests_waiting) == (0, 0)


@pytest.mark.parametrize("seed", [1, 2])
@in_new_process
def test_no_client_starves_while_workers_are_killed_and_stopped(seed):
    share("48MiB")
    inferpool.configure(wait="200ms")
    dice, is_over = random.Random(seed), forking.RawValue("b")
    served, answered = ([forking.RawArray("q", 6) for _ in range(3)] for _ in range(2))

    def start(index):
        arguments = dice.random(), served[index], answered[index], is_over
        worker = forking.Process(target=storm, args=arguments)
        worker.start()
        return worker

    def await_progress(counts, spared=None):
        for index in {0, 1, 2} - {spared}:
            for number, count in enumerate(counts[index][:]):
                until(lambda i=index, n=number, c=count: counts[i][n] > c + 1)

    workers = [start(index) for index in range(3)]
    try:
        for _ in range(6):
            await_progress(served)
            victim, kills = dice.randrange(3), dice.random() < 0.5
            os.kill(workers[victim].pid, signal.SIGKILL if kills else signal.SIGSTOP)
            # A stopped worker keeps its room, which may be all of it. Others then time out.
            await_progress(served if kills else answered, spared=victim)
            if kills:
                workers[victim].join()
                workers[victim] = start(victim)
            else:
                os.kill(workers[victim].pid, signal.SIGCONT)
        is_over.value = True
        for worker in workers:
            worker.join(PATIENCE_SECONDS)
        assert [worker.exitcode for worker in workers] == [0, 0, 0]
    finally:
        for worker in workers:
            worker.kill()
