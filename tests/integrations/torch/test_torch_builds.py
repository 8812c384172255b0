"""However libc10.so was built, the hook either holds or says why not. It never crashes."""

from pathlib import Path

import pytest

from support import run, run_python

PROGRAM = """
    import ctypes, os, sys, types
    from unittest import mock
    import inferpool

    library = sys.argv[1]
    libc = ctypes.CDLL(None)
    libc.dlopen.restype = ctypes.c_void_p
    c10 = ctypes.CDLL(library, handle=libc.dlopen(library.encode(), os.RTLD_LAZY))
    c10.new_tensor.restype = ctypes.c_void_p

    class Tensor:
        def __init__(self, size, **options):
            self.block = ctypes.c_void_p(c10.new_tensor(ctypes.c_size_t(size)))

        def data_ptr(self):
            return self.block.value

        def __del__(self, delete=c10.delete_tensor):
            delete(self.block)

    def protections():
        return [line.split()[:2] for line in open("/proc/self/maps") if library in line]

    python_side = {name: mock.MagicMock() for name in ("_C", "compiler", "nn")}
    sys.modules["torch"] = types.SimpleNamespace(empty=Tensor, uint8=None, **python_side)
    before = protections()
    try:
        inferpool.install("torch")
    except inferpool.HookError as error:
        print(error)
    assert protections() == before
    tensor = Tensor(1000)
    print(inferpool.stats().live_bytes, "pooled")
    del tensor
    assert inferpool.stats().live_bytes == 0
"""


def install_on_build(folder, flags):
    source, library = Path(__file__).with_name("other_c10.c"), folder / "library.so"
    run(["cc", "-shared", "-fPIC", "-Wl,-soname,libc10.so", *flags.split(), source, "-o", library])
    return run_python(PROGRAM, library).stdout.splitlines()


@pytest.mark.parametrize("flags", ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro", "-fno-plt -Wl,-z,relro"])
def test_each_way_of_linking_is_hooked(tmp_path, flags):
    assert install_on_build(tmp_path, flags) == ["1000 pooled"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-Wl,-soname,libother.so", "has not loaded a libc10.so"),
        ("-DWITHOUT_CHECK_FAIL", "in the known form"),
        ("-Wl,-Bsymbolic-functions", "binds it at link time"),
        ("-DFREE=free -Wl,-z,now", "does not free tensors through c10::free_cpu"),
        ("-DALLOCATE=malloc -Wl,-z,now", "an allocator other than its default one"),
    ],
)
def test_an_unknown_build_is_a_hook_error_and_keeps_working(tmp_path, flags, reason):
    error, pooled = install_on_build(tmp_path, flags)
    assert reason in error
    assert pooled == "0 pooled"
