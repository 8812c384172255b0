"""Running a test function in a process of its own, and watching the default pool from there."""

import atexit
import functools
import itertools

import inferpool
from inferpool._ffi import ffi, lib
from support.isolation import ForkServer, fresh_interpreter, isolated

# A pooled NumPy array starts this far into its block, and the pool counts those bytes too.
ARRAY_OFFSET = 16


def _check_pool():
    inferpool.default_pool().check()


@functools.cache
def _torch_server():
    server = ForkServer("torch")
    atexit.register(server.close)
    return server


def in_new_process(test):
    return isolated(test, fresh_interpreter, afterwards=_check_pool)


def in_new_process_with_torch(test):
    """Forks from a server that has imported torch and hooked nothing, which saves seconds."""
    return isolated(test, lambda folder: _torch_server().fork(folder), afterwards=_check_pool)


def in_pool(data):
    """Whether a NumPy array, or a torch tensor or storage, lies in the default pool."""
    address = data.data_ptr() if hasattr(data, "data_ptr") else data.ctypes.data
    return lib.inferpool_owns(inferpool.default_pool()._handle, ffi.cast("void *", address))


def held_by(runtime):
    return inferpool.stats().by_runtime[runtime]


def refuse_nth(nth):
    lib.inferpool_private_refuse_nth(inferpool.default_pool()._handle, nth, False)


def error_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except Exception as error:
        return error
    raise AssertionError(f"{call} raised nothing")


def errors_when_each_request_is_refused(call):
    """Run `call` with its first request refused, then its second, until it needs no more."""
    for nth in itertools.count(1):
        refusals = inferpool.stats().refusals
        refuse_nth(nth)
        try:
            call()
        except Exception as error:
            refuse_nth(0)
            yield error
        refuse_nth(0)
        if inferpool.stats().refusals == refusals:
            return
