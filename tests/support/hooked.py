"""Running a test function in a process of its own, and watching the default pool from there."""

import faulthandler
import functools
import itertools
import multiprocessing
import runpy

import inferpool
from inferpool._ffi import ffi, lib


def _call(path, name, arguments):
    faulthandler.enable()
    runpy.run_path(path)[name].__wrapped__(**arguments)
    inferpool.default_pool().check()


def _in_child(start_method, test):
    @functools.wraps(test)
    def run_in_child(**arguments):
        context = multiprocessing.get_context(start_method)
        context.set_forkserver_preload(["torch", "pytest"])
        child = context.Process(
            target=_call, args=(test.__code__.co_filename, test.__name__, arguments)
        )
        child.start()
        try:
            child.join()
        finally:
            child.kill()
        assert child.exitcode == 0, "the child's traceback is in the captured standard error"

    return run_in_child


def in_new_process(test):
    return _in_child("spawn", test)


def in_new_process_with_torch(test):
    """Forks from a server that has imported torch and hooked nothing, which saves seconds."""
    return _in_child("forkserver", test)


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
