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
from support.hooked import error_of, in_new_process
from support.turns import PATIENCE_SECONDS, Held, is_too_large, serve, take, teach, until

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
    teach(a=40, large=70)
    inferpool.trim()
    first, second, head = Sibling("a", 40), Sibling("a", 40), Sibling("large", 70)
    assert (first.ran_at_once, second.ran_at_once, head.ran_at_once) == (True, True, False)
    first.end()
    later = Held("a", 40)
    assert not later.runs
    second.end(), head.end(), later.end()


@pytest.mark.parametrize(
    ("mib", "rerun", "runs_beside"),
    [(15, True, True), (15, False, False), (20, True, False), (21, True, False)],
    ids=["a little larger", "not safe to rerun", "no room for its square", "much larger"],
)
@in_new_process
def test_a_request_larger_than_any_seen_may_run_beside_other_workers(mib, rerun, runs_beside):
    share("100MiB" if mib <= 20 else "1GiB")
    inferpool.configure(wait="50ms")
    teach(a=60)
    grow = inferpool.request("grows", size=lambda mib: mib, rerun=rerun)(lambda mib: take(mib))
    grow(10)
    sibling = Sibling("a", 1)
    if runs_beside:
        assert grow(mib).nbytes == mib << 20
    else:
        assert inferpool.is_busy_error(error_of(lambda: grow(mib)))
    sibling.end()


@in_new_process
def test_a_refusal_beside_another_workers_request_is_busy():
    share()
    inferpool.configure(limit="90MiB")
    teach(a=10, greedy=10)

    @inferpool.request("greedy")
    def greedy():
        return take(60), take(60)

    sibling = Sibling("a", 10)
    assert inferpool.is_busy_error(error_of(greedy))
    sibling.end()
    assert is_too_large(error_of(greedy))


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
@in_new_process
def test_a_dead_or_stopped_worker_holds_nobody_up(signal_number):
    share()
    running, waiting = Sibling("unknown", 1), Sibling("unknown", 1)
    held = Held("a", 1)
    assert not held.runs
    for sibling in (waiting, running):
        os.kill(sibling.process.pid, signal_number)
    try:
        held.end()
    finally:
        running.process.kill(), waiting.process.kill()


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


def storm(seed, ended, is_over):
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
            try:
                await way(dice.choice([*range(1, 12), 200]))
            except MemoryError as error:
                assert "INFERPOOL_WAIT" not in str(error)  # noqa: PT017
            ended[number] += 1
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*map(client, range(len(ended)), [in_block, cancelled, on_thread] * 2))

    with ThreadPoolExecutor(2) as threads:
        asyncio.run(main())
    stats = inferpool.stats()
    assert (stats.requests_running, stats.requests_waiting) == (0, 0)


@pytest.mark.parametrize("seed", [1, 2])
@in_new_process
def test_no_client_starves_while_workers_are_killed_and_stopped(seed):
    share("48MiB")
    inferpool.configure(wait=f"{PATIENCE_SECONDS - 10}s")
    dice, is_over = random.Random(seed), forking.RawValue("b")
    counts = [forking.RawArray("q", 6) for _ in range(3)]

    def start(index):
        worker = forking.Process(target=storm, args=(dice.random(), counts[index], is_over))
        worker.start()
        return worker

    def await_progress(spared=None):
        for index in {0, 1, 2} - {spared}:
            for number, count in enumerate(counts[index][:]):
                until(lambda i=index, n=number, c=count: counts[i][n] > c + 1)

    workers = [start(index) for index in range(3)]
    try:
        for _ in range(10):
            await_progress()
            victim, kills = dice.randrange(3), dice.random() < 0.5
            os.kill(workers[victim].pid, signal.SIGKILL if kills else signal.SIGSTOP)
            await_progress(spared=victim)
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
