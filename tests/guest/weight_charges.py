"""What a cgroup is charged for four workers with one model. The steps run in the guest, in turn."""

import itertools
import os
from pathlib import Path

import numpy as np
from guest.cgroups import Cgroup

import inferpool
from support import MIB
from support.workers import Worker

DISK = Path("/dev/scratch")
MODEL = DISK / "model.onnx"
SIDE = 1024


def write_model():
    """32 MiB of weights."""
    import onnxruntime  # noqa: F401 (so that no worker's group is charged for its code)
    from onnx.helper import make_node

    from support.onnx_models import serialize

    names = ["x", *"abcdefg", "y"]
    nodes = [make_node("MatMul", [a, f"w{a}"], [b]) for a, b in itertools.pairwise(names)]
    weights = {f"w{a}": np.full((SIDE, SIDE), ord(a) / 1e5, np.float32) for a in names[:-1]}
    MODEL.write_bytes(serialize(nodes, ["x"], ["y"], weights))


def _load(count, store):
    import onnxruntime

    def load():
        group.enter()
        inferpool.install("onnxruntime")
        inferpool.configure(share_weights=store)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(MODEL, options)
        session.run(None, {"x": np.ones((1, SIDE), np.float32)})
        inferpool.trim()
        return session

    # A page is charged to the group that read it first.
    os.sync()
    for path in filter(Path.is_file, DISK.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    group = Cgroup(1024)
    workers = [Worker(load=load) for _ in range(count)]
    for worker in workers:
        worker.send("session = load()")
    for worker in workers:
        worker.receive()
    stat = dict(line.split() for line in (group.path / "memory.stat").read_text().splitlines())
    idle_cache = int(stat["file"]) - int(stat["file_mapped"])
    print(f"in all {group.usage() // MIB} MiB")
    print(f"without idle file cache, charged {(group.usage() - idle_cache) // MIB} MiB")


def load_unshared():
    _load(4, "off")


def fill_store():
    """Alone, since under emulation the others would tire of waiting."""
    _load(1, DISK / "store")


def load_shared():
    _load(4, DISK / "store")
