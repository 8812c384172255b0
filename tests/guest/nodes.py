"""The share of blocks' pages that lie on their writer's NUMA node. For a guest with two nodes."""

import ctypes
import itertools
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import inferpool
from support import MIB

SYS_MOVE_PAGES = 279
REQUESTS = [(4, 12), (24, 2), (9, 9), (40, 1), (6, 20), (16, 3)]


def _nodes_of(array):
    pages = np.arange(0, array.nbytes, mmap.PAGESIZE, dtype=np.uint64) + array.ctypes.data
    nodes = np.empty(len(pages), np.int32)
    arguments = (SYS_MOVE_PAGES, 0, len(pages), pages.ctypes.data, 0, nodes.ctypes.data, 0)
    assert ctypes.CDLL(None).syscall(*map(ctypes.c_long, arguments)) == 0
    return nodes


def _serve(mebibytes):
    arrays = [np.ones(each * MIB, np.uint8) for each in mebibytes]
    # Too large for the hole that it leaves, so that the pool moves pages.
    arrays.append(np.ones(len(arrays.pop(0)) + 4 * MIB, np.uint8))
    return np.concatenate([_nodes_of(each) for each in arrays])


def _report(label, writers, readers):
    inferpool.trim()
    threads = [
        ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {node}))
        for node in (0, 1)
    ]
    turns = zip(REQUESTS * 3, itertools.cycle(writers), itertools.cycle(readers))
    local = [threads[writer].submit(_serve, each).result() == node for each, writer, node in turns]
    print(f"{label}: {np.concatenate(local).mean():.0%} local")


def on_glibc():
    # It would migrate pages behind the allocator's back, and hide where they were put.
    Path("/proc/sys/kernel/numa_balancing").write_text("0")
    _report("one node", [1], [1])
    _report("written from the other node", [0], [1])
    _report("both nodes in turn", [0, 1], [0, 1])


def on_pool():
    inferpool.install("numpy")
    inferpool.configure(release_after="never")
    on_glibc()
    assert inferpool.stats().moved_bytes > 0
