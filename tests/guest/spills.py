"""Jobs that need three times their container, each beside a worker that serves small requests."""

import hashlib
import sys
import time

import numpy as np
from guest.cgroups import Cgroup

import inferpool
from support import MIB, run
from support.preload import PRELOADED
from support.workers import FORK, Worker, take

CONTAINER_MIB = 128
SETTINGS = {"limit": "auto", "spill": "/dev/scratch"}
UNDER_MALLOC = """
import zlib
parts = [bytearray([number]) * (48 << 20) for number in range(4)]
whole = bytearray()
for part in parts:
    whole += part
print(zlib.crc32(whole))
"""


def _serve(served, is_over):
    """Returns the longest that a request took, and the most that this worker had on disk."""
    longest, spilled = 0, 0
    while not is_over.is_set():
        start = time.monotonic()
        with inferpool.request("query", size=1):
            tensor = take(1)
            assert tensor is not None
            spilled = max(spilled, inferpool.stats().spilled_bytes)
            del tensor
        longest = max(longest, time.monotonic() - start)
        served.value += 1
        is_over.wait(0.1)
    return longest, spilled


def _same_in_a_small_container(job, *runtimes):
    plain = Worker(job=job, group=Cgroup())
    plain("group.enter()")
    start = time.monotonic()
    expected = plain("job({})")
    plain_seconds, need = time.monotonic() - start, plain("group.peak()")
    plain.kill()
    assert need >= 3 * CONTAINER_MIB * MIB

    served, is_over, group = FORK.Value("i"), FORK.Event(), Cgroup(CONTAINER_MIB)
    names = {"group": group, "settings": SETTINGS, "runtimes": runtimes}
    sibling = Worker(serve=lambda: _serve(served, is_over), **names)
    worker = Worker(job=job, **names)
    for each in (sibling, worker):
        each("group.enter(); inferpool.configure(**settings)")
    worker("runtimes and inferpool.install(*runtimes)")
    sibling.send("serve()")
    start = time.monotonic()
    assert worker("job(settings)") == expected
    seconds = time.monotonic() - start
    is_over.set()
    longest, spilled = sibling.receive()
    print(f"needs {need // MIB} MiB: {plain_seconds:.1f} s plain, {seconds:.1f} s spilled")
    print(f"sibling: {served.value} served, in {longest:.2f} s at most, {spilled} bytes on disk")
    assert longest < seconds / 2
    assert served.value > 3


def _digest(array):
    return hashlib.md5(array).hexdigest()


def numpy_spectrogram():
    def job(_):
        signal = np.arange(9_000_000, dtype=np.float64) % 441
        frames = np.lib.stride_tricks.sliding_window_view(signal, 64)[::32] * np.hanning(64)
        spectrum = np.fft.rfft(frames)
        return _digest(spectrum.real * spectrum.real)

    _same_in_a_small_container(job, "numpy")


def onnxruntime_on_one_long_input():
    import onnxruntime
    from onnx.helper import make_node

    from support.onnx_models import random_floats, serialize

    nodes = [
        make_node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        make_node("Sub", ["x", "keys"], ["scores"]),
        make_node("Max", ["scores", "keys"], ["masked"]),
        make_node("Mul", ["masked", "scores"], ["weighted"]),
        make_node("ReduceMax", ["weighted"], ["y"], axes=[2]),
    ]
    model, tokens = serialize(nodes, ["x"], ["y"]), random_floats(1, 7200, 1)

    def job(_):
        return _digest(onnxruntime.InferenceSession(model).run(None, {"x": tokens})[0])

    _same_in_a_small_container(job, "onnxruntime")


def pytorch_on_one_large_image():
    import torch

    def job(_):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Upsample(scale_factor=14), torch.nn.ReLU())
        with torch.no_grad():
            return _digest(model(torch.randn(1, 1, 512, 512)).numpy())

    _same_in_a_small_container(job, "torch")


def a_program_under_malloc():
    def job(settings):
        env = {f"INFERPOOL_{name.upper()}": value for name, value in settings.items()}
        return run([sys.executable, "-S", "-c", UNDER_MALLOC], env=env and env | PRELOADED).stdout

    _same_in_a_small_container(job)
