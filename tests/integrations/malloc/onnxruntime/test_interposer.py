"""The malloc library replaces dlsym and OrtGetApiBase, which no other program may notice."""

from pathlib import Path

from inferpool.integrations._preload import preload_variables
from support import run, run_python


def test_dlsym_still_answers_for_its_caller(tmp_path):
    build = ["cc", "-shared", "-fPIC", Path(__file__).with_name("lookups.c")]
    run([*build, "-DNUMBER=2", "-o", tmp_path / "inner.so"])
    run(
        [*build, "-DNUMBER=1", "-Wl,--no-as-needed", tmp_path / "inner.so", "-o", tmp_path / "a.so"]
    )
    source = """
        import ctypes, sys
        library = ctypes.CDLL(sys.argv[1])
        default, following = ctypes.c_void_p(0), ctypes.c_void_p(-1)
        print(library.number_in(default), library.number_in(following))
    """
    assert run_python(source, tmp_path / "a.so", env=preload_variables()).stdout == "1 2\n"


def test_a_program_without_the_runtime_finds_none_and_gets_no_cpp():
    source = """
        import ctypes
        for scope in (ctypes.CDLL(None), ctypes.CDLL("", handle=0), ctypes.CDLL("libm.so.6")):
            for name in ("OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider_CUDA"):
                try:
                    scope[name]
                except AttributeError as error:
                    print(f"undefined symbol: {name}" in str(error))
        maps = open("/proc/self/maps").read()
        print("libinferpool_malloc" in maps, "libstdc++" in maps)
    """
    done = run_python(source, env=preload_variables())
    assert (done.stdout, done.stderr) == ("True\n" * 6 + "True False\n", "")


def test_a_program_finds_the_runtime_that_is_built_into_it(tmp_path):
    program = tmp_path / "program"
    run(["cc", "-D_GNU_SOURCE", "-rdynamic", Path(__file__).with_name("built_in.c"), "-o", program])
    assert "1.17 or later" in run([program], env=preload_variables()).stderr
