"""Hosts of ONNX Runtime other than its Python package."""

import fcntl
import json
import os

from inferpool.integrations._preload import preload_variables
from support import PROJECT, run

# The release of onnxruntime-node. The C++ host is linked with the library in that package.
NODE_RELEASE = os.environ.get("ONNXRUNTIME_NODE", "1.31")


def node_modules():
    """The folder with onnxruntime-node, which is installed once for all test processes."""
    folder = PROJECT / "build" / f"onnxruntime-node-{NODE_RELEASE}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "package-lock.json").exists():
            # Its script would download GPU libraries from elsewhere.
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            run(["npm", "install", *quiet, "--prefix", folder, f"onnxruntime-node@{NODE_RELEASE}"])
    return folder / "node_modules"


def runtime_library():
    processor = {"x86_64": "x64", "aarch64": "arm64"}[os.uname().machine]
    return next(node_modules().glob(f"*/bin/*/linux/{processor}/libonnxruntime.so.*"))


def results_of(command, *, pooled=True, env=None, says=""):
    """The lines of JSON that a command prints. `says` is all or part of its standard error."""
    done = run(command, env=(preload_variables() if pooled else {}) | (env or {}))
    assert says in done.stderr if says else not done.stderr, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
