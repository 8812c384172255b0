"""Choosing the library, and sharing a process with other copies of oneDNN."""

import ctypes
import os
import shutil
import sys

import pytest

from inferpool import HookError
from inferpool.integrations.onednn._library import Library, _find, library
from support.dnnl_kit import library_path, output_of

VARIABLE = "INFERPOOL_ONEDNN_LIBRARY"
MULTIPLY = """
import numpy, inferpool
from inferpool.integrations import onednn
x = numpy.ones((2, 2), "float32")
try:
    print(onednn.matmul(x, x).numpy().sum())
except inferpool.HookError as error:
    print(error)
"""
LIST_LOADED = "print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libdnnl' in line})"


def run(code, **variables):
    return output_of(sys.executable, "-c", code, **variables)


def test_importing_loads_no_library():
    assert run(f"import inferpool.integrations.onednn\n{LIST_LOADED}") == "\n"


def test_the_library_under_test_is_the_one_loaded():
    assert run(MULTIPLY + LIST_LOADED) == f"8.0\n{library_path().resolve()}\n"
    expected = ctypes.cast(ctypes.CDLL(str(library_path())).dnnl_version, ctypes.c_void_p)
    assert ctypes.cast(library().functions["version"], ctypes.c_void_p).value == expected.value


def test_a_missing_library_is_named_with_the_remedy(tmp_path):
    message = run(MULTIPLY, **{VARIABLE: str(tmp_path / "absent.so")})
    assert "absent.so" in message
    assert "pip install onednn-cpu-gomp" in message
    assert VARIABLE in message


def test_the_variable_or_a_copy_already_loaded_wins(tmp_path):
    own = shutil.copy(library_path(), tmp_path / "libdnnl-own.so")
    assert run(MULTIPLY + LIST_LOADED, **{VARIABLE: str(own)}) == f"8.0\n{own}\n"
    preload = f"import ctypes; ctypes.CDLL({str(own)!r})"
    assert run(preload + MULTIPLY + LIST_LOADED, **{VARIABLE: ""}) == f"8.0\n{own}\n"


def test_stray_quotes_and_spaces_are_dropped(monkeypatch):
    monkeypatch.setenv(VARIABLE, ' "/opt/libdnnl.so" ')
    assert _find() == "/opt/libdnnl.so"


def reporting(version):
    return f"""
        struct {{ int numbers[3]; char *hash; unsigned cpu, gpu; }} version = {{{version}}};
        void *dnnl_version(void) {{ return &version; }}"""


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int other;", "it has no dnnl_version"),
        (reporting("{2, 6, 3}, 0, 2"), "is oneDNN 2.6, and 3.x is needed"),
        (reporting("{4, 0, 0}, 0, 2"), "is oneDNN 4.0, and 3.x is needed"),
        (reporting("{3, 5, 0}, 0, 512"), "not an OpenMP, TBB or sequential CPU build"),
        (reporting("{3, 5, 0}, 0, 2"), "not a full oneDNN 3.x"),
    ],
    ids=["another", "older", "newer", "sycl", "partial"],
)
def test_a_wrong_library(tmp_path, source, message):
    (tmp_path / "wrong.c").write_text(source)
    output_of("cc", "-shared", "-fPIC", tmp_path / "wrong.c", "-o", tmp_path / "wrong.so")
    with pytest.raises(HookError, match=message):
        Library(str(tmp_path / "wrong.so"))


@pytest.mark.matrix
def test_the_real_onednn_2_is_refused():
    assert "is oneDNN 2.3, and 3.x" in run(MULTIPLY, **{VARIABLE: os.environ["OLD_ONEDNN"]})


OURS = """
def ours():
    from inferpool.integrations import onednn
    y = onednn.convolution(x, w, None, "gelu", stride=2, padding=1)
    return y, onednn.gelu_backward(x, x)
"""
THEIRS = {
    "torch": """
def theirs():
    import torch
    from torch.nn.functional import conv2d, gelu
    torch.set_num_threads(3)
    leaf = torch.tensor(x, requires_grad=True)
    gelu(leaf).backward(leaf.detach())
    return gelu(conv2d(leaf, torch.tensor(w), stride=2, padding=1)).detach(), leaf.grad
""",
    "tensorflow": """
def theirs():
    import tensorflow as tf
    padding = [[0, 0], [1, 1], [1, 1], [0, 0]]
    y = tf.nn.conv2d(x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), 2, padding)
    leaf = tf.Variable(x)
    with tf.GradientTape() as tape:
        activated = tf.nn.gelu(leaf)
    return tf.transpose(tf.nn.gelu(y), (0, 3, 1, 2)), tape.gradient(activated, leaf, tf.constant(x))
""",
}
IN_TURN = """
from support.dnnl_kit import assert_close, noise
x, w = noise(8, 16, 20, 20), noise(8, 16, 3, 3)
results = [compute() for compute in ({order}) * 2]
for result in results[1:]:
    for one, other in zip(result, results[0], strict=True):
        assert_close(one.numpy(), other.numpy())
print("equal")
"""


@pytest.mark.large
@pytest.mark.parametrize("order", ["ours, theirs", "theirs, ours"])
@pytest.mark.parametrize("runtime", THEIRS)
def test_beside_a_runtime_with_its_own_onednn(runtime, order):
    code = OURS + THEIRS[runtime] + IN_TURN.format(order=order)
    assert run(code, TF_ENABLE_ONEDNN_OPTS="1", OMP_WAIT_POLICY="passive") == "equal\n"
