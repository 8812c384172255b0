"""The C calls in any order, against a dictionary of what should be live."""

import itertools

import numpy
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import inferpool
from inferpool._ffi import ffi, lib
from inferpool._native import tag_named
from support import KIB, MIB

LIMIT = 24 * MIB
OWNERS = ("other", "tensor")

sizes = st.one_of(
    st.integers(0, 70 * KIB),
    st.integers(64 * KIB, 9 * MIB),
    st.integers(1, 4).map(lambda frames: frames * 2 * MIB),
)
has_blocks = precondition(lambda machine: machine.blocks)


def view(address, size):
    return numpy.frombuffer(ffi.buffer(ffi.cast("char *", address), size), numpy.uint8)


def pattern(serial, size):
    """Differs between blocks and between pages, so that a misplaced page shows."""
    return (numpy.arange(len(range(0, size, 1021)), dtype=numpy.uint32) * 7 + serial) % 251


class PoolMachine(RuleBasedStateMachine):
    @initialize(
        limited=st.booleans(),
        move_pages=st.sampled_from(["auto", "auto", "off"]),
        max_cached=st.sampled_from([None, None, 0, "5MiB"]),
    )
    def start(self, limited, move_pages, max_cached):
        self.limit = LIMIT if limited else None
        self.pool = inferpool.Pool(
            limit=self.limit, move_pages=move_pages, max_cached=max_cached, release_after="never"
        )
        self.handle = self.pool._handle
        self.blocks = {}  # address: (size, owner, serial)
        self.serials = itertools.count()
        self.refusals = self.peak = 0

    def teardown(self):
        for address in getattr(self, "blocks", ()):
            assert lib.inferpool_free(self.handle, ffi.cast("void *", address)) == 0

    def capacity(self, address):
        return lib.inferpool_usable_size(self.handle, ffi.cast("void *", address))

    def granted(self, status, size):
        if status == lib.INFERPOOL_OK:
            return True
        assert status == lib.INFERPOOL_ERROR_LIMIT
        # A block takes 64 KiB at worst beyond its size, or a page at each end if it is small.
        held = sum(self.capacity(address) + 8 * KIB for address in self.blocks)
        assert held + size + 64 * KIB > self.limit
        self.refusals += 1
        return False

    def adopt(self, pointer, size, owner):
        address, serial = int(ffi.cast("uintptr_t", pointer)), next(self.serials)
        view(address, size)[::1021] = pattern(serial, size)
        self.blocks[address] = (size, owner, serial)
        self.peak = max(self.peak, sum(size for size, _, _ in self.blocks.values()))
        return address

    def pick(self, index):
        return list(self.blocks)[index % len(self.blocks)]

    @rule(size=sizes, shift=st.integers(0, 21), zeroed=st.booleans(), owner=st.sampled_from(OWNERS))
    def allocate(self, size, shift, zeroed, owner):
        block, alignment = ffi.new("void **"), 1 << shift if shift % 3 == 0 else 0
        call = lib.inferpool_allocate_zeroed if zeroed else lib.inferpool_allocate
        if self.granted(call(self.handle, size, alignment, tag_named(owner), block), size):
            assert not zeroed or not view(block[0], size).any()
            assert self.adopt(block[0], size, owner) % max(alignment, 64) == 0

    @has_blocks
    @rule(index=st.integers(0, 99), size=sizes, grow=st.booleans())
    def reallocate(self, index, size, grow):
        address = self.pick(index)
        old_size, owner, serial = self.blocks[address]
        size += old_size if grow else 0
        block = ffi.new("void **", ffi.cast("void *", address))
        if self.granted(lib.inferpool_reallocate(self.handle, size, block), size):
            kept = min(size, old_size)
            assert (view(block[0], kept)[::1021] == pattern(serial, kept)).all()
            del self.blocks[address]
            self.adopt(block[0], size, owner)

    @has_blocks
    @rule(index=st.integers(0, 99))
    def free(self, index):
        address = self.pick(index)
        del self.blocks[address]
        assert lib.inferpool_free(self.handle, ffi.cast("void *", address)) == 0

    @rule()
    def trim(self):
        before = self.pool.stats().resident_bytes
        assert self.pool.trim() == before - self.pool.stats().resident_bytes
        assert self.pool.stats().cached_bytes <= 8 * KIB * len(self.blocks)

    @invariant()
    def blocks_are_apart_and_intact(self):
        for low, high in itertools.pairwise(sorted(self.blocks)):
            assert low + self.capacity(low) <= high
        for address, (size, _, serial) in self.blocks.items():
            assert self.capacity(address) >= size
            assert (view(address, size)[::1021] == pattern(serial, size)).all()

    @invariant()
    def counters_agree(self):
        self.pool.check()
        stats = self.pool.stats()
        for owner in OWNERS:
            owned = sum(size for size, holder, _ in self.blocks.values() if holder == owner)
            assert stats.by_runtime[owner] == owned
        assert stats.live_bytes == sum(stats.by_runtime.values())
        assert stats.capacity_bytes == sum(map(self.capacity, self.blocks))
        assert stats.resident_bytes == stats.capacity_bytes + stats.cached_bytes
        assert stats.allocations - stats.frees == len(self.blocks)
        assert stats.refusals == self.refusals
        assert self.peak <= stats.peak_live_bytes <= stats.peak_resident_bytes
        assert stats.peak_resident_bytes <= (self.limit or stats.peak_resident_bytes)


TestPoolMachine = PoolMachine.TestCase
TestPoolMachine.settings = settings(max_examples=40, stateful_step_count=40)
